"""MLflow's tables as saved views, since its own shows no metric, and the addresses that open them."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from pbtune.store.records import Document
from pbtune.tracking.address import LONGEST_TAG
from pbtune.tracking.runs import ORDER_TAG

VIEW = "pbtune"
VIEW_PREFIX = "mlflow.sharedViewState."
VIEW_TAG = VIEW_PREFIX + VIEW

Column = tuple[str, str]  # `metrics`, `params` or `tags`, and a key

_METRICS = ("risk/bound_rows", "risk/test", "divergence/kl", "estimate", "certificate/bound")
_IS_CERTIFICATE = "tags.`pbtune.kind` = 'certificate'"
_FOR_TRAINING = "workflowType=machine_learning"  # without it, MLflow shows its pages for generative models
# An older MLflow takes a saved view for its whole state, and its page crashes where one of these is missing.
_AS_USUAL: Document = {
    "runsExpanded": {},
    "runsPinned": [],
    "runsHidden": [],
    "runsVisibilityMap": {},
    "runsHiddenMode": "FIRST_10_RUNS",
    "groupsExpanded": {},
    "autoRefreshEnabled": True,
}


def view_route(experiment: str) -> str:
    return f"#/experiments/{experiment}/runs?{_FOR_TRAINING}&viewStateShareKey={VIEW}"


def run_route(experiment: str, run: str) -> str:
    return f"#/experiments/{experiment}/runs/{run}"


def links(experiment: str, overview: str | None) -> str:
    """Return a study's links, in Markdown. They are relative, and stay right when the study is extended."""
    routes = {"**Trials, best first**": view_route(experiment)}
    routes["Learning curves"] = f"{view_route(experiment)}&compareRunsMode=CHART"
    routes["Latest certificate"] = (
        f"#/experiments/{experiment}/runs?{_FOR_TRAINING}&searchFilter={quote(_IS_CERTIFICATE)}"
    )
    if overview:
        routes["All studies"] = view_route(overview)
    return " · ".join(f"[{words}]({route})" for words, route in routes.items())


def trials_view(params: Sequence[str]) -> str:
    """Return a study's view: the result and the best trials first, these params as columns, and the curves on top.

    MLflow loads only 100 runs at first, and a certificate has no score. So the view sorts by a tag.
    """
    sections = [{"uuid": name, "name": name, "display": True, "isReordered": False} for name in ("prior", "posterior")]
    state = {
        "orderByKey": f"tags.`{ORDER_TAG}`",
        "compareRunCharts": [],  # MLflow adds one for each metric, and the other sections below these
        "compareRunSections": sections,
        "isAccordionReordered": True,
    }
    return saved_view([("metrics", "score")], params, [("metrics", key) for key in _METRICS], state)


def saved_view(before: Sequence[Column], params: Sequence[str], after: Sequence[Column], state: Document) -> str:
    """Return a view with as many params as a tag has room for. By default, its first column sorts it."""
    columns = [*before, *(("params", key) for key in params), *after]
    widths = {f"{kind}.`{key}`": _width(kind, key) for kind, key in columns}
    view = {
        "orderByKey": next(iter(widths)),
        "orderByAsc": True,
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths,
    }
    text = json.dumps(view | _AS_USUAL | state, separators=(",", ":"))
    return text if len(text) <= LONGEST_TAG else saved_view(before, params[:-1], after, state)


def _width(kind: str, key: str) -> int:
    """Return a column's width in pixels. Our tags hold several words."""
    return 210 if kind == "tags" else min(max(110, 7 * len(key) + 35), 300)

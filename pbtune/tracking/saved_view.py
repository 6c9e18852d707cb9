"""The table of a study's trials as a saved view, since MLflow's own shows no metric, and the addresses that open it."""

import json
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from pbtune.store.records import Document
from pbtune.tracking.address import LONGEST_TAG

VIEW = "pbtune"
VIEW_PREFIX = "mlflow.sharedViewState."
VIEW_TAG = VIEW_PREFIX + VIEW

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


def trials_route(experiment: str) -> str:
    return f"#/experiments/{experiment}/runs?{_FOR_TRAINING}&viewStateShareKey={VIEW}"


def links(experiment: str) -> str:
    """Return the links atop a description, in Markdown. They are relative, and stay right when a study is extended."""
    routes = {"**Trials, best first**": trials_route(experiment)}
    routes["Learning curves"] = f"{trials_route(experiment)}&compareRunsMode=CHART"
    routes["Latest certificate"] = (
        f"#/experiments/{experiment}/runs?{_FOR_TRAINING}&searchFilter={quote(_IS_CERTIFICATE)}"
    )
    return " · ".join(f"[{words}]({route})" for words, route in routes.items())


def searched_keys(settings: Document) -> Iterator[str]:
    """Yield the dotted name of each setting that is searched, a model's arguments among them."""
    for side in ("prior", "posterior"):
        for key, value in settings[side].items():
            has_arguments = isinstance(value, dict) and not {"values", "value", "min"} & set(value)
            entries = {f"{key}.{name}": each for name, each in value.items()} if has_arguments else {key: value}
            for name, each in entries.items():
                if isinstance(each, dict) and {"values", "min"} & set(each):
                    yield f"{side}.{name}"


def saved_view(params: Sequence[str]) -> str:
    """Return a view with the best score first, the score and these params as columns, and the curves on top."""
    columns = [("metrics", "score"), *(("params", key) for key in params), *(("metrics", key) for key in _METRICS)]
    widths = {f"{kind}.`{key}`": min(max(120, 7 * len(key) + 35), 300) for kind, key in columns}  # pixels
    sections = [{"uuid": name, "name": name, "display": True, "isReordered": False} for name in ("prior", "posterior")]
    view = {
        "orderByKey": "metrics.`score`",
        "orderByAsc": True,
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths,
        "compareRunCharts": [],  # MLflow adds one for each metric, and the other sections below these
        "compareRunSections": sections,
        "isAccordionReordered": True,
        **_AS_USUAL,
    }
    text = json.dumps(view, separators=(",", ":"))
    return text if len(text) <= LONGEST_TAG else saved_view(params[:-1])

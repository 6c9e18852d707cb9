"""One self-contained HTML page, for a study or for several."""

import base64
from collections import Counter
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from pbtune.certificate.statement import bound_among, breakdown, claim, rounded_up, search_cost
from pbtune.report.figures import Chart, breakdown_chart, figures_of
from pbtune.report.terminal import params_text, short
from pbtune.report.view import StudyView

_LISTED_TRIALS = 200


def render_page(views: list[StudyView]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"up": rounded_up, "short": _short, "params": params_text, "picture": _picture}
    environment.globals |= {"claim": claim, "search_cost": search_cost, "breakdown": breakdown}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text())
    studies = [_study(view, label) for view, label in zip(views, _labels(views), strict=True)]
    return template.render(studies=studies, comparison=_comparison(studies) if len(views) > 1 else None)


def _labels(views: list[StudyView]) -> list[str]:
    counts = Counter(view.name for view in views)
    return [view.name if counts[view.name] == 1 else f"{view.name} ({place})" for place, view in enumerate(views, 1)]


def _study(view: StudyView, label: str) -> dict[str, Any]:
    ranked = sorted(view.trials, key=lambda trial: (trial.score is None, trial.score, trial.number))
    return {
        "label": label,
        "view": view,
        "certificate": view.certificate,
        "states": Counter(trial.state for trial in view.trials),
        "trials": ranked[:_LISTED_TRIALS],
        "charts": list(figures_of(view)),
    }


def _comparison(studies: list[dict[str, Any]]) -> dict[str, Any]:
    certified = [study for study in studies if study["certificate"]]
    for study in certified:
        networks = ("drawn", "holdout")
        study["among"] = {name: bound_among(study["certificate"], name, len(studies)) for name in networks}
    bars = [(study["label"], study["certificate"], study["certificate"]["best"]) for study in certified]
    manifests = [study["view"].manifest for study in studies]
    same_loss = len({str(manifest["settings"]["loss"]) for manifest in manifests}) == 1
    return {
        "same_data": len({manifest["data"]["sha256"] for manifest in manifests}) == 1,
        "same_loss": same_loss,
        "chart": breakdown_chart(bars) if bars and same_loss else None,
    }


def _short(value: Any) -> str:
    return "–" if value is None else short(value)


def _picture(chart: Chart) -> str:
    """An image of its own, in which nothing that a user named can become markup of the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(chart.render("svg")).decode()

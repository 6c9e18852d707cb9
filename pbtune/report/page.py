"""One self-contained HTML page, for a study or for several."""

import base64
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from pbtune.bundle.wording import (
    acting_on_warnings,
    breakdown,
    clipping_text,
    headline_text,
    risk_name,
    rounded_up,
    search_cost,
    threshold_text,
    unit_text,
)
from pbtune.caveats import ANOTHER_STUDY
from pbtune.report.claims_table import claim_rows, measured_recall_text
from pbtune.report.figures import Chart, breakdown_chart, figures_of
from pbtune.report.terminal import params_text, short
from pbtune.report.view import StudyView
from pbtune.store.records import TrialRecord, TrialState

_LISTED_TRIALS = 200


@dataclass(frozen=True)
class _Section:
    label: str
    view: StudyView
    states: Counter[TrialState]
    trials: list[TrialRecord]  # the best ones
    charts: list[Chart]


@dataclass(frozen=True)
class _Comparison:
    same_data: bool
    same_loss: bool
    chart: Chart | None


def render_page(views: list[StudyView]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"up": rounded_up, "short": _short, "params": params_text, "picture": _picture}
    texts = (headline_text, search_cost, breakdown, threshold_text, unit_text, claim_rows, measured_recall_text)
    environment.globals |= {each.__name__: each for each in (*texts, clipping_text, risk_name, acting_on_warnings)}
    environment.globals["another_study"] = ANOTHER_STUDY
    template = environment.from_string(files(__package__).joinpath("page.html").read_text())
    studies = [_section(view, label) for view, label in zip(views, _labels(views), strict=True)]
    return template.render(studies=studies, comparison=_comparison(studies) if len(views) > 1 else None)


def _labels(views: list[StudyView]) -> list[str]:
    counts = Counter(view.name for view in views)
    return [view.name if counts[view.name] == 1 else f"{view.name} ({place})" for place, view in enumerate(views, 1)]


def _section(view: StudyView, label: str) -> _Section:
    ranked = sorted(view.trials, key=lambda trial: (trial.score is None, trial.score, trial.number))
    states = Counter(trial.state for trial in view.trials)
    return _Section(label, view, states, ranked[:_LISTED_TRIALS], list(figures_of(view)))


def _comparison(sections: list[_Section]) -> _Comparison:
    certified = ((section.label, section.view.certificate) for section in sections)
    bars = [(label, certificate, certificate.best) for label, certificate in certified if certificate]
    manifests = [section.view.manifest for section in sections]
    same_loss = len({str(manifest.settings["loss"]) for manifest in manifests}) == 1
    same_data = len({manifest.data.sha256 for manifest in manifests}) == 1
    warnings = [each for section in sections for each in section.view.warnings]
    chart = breakdown_chart(bars).noting(manifests[0].settings, warnings) if bars and same_loss else None
    return _Comparison(same_data, same_loss, chart)


def _short(value: Any) -> str:
    return "–" if value is None else short(value)


def _picture(chart: Chart) -> str:
    """An image of its own, in which nothing that a user named can become markup of the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(chart.render("svg")).decode()

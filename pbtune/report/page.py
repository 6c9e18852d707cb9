"""One self-contained HTML page, for a study or for several."""

import base64
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from pbtune.bundle import wording
from pbtune.caveats import ANOTHER_STUDY
from pbtune.certification.statements import NetworkKind
from pbtune.data.spelling import counted
from pbtune.report import claims_table, description
from pbtune.report.chart import Chart
from pbtune.report.comparison import compare
from pbtune.report.confusion import ConfusionMatrix, confusion_matrix
from pbtune.report.figures import certificate_charts, ranking_chart
from pbtune.report.search_figures import search_charts
from pbtune.report.terminal import params_text, short
from pbtune.report.tightening import tightening_of
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.records import TrialRecord, TrialState

_LISTED_TRIALS = 200


@dataclass(frozen=True)
class _Section:
    label: str
    view: StudyView
    states: Counter[TrialState]
    trials: list[TrialRecord]  # the best ones, and the certified ones
    certified: dict[int, list[NetworkKind]]  # by trial
    confusion: ConfusionMatrix | None  # of the best network
    certificate_charts: list[Chart]
    search_charts: list[Chart]


def render_page(views: list[StudyView]) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"up": wording.rounded_up, "short": _short, "params": params_text, "picture": _picture}
    environment.filters["prose"] = _prose
    environment.globals |= {"wording": wording, "description": description, "claims_table": claims_table}
    environment.globals |= {each.__name__: each for each in (tightening_of, ranking_chart, counted)}
    environment.globals |= {"another_study": ANOTHER_STUDY, "bundle": layout.BUNDLE}
    labelled = dict(zip(_labels(views), views, strict=True))
    return environment.get_template("page.html").render(
        studies=[_section(view, label) for label, view in labelled.items()],
        comparison=compare(labelled) if len(views) > 1 else None,
    )


def _labels(views: list[StudyView]) -> list[str]:
    names = [view.name for view in views]
    return names if len(set(names)) == len(names) else [f"{name} ({place})" for place, name in enumerate(names, 1)]


def _section(view: StudyView, label: str) -> _Section:
    ranked = sorted(view.trials, key=lambda trial: (trial.score is None, trial.score, trial.number))
    certified, classes = view.certified_trials, view.manifest.data.row_schema.classes
    observed = view.certificate and view.observations.get(view.certificate.best)
    return _Section(
        label=label,
        view=view,
        states=Counter(trial.state_in(view.state) for trial in view.trials),
        trials=[trial for place, trial in enumerate(ranked) if place < _LISTED_TRIALS or trial.number in certified],
        certified=certified,
        confusion=confusion_matrix(observed.confusion, classes) if observed and classes else None,
        certificate_charts=list(certificate_charts(view)),
        search_charts=list(search_charts(view)),
    )


def _short(value: Any) -> str:
    return "–" if value is None else short(value)


def _prose(text: str) -> Markup:
    """Escaped, with our own `pbtune ..` commands as code."""
    return Markup(re.sub(r"`(pbtune [a-z]+)`", r"<code>\1</code>", str(escape(text))))


def _picture(chart: Chart) -> str:
    """An image of its own, in which nothing that a user named can become markup of the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(chart.render("svg")).decode()

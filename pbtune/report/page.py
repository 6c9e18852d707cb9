"""One self-contained HTML page, for a study or for several."""

import base64
import html
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pbtune.certificate import wording
from pbtune.certificate.archive import REPORT
from pbtune.certification.statements import NetworkKind
from pbtune.common.spelling import counted
from pbtune.report import description, listing, terminal
from pbtune.report.chart import Chart
from pbtune.report.figures import certificate_charts, figures_of
from pbtune.report.search_figures import comparison_charts, search_charts
from pbtune.report.terminal import params_text, short
from pbtune.report.tightening import tightening_of
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.records import TrialRecord, TrialState

_MOST_CLASSES = 10
_LISTED_TRIALS = 200


@dataclass(frozen=True)
class ConfusionMatrix:
    """A table of counts whose rows are true classes, and whose columns are decisions.

    The first `named` of both are the same single classes.
    """

    rows: list[str]
    columns: list[str]
    counts: list[list[int]]
    named: int
    classes: int

    @property
    def fits_labels(self) -> bool:
        """Tell whether the columns have room for their labels. If not, the page numbers them."""
        return max(map(len, self.columns[: self.named])) * len(self.columns) <= 32

    @property
    def digits(self) -> int:
        """Return how many characters a cell needs room for: the largest count, or a heading such as `rest`."""
        return max(4, len(str(max(map(max, self.counts)))))

    @property
    def most_mistaken(self) -> int:
        rows = enumerate(self.counts)
        return max(count for true, row in rows for decided, count in enumerate(row) if decided != true) or 1


def confusion_matrix(entries: Sequence[tuple[int, int, int]], classes: Sequence[str]) -> ConfusionMatrix:
    """Build the matrix of `Observations.confusion`.

    Of many classes, it names those in the most mistakes, and pools the rest.
    """
    named = list(range(len(classes)))
    if is_pooled := len(classes) > _MOST_CLASSES:
        mistakes = Counter[int]()
        for true, decided, count in entries:
            mistakes.update({true: count, decided: count} if true != decided else {})
        named = sorted(sorted(named, key=lambda label: -mistakes[label])[: _MOST_CLASSES - 1])
    places = {label: place for place, label in enumerate(named)}
    rows = [classes[label] for label in named] + ["rest"] * is_pooled
    columns = rows + ["none"] * any(decided < 0 for _, decided, _ in entries)
    counts = [[0] * len(columns) for _ in rows]
    for true, decided, count in entries:
        counts[places.get(true, -1)][-1 if decided < 0 else places.get(decided, len(named))] += count
    return ConfusionMatrix(rows, columns, counts, len(named), len(classes))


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


class _Prose(str):
    """Text that Jinja escapes, with our own `pbtune ..` commands as code."""

    def __html__(self) -> str:
        return re.sub(r"`(pbtune [^`]+)`", r"<code>\1</code>", html.escape(self))


def report_files(view: StudyView) -> dict[str, bytes]:
    """Render a study's page and its figures, by their file names.

    Drawing is slow, so the page shows those same files.
    """
    view = view.handed_on()
    drawn = {chart.name: chart.render("png") for chart in figures_of(view) if chart.telling}
    return {f"{name}.png": each for name, each in drawn.items()} | {REPORT: render_page([view], drawn).encode()}


def render_page(views: list[StudyView], drawn: Mapping[str, bytes] | None = None) -> str:
    """Render the HTML page of one study or several.

    `drawn` holds a single study's figures as PNG, by their names, if they exist already.
    """
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"up": wording.rounded_up, "short": _short, "params": params_text, "prose": _Prose}
    environment.filters["picture"] = partial(_picture, drawn or {})
    environment.globals |= {"wording": wording, "description": description, "terminal": terminal, "listing": listing}
    environment.globals |= {"tightening_of": tightening_of, "counted": counted}
    environment.globals["certificate_folder"] = layout.CERTIFICATE_FOLDER
    labelled = dict(zip(_labels(views), views, strict=True))
    rankings = listing.rankings([replace(view, name=label) for label, view in labelled.items()])
    ranked = [view for ranking in rankings for view in ranking.views]
    warnings = dict.fromkeys(each.text for view in ranked for each in view.warnings)
    return environment.get_template("page.html").render(
        studies=[_section(labelled[view.name], view.name) for view in ranked],
        rankings=rankings,
        positions={view.name: position for position, view in enumerate(ranked, 1)},
        warnings={text: number for number, text in enumerate(warnings, 1)},
        charts=[comparison_charts(ranking.views) for ranking in rankings],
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
        search_charts=[each for each in search_charts(view) if each.telling],
    )


def _short(value: Any) -> str:
    return "–" if value is None else short(value)


def _picture(drawn: Mapping[str, bytes], chart: Chart) -> str:
    """Return a chart as an image of its own, in which nothing that a user named can become markup of the page."""
    kind, content = ("png", drawn[chart.name]) if chart.name in drawn else ("svg+xml", chart.render("svg"))
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

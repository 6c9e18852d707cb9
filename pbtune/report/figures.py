"""The report's figures. Each function draws on its axes, if the study has what it shows."""

import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, cycle
from pathlib import PurePath
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from pbtune.bundle.wording import breakdown, clipping_text, risk_name, rounded_up
from pbtune.caveats import Caveat
from pbtune.certification.statements import NetworkKind
from pbtune.data.spelling import printable
from pbtune.report.view import StudyView
from pbtune.store.certificates import Certificate
from pbtune.store.records import Document, TrialState
from pbtune.usercode import name_in

_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#666666", "#B8A800", "#000000")
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": cycler(color=_COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10,
    "svg.hashsalt": "pbtune",
}
_SCORES = "These are trials' scores, not certificates."

Row = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 3.4
    note: str = ""  # drawn in the figure, which may be shown without its page

    def noting(self, settings: Document, warnings: Iterable[Caveat]) -> "Chart":
        ids = ", ".join(dict.fromkeys(each.id for each in warnings))
        sentences = (clipping_text(settings), ids and f"Warnings, which `pbtune status` explains: {ids}.")
        return replace(self, note=textwrap.fill(" ".join(filter(None, sentences)), 110, break_on_hyphens=False))

    def render(self, format: str) -> bytes:
        content = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            figure = Figure((7.2, self.height + 0.2 * len(self.note.splitlines())), layout="constrained")
            if self.note:
                figure.suptitle(self.note, fontsize=8)
            axes = figure.add_subplot(title=self.title)
            self.draw(axes)
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside lower center", ncols=4)
            figure.savefig(content, format=format, dpi=110, metadata={"Date": None} if format == "svg" else None)
        return content.getvalue()


def figures_of(view: StudyView) -> Iterator[Chart]:
    return (chart.noting(view.manifest.settings, view.warnings) for chart in _charts(view))


def _charts(view: StudyView) -> Iterator[Chart]:
    if certificate := view.certificate:
        yield breakdown_chart([(kind, certificate, kind) for kind in certificate.networks])
    settings = view.manifest.settings
    ours = f"bound/{settings['certificate']['bound']}"
    rows = [
        trial.settings(settings) | trial.metrics | {"number": trial.number, "error_bound": trial.metrics[ours]}
        for trial in view.trials
        if trial.state is TrialState.COMPLETE
    ]
    if not rows:
        return
    yield Chart("history", "Search history", _SCORES, lambda axes: _history(axes, rows))
    if view.importances:
        caption = "Optuna's importances for the score. With few trials they are rough."
        height = 1.3 + 0.3 * len(view.importances)
        yield Chart("importances", "Which settings mattered", caption, lambda axes: _importances(axes, view), height)
    varied = {
        key for key in ("prior.split", "prior.variance", "posterior.objective") if len({row[key] for row in rows}) > 1
    }
    best = f"The best trial at each value. {_SCORES}"
    if "prior.split" in varied:
        yield Chart("split", "Bound against split", best, lambda axes: _against(axes, rows, "prior.split"))
    if "prior.variance" in varied:
        yield Chart("variance", "Bound against variance", best, lambda axes: _against(axes, rows, "prior.variance"))
    if "posterior.objective" in varied:
        yield Chart("objective", "Bound by objective", best, lambda axes: _by_objective(axes, rows))
    if own := [name_in(reference) for reference in settings["certificate"].get("also_log", ())]:
        names = [settings["certificate"]["bound"], *own]
        caption = f"Your own bounds are only logged: pbtune has not checked that they hold. {_SCORES}"
        yield Chart("bounds", "Your bounds beside ours", caption, lambda axes: _bounds(axes, rows, names))
    caption = f"The stochastic bound is for the average draw, and is loose with few scratch draws. {_SCORES}"
    yield Chart(
        "stochastic",
        "Drawn against stochastic",
        caption,
        lambda axes: _versus(axes, rows, "bound/stochastic", "stochastic bound"),
    )
    if any(row["divergence/kl"] > 0 for row in rows):
        caption = f"Below the line, the posterior improved on its prior. {_SCORES}"
        yield Chart(
            "posterior",
            "Before and after posterior learning",
            caption,
            lambda axes: _versus(axes, rows, "before/bound", "bound of a draw from the prior"),
        )


def breakdown_chart(bars: list[tuple[str, Certificate, NetworkKind]]) -> Chart:
    """Each bar is a label, a certificate and one of its networks."""

    def draw(axes: Axes) -> None:
        for position, (_, certificate, network) in enumerate(bars):
            start = 0.0
            for color, (part, size) in zip(_COLORS, breakdown(certificate, network).items(), strict=False):
                axes.barh(position, size, 0.6, start, color=color, label=None if position else part)
                start += size
            axes.annotate(
                rounded_up(certificate.networks[network].bound),
                (start, position),
                (4, 0),
                textcoords="offset points",
                va="center",
            )
        axes.set_yticks(range(len(bars)), [printable(label)[:40] for label, _, _ in bars])
        axes.invert_yaxis()
        axes.margins(x=0.12)

    caption = "Each part is what the bound grows by when that cost is added, from left to right."
    title = f"What the certified bounds on the {risk_name(bars[0][1])} are made of"
    return Chart("certificate", title, caption, draw, 1.3 + 0.45 * len(bars))


def _history(axes: Axes, rows: list[Row]) -> None:
    numbers, scores = [row["number"] for row in rows], [row["score"] for row in rows]
    axes.plot(numbers, scores, "o", markersize=4, label="score")
    axes.step(numbers, list(accumulate(scores, min)), where="post", label="best so far")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel="score")


def _bounds(axes: Axes, rows: list[Row], names: list[str]) -> None:
    for name, marker in zip(names, cycle("osD^v"), strict=False):
        logged = [row for row in rows if f"bound/{name}" in row]
        label = name if name == names[0] else f"yours: {name}"
        axes.plot([row["number"] for row in logged], [row[f"bound/{name}"] for row in logged], marker, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel="bound")


def _importances(axes: Axes, view: StudyView) -> None:
    axes.barh(range(len(view.importances)), list(view.importances.values()), 0.6)
    axes.set_yticks(range(len(view.importances)), [printable(name)[:40] for name in view.importances])
    axes.invert_yaxis()


def _objective_label(objective: str) -> str:
    return printable(PurePath(objective).name)[:40]


def _score_is_an_error(rows: list[Row]) -> bool:
    """With claims it may be another metric, which the error on the bound rows says nothing about."""
    return rows[0]["score"] == rows[0]["error_bound"]


def _grouped(rows: list[Row], key: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return dict(sorted(groups.items()))


def _best_by(rows: list[Row], key: str) -> dict[Any, Row]:
    return {value: min(group, key=lambda row: row["score"]) for value, group in _grouped(rows, key).items()}


def _against(axes: Axes, rows: list[Row], key: str) -> None:
    for objective, group in _grouped(rows, "posterior.objective").items():
        best = _best_by(group, key)
        axes.plot(list(best), [row["score"] for row in best.values()], "o-", label=_objective_label(objective))
    best = _best_by(rows, key)
    if _score_is_an_error(rows):
        risks = [row["risk/bound_rows"] for row in best.values()]
        axes.plot(list(best), risks, "x:", color="#666666", label="risk on bound rows")
    if key == "prior.variance":
        axes.set_xscale("log")
        axes.set_xticks(list(best), [f"{value:.2g}" for value in best])
        axes.minorticks_off()
    axes.set(xlabel=key, ylabel="score")


def _by_objective(axes: Axes, rows: list[Row]) -> None:
    best = _best_by(rows, "posterior.objective")
    names = [_objective_label(objective) for objective in best]
    axes.bar_label(axes.bar(names, [row["score"] for row in best.values()], 0.6, label="score"), fmt="%.4g")
    if _score_is_an_error(rows):
        axes.bar(names, [row["risk/bound_rows"] for row in best.values()], 0.6, label="risk on bound rows")
    axes.margins(y=0.12)


def _versus(axes: Axes, rows: list[Row], key: str, label: str) -> None:
    for objective, group in _grouped(rows, "posterior.objective").items():
        axes.plot(
            [row[key] for row in group],
            [row["error_bound"] for row in group],
            "o",
            markersize=4,
            label=_objective_label(objective),
        )
    low = min(min(row[key], row["error_bound"]) for row in rows)
    axes.axline((low, low), slope=1, color="#999999", linewidth=1, label="equal")
    axes.set(xlabel=label, ylabel="bound of a posterior draw")

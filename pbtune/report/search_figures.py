"""The figures about trials, of one study or several. One is not `telling` where they are too few, or too alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, cycle
from pathlib import PurePath
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from pbtune.certification.statements import NetworkKind
from pbtune.common.usercode import name_in
from pbtune.report.chart import COLORS, Chart, label_of
from pbtune.report.importances import importances
from pbtune.report.view import StudyView
from pbtune.store.records import Document, TrialState
from pbtune.trial.claim_keys import KEPT_EPOCH

_SCORES = "Scores rank trials, and are not certificates."
_SCORE_AXIS = "score (not certified)"
_FEWEST_POINTS = 3
_NOTICEABLE = 1.02  # a ratio of two scores
_FEWEST_SAMPLES = 100  # with fewer scratch draws, the stochastic bound mostly shows how few they are
_MOST_IMPORTANCES = 10
_COMPARISON = (
    "Each point is a trial, and lower is better. Its bound is what it would be likely to get, and is no certificate. "
    "A bound is the measured risk plus a margin. That margin grows with the divergence, which is how far training on "
    "the measured rows has moved the weights."
)
_RISK, _DIVERGENCE = "risk/bound_rows", "divergence/kl"
_NAMED = len(COLORS) - 1
_PALE = "#bbbbbb"

Row = dict[str, Any]


def search_charts(view: StudyView) -> Iterator[Chart]:
    settings = view.manifest.settings
    ours = settings["certificate"]["bound"]
    rows = [
        trial.settings(settings)
        | trial.metrics
        | {"number": trial.number, "error_bound": trial.metrics[f"bound/{ours}"]}
        for trial in view.trials
        if trial.state is TrialState.COMPLETE
    ]
    if rows:
        yield from _score_charts(view, rows)
        yield from _bound_charts(settings["certificate"], rows)


def _score_charts(view: StudyView, rows: list[Row]) -> Iterator[Chart]:
    caption = f"The marked trials gave the certified networks. {_SCORES}" if view.certificate else _SCORES
    telling = len(rows) >= _FEWEST_POINTS and _differ([row["score"] for row in rows])
    yield Chart("history", "Search history", caption, partial(_history, rows, view.certified_trials), telling=telling)
    yield from _importance_charts(view, telling)
    for key, title, plot, fewest, meaning in (
        ("prior.split", "Bound against split", _against, _FEWEST_POINTS, "the share of the rows that train the prior"),
        ("prior.variance", "Bound against variance", _against, _FEWEST_POINTS, "the variance of the weights' noise"),
        ("posterior.objective", "Bound by objective", _by_objective, 2, "what posterior learning minimises"),
    ):
        best = [row["score"] for row in _best_by(rows, key).values()]
        if len(best) > 1:
            caption = f"The best trial at each value of {key}, {meaning}. {_SCORES}"
            differs = telling and len(best) >= fewest and _differ(best)
            yield Chart(key.partition(".")[2], title, caption, partial(plot, rows, key), telling=differs)


def _importance_charts(view: StudyView, scores_differ: bool) -> Iterator[Chart]:
    """Chart which settings mattered. With under 20 scores, or 5 for each setting, their order is mostly chance."""
    scored = [(each.settings(view.manifest.settings), each.score) for each in view.trials if each.score is not None]
    if not (shares := importances([each for each, _ in scored], [score for _, score in scored])):
        return
    first, share = next(iter(shares.items()))
    caption = (
        f"{first} explains {share:.0%} of the variance of {len(scored):,} trials' scores. Each further bar is what "
        "that setting explains in addition. The rest is due to chance, or to settings in combination."
    )
    shown = dict(list(shares.items())[:_MOST_IMPORTANCES])
    is_reliable = scores_differ and len(shares) > 1 and len(scored) >= max(20, 5 * len(shares))
    title = "Which settings mattered" + ("" if is_reliable else " (this may be chance)")
    yield Chart("importances", title, caption, partial(_importances, shown), 1 + 0.3 * len(shown), telling=is_reliable)


def _bound_charts(terms: Document, rows: list[Row]) -> Iterator[Chart]:
    if own := [name_in(reference) for reference in terms.get("also_log", ())]:
        caption = f"Your own bounds are only logged: pbtune has not checked that they hold. {_SCORES}"
        yield Chart("bounds", "Your bounds beside ours", caption, partial(_bounds, rows, [terms["bound"], *own]))
    caption = f"The stochastic bound is for the average over draws of the noise, and not for one network. {_SCORES}"
    draw = partial(_versus, rows, "bound/stochastic", "stochastic bound")
    yield Chart("stochastic", "Drawn against stochastic", caption, draw, telling=terms["samples"] >= _FEWEST_SAMPLES)
    gained = (row["divergence/kl"] > 0 and row["before/bound"] > _NOTICEABLE * row["error_bound"] for row in rows)
    if any(row["divergence/kl"] > 0 or KEPT_EPOCH in row for row in rows):
        caption = f"Below the line, training on the bound rows (posterior learning) lowered a trial's bound. {_SCORES}"
        draw = partial(_versus, rows, "before/bound", "bound of a draw from the prior")
        telling = len(rows) >= _FEWEST_POINTS and any(gained)
        yield Chart("posterior", "Before and after posterior learning", caption, draw, telling=telling)


def _differ(scores: list[float]) -> bool:
    return max(scores) > _NOTICEABLE * min(scores)


def _history(rows: list[Row], certified: dict[int, list[NetworkKind]], axes: Axes) -> None:
    numbers, scores = [row["number"] for row in rows], [row["score"] for row in rows]
    axes.plot(numbers, scores, "o", markersize=4, label="trial")
    axes.step(numbers, list(accumulate(scores, min)), where="post", label="best so far")
    for row in rows:
        for kind in certified.get(row["number"], ()):
            marker = "*" if kind is NetworkKind.DRAWN else "s"
            axes.plot(
                row["number"], row["score"], f"k{marker}", markersize=12, fillstyle="none", label=f"gave '{kind}'"
            )
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set(xlabel="trial", ylabel=_SCORE_AXIS, ymargin=0.1)


def _bounds(rows: list[Row], names: list[str], axes: Axes) -> None:
    for name, marker in zip(names, cycle("osD^v"), strict=False):
        logged = [row for row in rows if f"bound/{name}" in row]
        label = name if name == names[0] else f"yours: {label_of(name)}"
        axes.plot([row["number"] for row in logged], [row[f"bound/{name}"] for row in logged], marker, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set(xlabel="trial", ylabel="bound (not certified)")


def _importances(shares: dict[str, float], axes: Axes) -> None:
    bars = axes.barh(range(len(shares)), list(shares.values()), 0.6)
    axes.bar_label(bars, [f" {share:.0%}" for share in shares.values()])
    axes.set_yticks(range(len(shares)), [label_of(name, 30) for name in shares])
    axes.set(xlabel="share of the scores' variance", xlim=(0, 1.15), xticks=[0, 0.5, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()


def _objective_label(objective: str) -> str:
    return label_of(PurePath(objective).name)


def _score_is_an_error(rows: list[Row]) -> bool:
    """Tell whether the trials' score is their bound on the error.

    With claims it may be another metric, which the error on the bound rows says nothing about.
    """
    return bool(rows[0]["score"] == rows[0]["error_bound"])


def _grouped(rows: list[Row], key: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return dict(sorted(groups.items()))


def _best_by(rows: list[Row], key: str) -> dict[Any, Row]:
    return {value: min(group, key=lambda row: row["score"]) for value, group in _grouped(rows, key).items()}


def _against(rows: list[Row], key: str, axes: Axes) -> None:
    for objective, group in _grouped(rows, "posterior.objective").items():
        best = _best_by(group, key)
        axes.plot(list(best), [row["score"] for row in best.values()], "o-", label=_objective_label(objective))
    best = _best_by(rows, key)
    if _score_is_an_error(rows):
        risks = [row["risk/bound_rows"] for row in best.values()]
        axes.plot(list(best), risks, "x:", color="#666666", label="risk on bound rows")
    if key == "prior.variance":
        ticks = list(best)[:: 1 + len(best) // 7]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{value:.2g}" for value in ticks])
        axes.minorticks_off()
    axes.set(xlabel=key, ylabel=_SCORE_AXIS)


def _by_objective(rows: list[Row], key: str, axes: Axes) -> None:
    best = _best_by(rows, key)
    places = range(len(best))
    axes.bar_label(axes.barh(places, [row["score"] for row in best.values()], 0.6, label=_SCORE_AXIS), fmt=" %.4g")
    if _score_is_an_error(rows):
        axes.barh(places, [row["risk/bound_rows"] for row in best.values()], 0.6, label="risk on bound rows")
    axes.set_yticks(places, [_objective_label(objective) for objective in best])
    axes.margins(x=0.25)


def _versus(rows: list[Row], key: str, label: str, axes: Axes) -> None:
    for objective, group in _grouped(rows, "posterior.objective").items():
        points = ([row[name] for row in group] for name in (key, "error_bound"))
        axes.plot(*points, "o", markersize=4, label=_objective_label(objective))
    low = min(min(row[key], row["error_bound"]) for row in rows)
    axes.axline((low, low), slope=1, color="#999999", linewidth=1, label="equal")
    axes.locator_params(nbins=6)
    axes.set(xlabel=label, ylabel="bound of a posterior draw")


def comparison_charts(views: Sequence[StudyView]) -> list[Chart]:
    """Return the figure's two halves for studies of one loss, the best first; or none if under two have trials."""
    scored = [view for view in views if any(each.state is TrialState.COMPLETE for each in view.trials)]
    if len(scored) < 2:
        return []
    risk = "clipped loss" if scored[0].manifest.settings["loss"] else "error"
    return [
        Chart(name, f"Bound against {name}", _COMPARISON, partial(_studies, scored, key, label))
        for name, key, label in (("risk", _RISK, f"measured {risk}"), ("divergence", _DIVERGENCE, "divergence (KL)"))
    ]


def _studies(views: list[StudyView], key: str, label: str, axes: Axes) -> None:
    for place, (view, marker) in enumerate(zip(views, cycle("osD^v"), strict=False)):
        bound = f"bound/{view.manifest.settings['certificate']['bound']}"
        metrics = [each.metrics for each in view.trials if key in each.metrics and bound in each.metrics]
        points = ([each[name] for each in metrics] for name in (key, bound))
        color = COLORS[place] if place < _NAMED else _PALE
        # Matplotlib leaves out a label that starts with an underscore, so each starts with its place in the table.
        name = f"{place + 1}. {label_of(view.name, 18)}" if place < _NAMED else "the others" * (place == _NAMED)
        axes.plot(*points, marker, color=color, markersize=4, alpha=0.75, label=name, zorder=2 + 1 / (1 + place))
    if key == _DIVERGENCE and axes.get_xlim()[1] > 10:
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xlim(-0.1, 1.5 * axes.dataLim.x1)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set(xlabel=label, ylabel="trial's bound (not certified)")

"""The figure that shows the trials of several studies together."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from pbtune.report.chart import COLORS, Chart, label_of
from pbtune.report.view import StudyView
from pbtune.store.records import TrialState

CAPTION = (
    "Each point is a trial, and lower is better. Its bound is what it would be likely to get, and is no certificate. "
    "A bound is the measured risk plus a margin. That margin grows with the divergence, which is how far training on "
    "the measured rows has moved the weights."
)
_RISK, _DIVERGENCE = "risk/bound_rows", "divergence/kl"
_NAMED = len(COLORS) - 1
_PALE = "#bbbbbb"


def comparison_charts(views: Sequence[StudyView]) -> list[Chart]:
    """Return the figure's two halves for studies of one loss, the best first; or none if under two have trials."""
    scored = [view for view in views if any(each.state is TrialState.COMPLETE for each in view.trials)]
    if len(scored) < 2:
        return []
    risk = "clipped loss" if scored[0].manifest.settings["loss"] else "error"
    return [
        Chart(name, f"Bound against {name}", CAPTION, partial(_trials, scored, key, label))
        for name, key, label in (("risk", _RISK, f"measured {risk}"), ("divergence", _DIVERGENCE, "divergence (KL)"))
    ]


def _trials(views: list[StudyView], key: str, label: str, axes: Axes) -> None:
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

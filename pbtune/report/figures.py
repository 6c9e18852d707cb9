"""The report's figures, and those among them that are about a certificate."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from matplotlib.axes import Axes

from pbtune.certificate.observations import Observations
from pbtune.certificate.wording import abstains, best_first, breakdown, risk_name, rounded_up, subject
from pbtune.report.chart import COLORS, Chart, label_of
from pbtune.report.search_figures import search_charts
from pbtune.report.terminal import short
from pbtune.report.view import StudyView
from pbtune.store.certificates import Certificate

_PARTS = (
    "Each part is what the bound grows by when a cost is added to the risk on the bound rows: their limited number "
    "(sample size), how far the weights moved from the prior (divergence), and choosing on those rows (search)."
)


def figures_of(view: StudyView) -> Iterator[Chart]:
    """Yield all of a study's figures, telling or not, each with the notes that it needs to stand alone."""
    charts = chain(certificate_charts(view), search_charts(view))
    return (chart.noting(view.manifest.settings, view.warnings) for chart in charts)


def certificate_charts(view: StudyView) -> Iterator[Chart]:
    if not (certificate := view.certificate):
        return
    summed = " + ".join(
        f"{name} {short(size)}" for name, size in breakdown(certificate, certificate.best).items() if size
    )
    title, caption = (
        f"Parts of the bound on the {risk_name(certificate)}",
        f"{_PARTS} For '{certificate.best}': {summed}.",
    )
    yield Chart("certificate", title, caption, partial(_parts, certificate), height=1.5)
    if (observed := view.observations.get(certificate.best)) and observed.curves:
        caption = (
            f"For '{certificate.best}'. The lines are measured on the bound rows, and guarantee nothing. Only the "
            "certified threshold carries the guarantee: the triangles are the bounds there. Using another one takes "
            "a new certificate, on fresh rows."
        )
        yield Chart("threshold", "Claims against the threshold", caption, partial(_curves, certificate, observed))


def _parts(certificate: Certificate, axes: Axes) -> None:
    """Draw each network's bound as a bar on which its parts are stacked."""
    kinds = best_first(certificate)
    bars, bounds = (
        [breakdown(certificate, kind) for kind in kinds],
        [certificate.networks[kind].bound for kind in kinds],
    )
    positions, starts = range(len(kinds)), [0.0] * len(kinds)
    for color, part in zip(COLORS, bars[0], strict=False):
        if any(sizes := [parts[part] for parts in bars]):
            axes.barh(positions, sizes, 0.6, starts, color=color, label=part)
            starts = [start + size for start, size in zip(starts, sizes, strict=True)]
    for position, bound in enumerate(bounds):
        axes.annotate(rounded_up(bound), (bound, position), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(positions, list(map(str, kinds)))
    axes.set_xlim(0, 1.25 * max(bounds))
    axes.locator_params("x", nbins=5)
    axes.invert_yaxis()


def _curves(certificate: Certificate, observed: Observations, axes: Axes) -> None:
    network = certificate.networks[certificate.best]
    assert network.threshold is not None
    for color, curve in zip(COLORS, observed.curves, strict=False):
        statement = network.claims[curve.statement]
        values = [float("nan") if each is None else each for each in curve.values]
        axes.plot(
            observed.thresholds, values, color=color, label=label_of(f"measured {subject(certificate, statement)}", 52)
        )
        marker = "v" if statement.side == "upper" else "^"
        axes.plot(network.threshold, statement.bound, marker, color=color, markeredgecolor="black", zorder=3)
    label = f"threshold {network.threshold:g}: only here is anything certified"
    axes.axvline(network.threshold, color="black", linestyle=":", label=label)
    axes.plot([], [], "k^", fillstyle="none", label="the certified bounds")
    whose = "the likeliest class" if abstains(network) else repr(label_of(certificate.positive or ""))
    axes.set(xlabel=f"threshold on the log-odds of {whose}", ylim=(-0.04, 1.04))

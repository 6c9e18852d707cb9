"""One figure, and how it is rendered. It is narrow, so that its text can be read on a phone."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from pbtune.certificate.wording import clipping_text
from pbtune.common.caveats import Caveat
from pbtune.common.spelling import counted, one_line
from pbtune.store.records import Document

COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#666666", "#B8A800", "#000000")
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # or matplotlib measures every tick again to place the title
    "axes.titlesize": 10,
    "legend.frameon": False,
    "font.size": 9,
    "svg.hashsalt": "pbtune",
}
_LINE = 0.17  # inches, of a legend or a note
_LEGEND_LETTERS = 12.75  # to an inch


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 2.5  # inches, without the legend and the note
    width: float = 4.4  # inches
    note: str = ""  # for a figure that is shown without its page
    telling: bool = True  # a report leaves out one that says nothing

    def noting(self, settings: Document, warnings: Sequence[Caveat]) -> "Chart":
        """Return the figure with what a reader must know who sees it without its page."""
        warned = f"This study has {counted(len(warnings), 'warning')}, which its report gives in full."
        sentences = (clipping_text(settings), warned if warnings else None)
        return replace(self, note=textwrap.fill(" ".join(filter(None, sentences)), 72, break_on_hyphens=False))

    def render(self, format: str) -> bytes:
        content = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            figure = Figure(layout="constrained")
            if self.note:
                figure.suptitle(self.note, fontsize=7)
            self.draw(axes := figure.add_subplot(title=self.title))
            lines = len(self.note.splitlines())
            if labels := axes.get_legend_handles_labels()[1]:
                columns = max(1, int(_LEGEND_LETTERS * self.width) // (max(map(len, labels)) + 6))
                figure.legend(loc="outside lower center", ncols=columns, columnspacing=1.2)
                lines += math.ceil(len(labels) / columns)
            figure.set_size_inches(self.width, self.height + _LINE * lines)
            figure.savefig(content, format=format, dpi=160, metadata={"Date": None} if format == "svg" else None)
        return content.getvalue()


def label_of(text: str, most: int = 24) -> str:
    """Cut a user's text in the middle, so that it fits a figure."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"

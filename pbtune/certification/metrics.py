"""A metric is what a statement is about: the mean of a loss over the rows that meet a condition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pbtune.certification.decisions import Answers
from pbtune.data.dataset import Dataset
from pbtune.theory.betting import Histogram, exact_histogram, histogram_of
from pbtune.theory.losses import Loss

ERROR, DIFFERENCE = "error", "difference"
BY_CLASS = "class"

Side = Literal["upper", "lower"]


@dataclass(frozen=True)
class Sample:
    """All that is known of the rows apart from a network's answers.

    That is each row's target, its group if rows have groups, its value in each column that claims are by, and the
    decision of the baseline if there is one.
    """

    targets: np.ndarray
    groups: np.ndarray | None = None
    subgroups: Mapping[str, np.ndarray] = field(default_factory=dict)
    baseline: np.ndarray | None = None

    @classmethod
    def of(cls, dataset: Dataset, positions: np.ndarray) -> "Sample":
        groups = None if dataset.groups is None else dataset.groups.codes[positions]
        subgroups = {name: each.codes[positions] for name, each in dataset.subgroups.items()}
        return cls(dataset.targets[positions], groups, subgroups)

    def __len__(self) -> int:
        return len(self.targets)

    def first(self, count: int) -> "Sample":
        groups = None if self.groups is None else self.groups[:count]
        return Sample(self.targets[:count], groups, {name: each[:count] for name, each in self.subgroups.items()})


OfRows = Callable[[Answers, Sample], np.ndarray]  # of the answers and the truth, row by row


@dataclass(frozen=True)
class Measurement:
    """A measurement is the mean of a loss in [0, 1] over `rows` rows, or groups.

    `histogram` is there unless the loss is 0 or 1. `class_rows` is there if the risk is a mean over classes.
    """

    risk: float
    rows: int
    histogram: Histogram | None = None
    class_rows: dict[str, int] | None = None


Summary = Callable[[Answers, Sample, np.ndarray], Measurement]  # of the rows that the last argument marks


@dataclass(frozen=True, kw_only=True)
class Scale:
    """A scale says how a loss in [0, 1] reads in a metric's own units.

    A metric of which more is better gets a lower bound. With the `link` of F1, the risk is 1 - J, and the value is
    2J/(1 + J), where J is Jaccard's index.
    """

    range: tuple[float, float] = (0.0, 1.0)
    side: Side = "upper"
    link: Literal["f1"] | None = None

    def value_of(self, risk: float) -> float:
        low, high = self.range
        if self.link:
            return 2 * (1 - risk) / (2 - risk)
        return low + risk * (high - low) if self.side == "upper" else high - risk * (high - low)

    def cost_of(self, value: float) -> float:
        """Return how far a value is from the best possible, in the metric's units."""
        return value - self.range[0] if self.side == "upper" else self.range[1] - value

    def risk_of(self, value: float) -> float:
        if self.link:
            return 1 - value / (2 - value)
        return self.cost_of(value) / (self.range[1] - self.range[0])


@dataclass(frozen=True)
class Metric(Scale):
    """A metric is a loss in [0, 1] for each row, and the conditions that pick the rows.

    Attributes:
        parts: With these, it is their mean instead.
        summary: With this, it is no mean over independent rows, and only Chernoff's tail bounds it.
        reads: What the loss depends on. It pays for the choice of a threshold only if that moves what it reads.
        has_few_values: Whether the loss takes so few values that each can be stored.
    """

    loss: OfRows
    conditions: tuple[OfRows, ...] = ()
    name: str = ERROR
    zero_one: bool = True
    true_class: int | None = None  # the class that all its rows have, if its conditions fix one
    where: dict[str, str] = field(default_factory=dict)
    parts: tuple["Metric", ...] = ()
    summary: Summary | None = None
    reads: Literal["decisions", "scores", "sets"] = "decisions"
    has_few_values: bool = False

    def among(self, column: str, name: str, condition: OfRows) -> "Metric":
        """Return the same metric on one subgroup."""
        parts = tuple(part.among(column, name, condition) for part in self.parts)
        return replace(self, conditions=(*self.conditions, condition), where=self.where | {column: name}, parts=parts)

    def of_class(self, label: int) -> "Metric":
        """Return the same metric on the rows that truly have this class."""
        conditions = (*self.conditions, lambda answers, sample: sample.targets == label)
        return replace(self, conditions=conditions, true_class=label)

    def rows(self, answers: Answers, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's loss, and whether it counts. A loss that is NaN leaves its row out."""
        losses = self.loss(answers, sample).astype(np.float64)
        counted = ~np.isnan(losses)
        for condition in self.conditions:
            counted &= condition(answers, sample)
        return losses, counted

    def measure(self, answers: Answers, sample: Sample) -> Measurement:
        losses, counted = self.rows(answers, sample)
        if self.summary:
            return self.summary(answers, sample, counted)
        losses = np.minimum(unit_means(losses[counted], None if sample.groups is None else sample.groups[counted]), 1)
        if not len(losses):
            return Measurement(1.0, 0)
        if sample.groups is None and (self.zero_one or self.has_few_values):
            histogram = None if self.zero_one else exact_histogram(losses)
        else:
            histogram = histogram_of(losses)
        return Measurement(min(1.0, float(losses.sum()) / len(losses)), len(losses), histogram)


def unit_means(losses: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the independent losses: each group's mean over these rows, or else the rows' own.

    A group with none drops out.
    """
    if groups is None:
        return losses
    sizes = np.bincount(groups)
    return np.bincount(groups, losses)[sizes > 0] / sizes[sizes > 0]


def squares_of_losses(loss: Loss, predictions: np.ndarray, sample: Sample) -> np.ndarray:
    """Return the square of each row's unclipped loss. It stops at 1e300, so that their mean can be stored."""
    return np.square(loss.per_row(predictions, sample.targets).clip(max=1e150))


def is_wrong(answers: Answers, sample: Sample) -> np.ndarray:
    return answers.decisions != sample.targets

"""A network's outputs become a decision for each row. Certifying and predicting both come through here."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from pbtune.data.dataset import NO_PREDICTION

ABSTAINED = -2  # in place of a class

# The thresholds that may be chosen: logits from -20 to 20. They owe nothing to the rows.
THRESHOLDS = np.arange(-200, 201) / 10
WIDEST = sys.float_info.max  # the margin of an interval that is the whole line


@dataclass(frozen=True)
class ClassScores:
    """A classifier's output for each row and class, which the claims that rank rows or classes read.

    `nudge` is for `verify`: how far another device's rounding may have moved each row's scores, for better or worse.
    """

    values: np.ndarray
    are_probabilities: bool = False  # or else logits
    nudge: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["ClassScores"]) -> "ClassScores":
        nudges = [part.nudge for part in parts if part.nudge is not None]
        values = np.concatenate([part.values for part in parts])
        return cls(values, parts[0].are_probabilities, np.concatenate(nudges) if nudges else None)

    @property
    def leeway(self) -> np.ndarray:
        return np.zeros(len(self.values)) if self.nudge is None else self.nudge

    def of_class(self, label: int) -> np.ndarray:
        """Return each row's probability of the class as it was given, or else its log-odds against all the others."""
        values = self.values.astype(np.float64)
        if self.are_probabilities:
            return values[:, label]
        with np.errstate(invalid="ignore"):
            return values[:, label] - np.logaddexp.reduce(np.delete(values, label, axis=1), axis=1)

    def sets(self, threshold: float) -> np.ndarray:
        """Mark the classes whose score is above the threshold. At the grid's lowest point, that is every class."""
        level = threshold if self.are_probabilities else float(expit(threshold))
        if level <= expit(THRESHOLDS[0]):
            return np.ones(self.values.shape, bool)
        return self._chances > level

    @cached_property
    def _chances(self) -> np.ndarray:
        values = self.values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            chances = values if self.are_probabilities else softmax(values, axis=1)
        return np.asarray(chances * np.exp(self.leeway)[:, None])


@dataclass(frozen=True)
class Predictions:
    """What a network makes of each row, before any threshold is applied.

    Attributes:
        values: The likeliest class, or a regression's number.
        scores: The score by which a threshold will decide, if one does.
        by_class: A classifier's outputs, if a claim reads them.
    """

    values: np.ndarray
    scores: np.ndarray | None = None
    by_class: ClassScores | None = None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        scores = [part.scores for part in parts if part.scores is not None]
        by_class = [part.by_class for part in parts if part.by_class is not None]
        return cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate(scores) if scores else None,
            ClassScores.joined(by_class) if by_class else None,
        )


@dataclass(frozen=True)
class Answers:
    """What a network answers for each row at its threshold. This is all that a metric sees of it."""

    decisions: np.ndarray
    by_class: ClassScores | None = None
    threshold: float | None = None

    @property
    def class_scores(self) -> ClassScores:
        assert self.by_class is not None
        return self.by_class

    def sets(self) -> np.ndarray:
        """Mark the classes in each row's prediction set. A row without a prediction has none."""
        assert self.threshold is not None
        return self.class_scores.sets(self.threshold) & (self.decisions != NO_PREDICTION)[:, None]

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of each row's prediction interval. Those of a row without a prediction are NaN."""
        assert self.threshold is not None
        margin = np.inf if self.threshold == WIDEST else self.threshold
        centers = np.where(np.isfinite(self.decisions), self.decisions, np.nan)
        with np.errstate(over="ignore"):
            return centers - margin, centers + margin


@dataclass(frozen=True)
class Rule:
    """A rule says how a threshold decides.

    With `positive`, a row gets that one of two classes if its score, the class's log-odds, is above the threshold.
    Without, it gets its likeliest class if the log-odds of that class are above the threshold, and else no answer.
    """

    positive: int | None = None

    def scores(self, logits: np.ndarray) -> np.ndarray:
        logits = logits.astype(np.float64)
        with np.errstate(invalid="ignore"):  # such a row has no prediction, whatever its score
            if self.positive is not None:
                return logits[:, self.positive] - logits[:, 1 - self.positive]
            ordered = np.sort(logits, axis=1)
            return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)

    def decide(self, predictions: Predictions, threshold: float) -> np.ndarray:
        assert predictions.scores is not None
        # Beside float32 scores, a plain float would be rounded, and no longer be the grid's point.
        above, values = predictions.scores > np.float64(threshold), predictions.values
        if self.positive is None:
            decided = np.where(above, values, ABSTAINED)
        else:
            decided = np.where(above, self.positive, 1 - self.positive)
        return np.where(values == NO_PREDICTION, NO_PREDICTION, decided)


def decide(predictions: Predictions, rule: Rule | None, threshold: float | None) -> np.ndarray:
    return predictions.values if rule is None or threshold is None else rule.decide(predictions, threshold)


def answer(predictions: Predictions, rule: Rule | None, threshold: float | None) -> Answers:
    return Answers(decide(predictions, rule, threshold), predictions.by_class, threshold)


class Repredicted(NamedTuple):
    """Predictions that were made again, with the two extremes to which another device's rounding could move them."""

    found: Predictions
    lower: Predictions
    upper: Predictions

    @classmethod
    def joined(cls, parts: Sequence["Repredicted"]) -> "Repredicted":
        return cls(*map(Predictions.joined, zip(*parts, strict=True)))

    def answers(self, rule: Rule | None, threshold: float | None) -> list[Answers]:
        return [answer(each, rule, threshold) for each in self]

    def changed(self, change: Callable[[Predictions], Predictions]) -> "Repredicted":
        return Repredicted(*map(change, self))

    def may_cross(self, thresholds: np.ndarray) -> bool:
        """Tell whether rounding could move a row's score across any of these."""
        assert self.lower.scores is not None and self.upper.scores is not None
        return bool(np.any(thresholds.searchsorted(self.lower.scores) != thresholds.searchsorted(self.upper.scores)))

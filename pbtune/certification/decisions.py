"""A network's outputs become a decision for each row. Certifying and predicting both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from pbtune.data.dataset import NO_PREDICTION

ABSTAINED = -2  # in place of a class

# The thresholds that may be chosen: logits from -20 to 20. They owe nothing to the rows.
THRESHOLDS = np.arange(-200, 201) / 10


@dataclass(frozen=True)
class Predictions:
    """Predictions hold, for each row, the likeliest class or a regression's number; and its score, where a threshold
    will decide.
    """

    values: np.ndarray
    scores: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        scores = [part.scores for part in parts if part.scores is not None]
        return cls(np.concatenate([part.values for part in parts]), np.concatenate(scores) if scores else None)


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


@dataclass(frozen=True)
class Repredicted:
    """These predictions were made again, and come with the two extremes to which another device's rounding could move
    them.
    """

    found: Predictions
    lower: Predictions
    upper: Predictions

    @classmethod
    def joined(cls, parts: Sequence["Repredicted"]) -> "Repredicted":
        return cls(*(Predictions.joined([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def decisions(self, rule: Rule | None, threshold: float | None) -> list[np.ndarray]:
        return [decide(each, rule, threshold) for each in (self.found, self.lower, self.upper)]

    def may_cross(self, thresholds: np.ndarray) -> bool:
        """Tell whether rounding could move a row's score across any of these."""
        assert self.lower.scores is not None and self.upper.scores is not None
        return bool(np.any(thresholds.searchsorted(self.lower.scores) != thresholds.searchsorted(self.upper.scores)))

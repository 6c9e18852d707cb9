"""From a network's outputs to what it decides for each row. Certifying and predicting both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbtune.data.dataset import NO_PREDICTION

ABSTAINED = -2  # in place of a class

# The thresholds that may be chosen: logits from -20 to 20. They owe nothing to the rows.
THRESHOLDS = np.arange(-200, 201) / 10


@dataclass(frozen=True)
class Predictions:
    """For each row, the likeliest class or a regression's number; and its score, where a threshold will decide."""

    values: np.ndarray
    scores: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        scores = [part.scores for part in parts if part.scores is not None]
        return cls(np.concatenate([part.values for part in parts]), np.concatenate(scores) if scores else None)


@dataclass(frozen=True)
class Rule:
    """How a threshold decides.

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


def predictions_of(outputs: np.ndarray, rule: Rule | None = None) -> Predictions:
    """Of a row of logits for each row; or of one number for each, in a regression."""
    if outputs.ndim == 1:
        return Predictions(outputs)
    classes = np.where(np.isfinite(outputs).all(1), outputs.argmax(1), NO_PREDICTION)
    return Predictions(classes, None if rule is None else rule.scores(outputs))


def decide(predictions: Predictions, rule: Rule | None, threshold: float | None) -> np.ndarray:
    return predictions.values if rule is None or threshold is None else rule.decide(predictions, threshold)


def labels_of(decisions: np.ndarray, classes: Sequence[str] | None) -> np.ndarray:
    """Decisions as users get them: labels as text, with None for no answer; or a regression's numbers."""
    if classes is None:
        return decisions.astype(np.float64)
    return np.array([*classes, None, None], dtype=object)[decisions]

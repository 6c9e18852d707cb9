"""Refuses outputs that were plainly meant otherwise than they would be read: quantities, and scores turned round."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from pbtune.adapters.options import AS_REGRESSION
from pbtune.common.spelling import is_plain_number, listed, quoted
from pbtune.data.conform import annotation_texts
from pbtune.data.labels import positions_of
from pbtune.errors import InputError

_FEWEST_LABELLED = 5  # rows on either side, below which a model's labels say little of its scores
_OPPOSED_AREA, _OPPOSED_DEVIATIONS = 0.4, 4.0  # so that scores which merely know nothing are not refused
_SHUFFLED_GAIN = 0.2  # in the accuracy, or in the mean of the classes' recalls


class AgainstTargetError(InputError):
    """Refuses outputs for how they do on the rows. That tells the user a result, so `certify` counts it as a try."""

    def __init__(self, message: str, outputs: np.ndarray, targets: np.ndarray) -> None:
        super().__init__(message)
        self.outputs, self.targets = outputs, targets


def refuse_quantities(outputs: np.ndarray, labels: tuple[str, ...], *, are_labels: bool) -> None:
    """Refuse one number for each row as a classifier's output, where the target's `labels` are numbers too."""
    if outputs.ndim != 1 or len(labels) < 3 or not all(map(is_plain_number, labels)):
        return
    if are_labels:
        texts = [text for text in annotation_texts(outputs) if text]
        strays = (text for text, found in zip(texts, positions_of(texts, labels), strict=True) if found < 0)
        fractions = sum(is_plain_number(text) and not float(text).is_integer() for text in strays)
        if 4 * fractions <= len(texts):
            return
    problem = "the predictions have fractions" if are_labels else "one score for each row needs two classes"
    raise InputError(
        f"{problem}, and the target holds {len(labels):,} different numbers. If it is a quantity, {AS_REGRESSION}. "
        "Otherwise give a label for each row, or a score for each class"
    )


def refuse_scores_against_labels(scores: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]) -> None:
    """Refuse scores, with a column for each class, that are no higher where the model itself answers that class."""
    for position, name in enumerate(classes):
        own = scores[:, position] - (scores[:, 1 - position] if len(classes) == 2 else 0)
        area, _, fewest = _area(own, labels == position)
        if fewest >= _FEWEST_LABELLED and area <= 0.5:
            raise InputError(
                f"the model's scores disagree with its own labels: read in the order {listed(classes)}, the score of "
                f"{quoted(name)} is lower where it answers {quoted(name)} than elsewhere. Check --classes and "
                "--positive; export the model with probabilities; or certify its labels, with no requirement"
            )


def refuse_scores_against_target(scores: np.ndarray, targets: np.ndarray, classes: tuple[str, ...]) -> None:
    """Refuse scores of two classes that rank the rows the wrong way round, far beyond chance."""
    area, deviation, _ = _area(scores[:, 1] - scores[:, 0], targets == 1)
    if area < min(_OPPOSED_AREA, 0.5 - _OPPOSED_DEVIATIONS * deviation):
        problem = (
            f"the scores run against the target, so those of {quoted(classes[0])} seem to be taken for those of "
            f"{quoted(classes[1])}, or the reverse. From what you know of the model, name the class that one score "
            "speaks for with --positive, or list the classes in the order of its outputs with --classes"
        )
        raise AgainstTargetError(problem, scores, targets)


def refuse_shuffled_labels(decisions: np.ndarray, targets: np.ndarray, classes: tuple[str, ...]) -> None:
    """Refuse decisions that would be right far more often, beyond chance, if their classes were named otherwise."""
    count = len(classes)
    confusion = np.bincount(targets * count + decisions, minlength=count * count).reshape(count, count)
    rows = confusion.sum(1)
    # Recalls show a swap of rare classes. Plain accuracy shows a swap with a class that has too few rows for that.
    for weights in (1 / np.maximum(rows, 1) / np.count_nonzero(rows), np.full(count, 1 / rows.sum())):
        shares = confusion * weights[:, None]
        gain = shares[linear_sum_assignment(shares, maximize=True)].sum() - shares.trace()
        if gain > max(_SHUFFLED_GAIN, _OPPOSED_DEVIATIONS * np.sqrt(rows @ weights**2)):
            problem = (
                f"read as {listed(classes, 20)}, in that order, its outputs are mostly wrong, and in another order "
                "far better. Check --positive and --classes, or give a column of its predictions, spelt as the "
                "target is"
            )
            raise AgainstTargetError(problem, decisions, targets)


def _area(scores: np.ndarray, is_chosen: np.ndarray) -> tuple[float, float, int]:
    """Return how often a chosen row outscores another, how far chance moves that, and the smaller side's size."""
    is_usable = np.isfinite(scores)
    ranks, is_chosen = pd.Series(scores[is_usable]).rank().to_numpy(), is_chosen[is_usable]
    chosen, others = int(is_chosen.sum()), int((~is_chosen).sum())
    if not chosen or not others:
        return 0.5, 0.0, 0
    area = (ranks[is_chosen].mean() - (chosen + 1) / 2) / others
    return float(area), ((chosen + others + 1) / (12 * chosen * others)) ** 0.5, min(chosen, others)

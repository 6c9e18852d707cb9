"""From a given model's outputs to its decisions. Certifying, verifying and predicting all come through here."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pbtune.adapters.label_names import label_texts
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import THRESHOLDS, Predictions, Repredicted, Rule
from pbtune.certification.tasks import Task, task_of_classes
from pbtune.common.spelling import counted, listed
from pbtune.data.dataset import NO_PREDICTION
from pbtune.data.labels import positions_of
from pbtune.errors import InputError
from pbtune.store.given_certificate import OutputKind, OutputReading

_GRID_END = float(THRESHOLDS[-1])
_GRID_STEP = 0.1
_CENTER_SHARE = 0.05  # so that verifying forgives a few float32 steps of a distant center, and no more
_RANGE_SLACK = 1e-5  # a forest's float32 sum can end just outside 0 and 1
_SUM_SLACK = 1e-2  # half precision, or probabilities that were rounded


class ProbabilityRule(Rule):
    """A rule whose scores are the probabilities as the model gave them, so that a user can apply it exactly."""

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return (logits.max(1) if self.positive is None else logits[:, self.positive]).astype(np.float64)


def on_scale(claims: ClaimSet, kind: OutputKind) -> ClaimSet:
    """Return the claims, with a grid of thresholds on the scale of the scores."""
    if kind != "probability":
        return claims
    return replace(claims, rule=claims.rule and ProbabilityRule(claims.rule.positive), thresholds=expit(THRESHOLDS))


def scale_of(scores: np.ndarray, declared: str | None, *, needs_grid: bool) -> OutputKind:
    """Tell whether scores are probabilities or logits. Those on any other scale are refused."""
    rows = scores[np.isfinite(scores.reshape(len(scores), -1)).all(1)]
    if not len(rows):
        raise InputError("no row has a score that is a finite number")
    low, high = float(rows.min()), float(rows.max())
    span = f"the scores run from {low:g} to {high:g}"
    sum_to_one = rows.ndim == 1 or bool((np.abs(rows.sum(1) - 1) <= _SUM_SLACK).all())
    if declared != "logit" and low >= -_RANGE_SLACK and high <= 1 + _RANGE_SLACK and (sum_to_one or declared):
        return "probability"
    if declared == "probability":
        raise InputError(f"{span}, so they are no probabilities; correct them, or pass --scale logit")
    if rows.ndim == 2 and not needs_grid:  # the largest score decides, on any scale
        return "logit"
    rule = Rule(1 if rows.shape[1:] == (2,) else None)
    odds = rows if rows.ndim == 1 else rule.scores(rows)
    remedy = "rescale them by a formula that owes nothing to these rows, such as score / 100"
    if needs_grid and (odds.min() > _GRID_END or odds.max() <= -_GRID_END):
        raise InputError(f"{span}, and no threshold from {-_GRID_END:g} to {_GRID_END:g} parts them; {remedy}")
    is_too_fine = needs_grid and 0 < np.ptp(odds) < 2 * _GRID_STEP
    if not declared and ((rows.ndim == 1 and low >= 0) or np.median(np.abs(odds)) > _GRID_END or is_too_fine):
        raise InputError(
            f"{span}, which looks like neither probabilities (0 to 1, parted at 0.5) nor logits (mostly "
            f"{-_GRID_END:g} to {_GRID_END:g}, parted at 0); {remedy}, or pass --scale logit if they are logits"
        )
    return "logit"


def with_own_labels(scores: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    """Append to each row's scores the position of the model's own label, which need not follow those."""
    return np.column_stack([scores, positions_of(label_texts(labels, classes), classes)])


@dataclass(frozen=True)
class Decider:
    """Reads outputs as a certificate says that they are read."""

    reading: OutputReading
    classes: tuple[str, ...] | None

    @property
    def task(self) -> Task:
        return task_of_classes(self.classes)

    def predictions(self, outputs: np.ndarray, rule: Rule | None) -> Repredicted:
        """Turn outputs into predictions, with the extremes to which rounding could move them.

        `rule` is the requirement's. Without one, any threshold that came with the model is applied here.
        """
        if self.classes is None:
            if outputs.ndim != 1 or outputs.dtype.kind not in "biuf":
                raise InputError("a regression must predict one number for each row")
            numbers = outputs.astype(np.float64)
            center = float(np.median(finite)) if len(finite := numbers[np.isfinite(numbers)]) else 0.0
            return self.task.repredicted(numbers, None, center, _CENTER_SHARE * abs(center))
        if self.reading.kind == "labels":
            found = Predictions(positions_of(label_texts(outputs, self.reading.stated_classes), self.classes))
            return Repredicted(found, found, found)
        scores, fixed = self.by_class(outputs), self.reading.fixed_threshold
        again = self.task.repredicted(scores, rule).changed(self._on_its_scale)
        if self.reading.own_labels:
            labels, likeliest = outputs[:, -1].astype(np.int64), again.found.values
            stays = (labels == likeliest) | (likeliest == NO_PREDICTION)
            return again.changed(lambda each: replace(each, values=np.where(stays, each.values, labels)))
        if fixed is None or (rule is not None and self.reading.scored_class is None):
            return again
        kind = ProbabilityRule if self.reading.kind == "probability" else Rule
        own = kind(None if fixed.positive is None else self.classes.index(fixed.positive))
        decided = self.task.repredicted(scores, own).answers(own, fixed.value)
        pairs = zip(again, decided, strict=True)
        return Repredicted(*(replace(each, values=answers.decisions) for each, answers in pairs))

    def _on_its_scale(self, predictions: Predictions) -> Predictions:
        assert predictions.by_class is not None
        by_class = replace(predictions.by_class, are_probabilities=self.reading.kind == "probability")
        return replace(predictions, by_class=by_class)

    def by_class(self, outputs: np.ndarray) -> np.ndarray:
        """Return the scores with a column for each class. A row with one that is not finite has NaN in all."""
        classes, scores = self.classes or (), outputs.astype(np.float64)
        if self.reading.own_labels:
            scores = scores[:, :-1] if self.reading.scored_class is None else scores[:, 0]
        if self.reading.scored_class is not None and scores.ndim == 1:
            other = 1 - scores if self.reading.kind == "probability" else np.zeros(len(scores))
            scores = np.column_stack([scores if name == self.reading.scored_class else other for name in classes])
        if scores.shape[1:] != (len(classes),):
            found = counted(scores[0].size, "score")
            raise InputError(f"the model gives each row {found}, but the classes are {listed(classes, 20)}")
        return np.where(np.isfinite(scores).all(1, keepdims=True), scores, np.nan)

    def unusable(self, predictions: Predictions) -> np.ndarray:
        """Mark the rows that have no prediction, or one that is no class."""
        return ~self.task.is_usable(predictions.values)

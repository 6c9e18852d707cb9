"""The two tasks, classification and regression, stand behind one interface.

A task owns all that differs between the two: how outputs become predictions and answers, which loss is certified,
and what that loss is called. Other code asks its task, and never which task it has.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pbtune.certification.decisions import Answers, ClassScores, Predictions, Repredicted, Rule
from pbtune.certification.metrics import BY_CLASS, Metric, Sample, is_wrong
from pbtune.common.spelling import canonical, listed, tidy
from pbtune.data.dataset import NO_PREDICTION
from pbtune.errors import SettingError
from pbtune.theory.losses import Loss

if TYPE_CHECKING:
    from torch import Tensor

_ROUNDING = 1e-5  # how far another device's output may lie, as a share of the row's largest
_TRIED_CLASSES = 100
_RARE = 0.2  # of the share that a class would have if all were equally common


@dataclass(frozen=True)
class ClassRecall:
    """One class's measured recall shows what a low error can hide. It is no certificate."""

    label: str
    rows: int
    recall: float | None  # None without a row


class Task(ABC):
    """A task says what is predicted, and how a prediction is judged."""

    loss: Loss
    classes: tuple[str, ...]  # empty for a regression, and until the rows have been read

    name: ClassVar[str]  # as `task` spells it in a study file
    target_type: ClassVar[type]
    risk_name: ClassVar[str]  # what the certified risk is called where it stands alone
    bound_name: ClassVar[str]  # the key of its bound in MLflow
    answer_type: ClassVar[str]  # the type of an answer in an MLflow signature
    constant_guess: ClassVar[str]  # what the baseline always does
    error_limits: ClassVar[tuple[float, float]]  # a requirement on the error must lie between these
    other_metrics: ClassVar[str]  # what to tell a user who claims a metric of the other task

    @property
    @abstractmethod
    def clip(self) -> float | None:
        """Return the level at which the loss is clipped, or None if it needs no clipping."""

    @property
    @abstractmethod
    def error_words(self) -> str:
        """Return the name of the certified risk inside a sentence."""

    @abstractmethod
    def readings(self, outputs: "Tensor", center: float, scale: float) -> "Tensor":
        """Turn a module's outputs into logits, or into values in the target's units."""

    @abstractmethod
    def predictions(self, readings: np.ndarray, rule: Rule | None = None) -> Predictions:
        """Return what the readings predict, with the scores that `rule` needs."""

    @abstractmethod
    def repredicted(
        self, readings: np.ndarray, rule: Rule | None, center: float = 0.0, scale: float = 0.0
    ) -> Repredicted:
        """Return the predictions, and the extremes to which another device's rounding could move them."""

    @abstractmethod
    def answers(self, decisions: np.ndarray) -> np.ndarray:
        """Return decisions as users get them: labels as text with None for no answer, or numbers."""

    @abstractmethod
    def is_usable(self, decisions: np.ndarray) -> np.ndarray:
        """Tell for each row whether its decision came from a finite output."""

    @abstractmethod
    def error(self) -> Metric:
        """Return the metric that every certificate bounds."""

    @abstractmethod
    def best_constant(self, targets: np.ndarray) -> float:
        """Return the decision to make for a row of which nothing is known."""

    @abstractmethod
    def example_decisions(self, targets: np.ndarray) -> np.ndarray:
        """Return decisions on which to try out a user's metric."""

    @abstractmethod
    def is_by_class(self, by: str | None) -> bool:
        """Tell whether a claim's `by` means the true class, and not a column."""

    @abstractmethod
    def positive_class(self, declared: object) -> str:
        """Return the label that the user named as `data.positive`, or raise SettingError."""

    @abstractmethod
    def recall_by_class(self, decisions: np.ndarray, targets: np.ndarray) -> tuple[ClassRecall, ...] | None:
        """Measure each class's recall. Return None for a regression."""

    @abstractmethod
    def confusion(self, decisions: np.ndarray, targets: np.ndarray) -> list[tuple[int, int, int]]:
        """Count the rows of each pair of a true class and a decision that occurs."""

    def baseline_risk(self, sample: Sample) -> float:
        """Measure the risk of the best constant guess, which a certificate should beat."""
        guesses = np.full(len(sample), self.best_constant(sample.targets))
        return self.error().measure(Answers(guesses), sample).risk * self.loss.clip


@dataclass(frozen=True)
class Classification(Task):
    """A network gives a logit for each class, and is judged by its error."""

    classes: tuple[str, ...] = ()

    loss = Loss()
    name = "classification"
    target_type = np.int64
    risk_name = "error"
    bound_name = "bound"
    answer_type = "string"
    constant_guess = "guessing the commonest class"
    error_limits = (0.0, 1.0)
    other_metrics = "it is for regression; a classifier's misses are its `error`, or 1 minus its `recall`"

    @property
    def clip(self) -> None:
        return None

    @property
    def error_words(self) -> str:
        return "error"

    def readings(self, outputs: "Tensor", center: float, scale: float) -> "Tensor":
        return outputs

    def predictions(self, readings: np.ndarray, rule: Rule | None = None) -> Predictions:
        likeliest = np.where(np.isfinite(readings).all(1), readings.argmax(1), NO_PREDICTION)
        return Predictions(likeliest, None if rule is None else rule.scores(readings), ClassScores(readings))

    def repredicted(
        self, readings: np.ndarray, rule: Rule | None, center: float = 0.0, scale: float = 0.0
    ) -> Repredicted:
        found = self.predictions(readings, rule)
        nudge = _ROUNDING * _sizes(readings - center).max(1)
        best_two = np.argsort(readings, axis=1)[:, -2:]
        with np.errstate(invalid="ignore"):
            lead = np.diff(np.take_along_axis(readings, best_two, 1))[:, 0]
        # An exact tie is decided alike everywhere.
        is_close = (found.values >= 0) & (lead > 0) & (lead <= nudge)
        others = np.where(is_close, best_two[:, 0], found.values)

        def moved(values: np.ndarray, by: np.ndarray) -> Predictions:
            scores = None if found.scores is None else found.scores + by
            return Predictions(values, scores, ClassScores(readings, nudge=2 * by))

        return Repredicted(found, moved(others, -nudge), moved(found.values, nudge))

    def answers(self, decisions: np.ndarray) -> np.ndarray:
        return np.array([*self.classes, None, None], dtype=object)[decisions]

    def is_usable(self, decisions: np.ndarray) -> np.ndarray:
        return decisions != NO_PREDICTION

    def error(self) -> Metric:
        """Return the error, in which an abstention counts as wrong."""
        return Metric(is_wrong)

    def best_constant(self, targets: np.ndarray) -> float:
        return int(np.bincount(targets).argmax())

    def example_decisions(self, targets: np.ndarray) -> np.ndarray:
        return np.arange(min(len(self.classes), _TRIED_CLASSES))

    def is_by_class(self, by: str | None) -> bool:
        return by == BY_CLASS

    def positive_class(self, declared: object) -> str:
        text = tidy(str(declared))
        if text in self.classes:
            return text
        matches = [name for name in self.classes if canonical(name) == canonical(text)]
        if len(matches) != 1:
            problem = f"there is no such label; the labels are {listed(self.classes, 20)}"
            raise SettingError("data.positive", declared, problem)
        return matches[0]

    def recall_by_class(self, decisions: np.ndarray, targets: np.ndarray) -> tuple[ClassRecall, ...]:
        rows = np.bincount(targets, minlength=len(self.classes)).tolist()
        found = np.bincount(targets[decisions == targets], minlength=len(self.classes)).tolist()
        entries = zip(self.classes, rows, found, strict=True)
        return tuple(ClassRecall(label, count, hits / count if count else None) for label, count, hits in entries)

    def confusion(self, decisions: np.ndarray, targets: np.ndarray) -> list[tuple[int, int, int]]:
        pairs = np.stack([targets, decisions], axis=1)
        return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()


@dataclass(frozen=True)
class Regression(Task):
    """A network gives one number, and is judged by a clipped loss. The clip is infinite until it is known."""

    loss: Loss = Loss("squared", math.inf)

    classes = ()
    name = "regression"
    target_type = np.float64
    risk_name = "clipped loss"
    bound_name = "clipped_bound"
    answer_type = "double"
    constant_guess = "predicting the median"
    error_limits = (0.0, math.inf)
    other_metrics = (
        "it is for classifiers; a regression has `error` (its clipped loss), `miss`, `coverage` and metrics of your own"
    )

    @property
    def clip(self) -> float:
        return self.loss.clip

    @property
    def error_words(self) -> str:
        return f"mean {self.loss.name} loss, clipped at {self.loss.clip:.15g},"

    def readings(self, outputs: "Tensor", center: float, scale: float) -> "Tensor":
        return outputs.reshape(-1).double() * scale + center

    def predictions(self, readings: np.ndarray, rule: Rule | None = None) -> Predictions:
        return Predictions(readings)

    def repredicted(
        self, readings: np.ndarray, rule: Rule | None, center: float = 0.0, scale: float = 0.0
    ) -> Repredicted:
        """Return the predictions, and the extremes to which another device's rounding could move them.

        A reading is `center` plus `scale` times what the network gave, and only that was rounded to float32.

        The nudge leaves the center out, because a share of a distant center would excuse any risk.
        """
        sizes = _sizes(readings - center)
        spread = np.median(np.abs(sizes - np.median(sizes)))
        nudge = _ROUNDING * np.maximum(sizes, max(scale, spread))
        return Repredicted(Predictions(readings), Predictions(readings - nudge), Predictions(readings + nudge))

    def answers(self, decisions: np.ndarray) -> np.ndarray:
        return decisions.astype(np.float64)

    def is_usable(self, decisions: np.ndarray) -> np.ndarray:
        return np.isfinite(decisions)

    def error(self) -> Metric:
        loss = self.loss

        def clipped(answers: Answers, sample: Sample) -> np.ndarray:
            return np.minimum(loss.per_row(answers.decisions, sample.targets), loss.clip) / loss.clip

        return Metric(clipped, zero_one=False, range=(0.0, loss.clip))

    def best_constant(self, targets: np.ndarray) -> float:
        return float(np.median(targets))

    def example_decisions(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def is_by_class(self, by: str | None) -> bool:
        return False

    def positive_class(self, declared: object) -> str:
        raise SettingError("data.positive", declared, "a regression has no classes; remove it")

    def recall_by_class(self, decisions: np.ndarray, targets: np.ndarray) -> None:
        return None

    def confusion(self, decisions: np.ndarray, targets: np.ndarray) -> list[tuple[int, int, int]]:
        return []


TASKS: dict[str, Task] = {task.name: task for task in (Classification(), Regression())}


def task_of_loss(loss: Loss, classes: tuple[str, ...] | None = None) -> Task:
    """Return the task that is certified for this loss, with its classes if they are known."""
    return Classification(classes or ()) if loss.zero_one else Regression(loss)


def task_of_classes(classes: tuple[str, ...] | None) -> Task:
    """Return the task of rows with these classes, for work that needs no loss, such as predicting."""
    return Regression() if classes is None else Classification(classes)


def rarest_class(counts: np.ndarray) -> int | None:
    """Return the rarest class, if it is so rare that the error says little about it."""
    return int(counts.argmin()) if counts.min() < _RARE * counts.mean() else None


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(values, nan=0, posinf=0, neginf=0))

"""This module says how delta is shared out, so that every statement of a study holds at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pbtune.theory.arguments import require


@dataclass(frozen=True, kw_only=True)
class Rules:
    """One accounting. A study keeps the one that it began with, so a released record never changes.

    Attributes:
        parts_if_trained: The parts of delta for the priors' means and for all draws, where priors are trained.
        parts_if_untrained: The same, where none is.
        round_weight: The weight of round j = 1, 2, .. among the draws. The weights sum to 1.
        weighs_priors: Whether a prior pays by its setting and its epoch. Otherwise each pays for all K.
        zero_one_draw_method: The default bound on a draw's 0-1 loss.
        bounded_draw_method: The default bound on a draw's other losses.
        bounded_holdout_method: The bound on the hold-out network's other losses.
        kept_epoch: The default of `posterior.keep`.
        pools_classes: Whether the balanced error has one bound over all classes, and not the mean of one for each.
    """

    parts_if_trained: tuple[float, float]
    parts_if_untrained: tuple[float, float]
    round_weight: Callable[[int], float]
    weighs_priors: bool
    zero_one_draw_method: str
    bounded_draw_method: str
    bounded_holdout_method: str
    kept_epoch: str
    pools_classes: bool = False

    def draw_method(self, *, zero_one: bool) -> str:
        return self.zero_one_draw_method if zero_one else self.bounded_draw_method


def _half_to_the_first_round(j: int) -> float:
    """Return 1/(j (j+1)), which sums to 1 over j = 1, 2, .."""
    return 1 / (j * (j + 1))


def _most_to_the_first_round(j: int) -> float:
    """Give 0.8 to the first round, and share 0.2 among the later ones by weights that sum to 1."""
    return 0.8 if j == 1 else 0.2 / (j * (j - 1))


# Accounting 2 gives most to the network that usually wins: the hold-out network where priors are trained, and the
# draw where none is.
ACCOUNTINGS = {
    1: Rules(
        parts_if_trained=(0.5, 0.5),
        parts_if_untrained=(0.5, 0.5),
        round_weight=_half_to_the_first_round,
        weighs_priors=False,
        zero_one_draw_method="binomial",
        bounded_draw_method="rivasplata",
        bounded_holdout_method="holdout-kl",
        kept_epoch="last",
    ),
    2: Rules(
        parts_if_trained=(0.8, 0.2),
        parts_if_untrained=(0.05, 0.95),
        round_weight=_most_to_the_first_round,
        weighs_priors=True,
        zero_one_draw_method="hammer",
        bounded_draw_method="betting",
        bounded_holdout_method="betting",
        kept_epoch="best",
    ),
}
ACCOUNTINGS[3] = replace(ACCOUNTINGS[2], pools_classes=True)
NEWEST_ACCOUNTING = max(ACCOUNTINGS)
NEWEST_RULES = ACCOUNTINGS[NEWEST_ACCOUNTING]


# All certificates on one data set hold together, since these weights and those of all openings sum to 1.
FIRST_STUDY = 0.15


def opening_weight(j: int) -> float:
    """Return the part of delta for opening j = 1, 2, ..: 0.75 for the first, and 0.1 for all later ones together."""
    require("the opening", j, j >= 1, "at least 1")
    return 0.75 if j == 1 else 0.1 / (j * (j - 1))


def try_weight(j: int) -> float:
    """Return the part of delta for try j = 1, 2, .. of a given model on some rows. The weights sum to 1."""
    require("the try", j, j >= 1, "at least 1")
    return 0.9 if j == 1 else 0.1 / (j * (j - 1))


def part_of(extra_bits: float, seeds: int) -> float:
    """Return a study's part of its share, as one of 2^extra_bits studies or of so many seeds, whichever are more."""
    return 1 / max(2.0**extra_bits, seeds)


@dataclass(frozen=True, kw_only=True)
class Shares:
    """A study's part of `weight` times delta is divided between the priors' means and the draws of all rounds."""

    delta: float
    weight: float = 1.0
    extra_bits: float = 0
    seeds: int = 1
    draws: int = 1
    rules: Rules = NEWEST_RULES
    trains_priors: bool = True

    def __post_init__(self) -> None:
        # Negative bits, or less than one draw, would hand out more than delta.
        require("delta", self.delta, 0 < self.delta <= 1, "above 0 and at most 1")
        require("extra_bits", self.extra_bits, 0 <= self.extra_bits < 1024, "between 0 and 1023")
        require("the weight", self.weight, 0 < self.weight <= 1, "above 0 and at most 1")
        require("draws", self.draws, self.draws >= 1, "at least 1")

    @property
    def holdout_share(self) -> float:
        return self._parts[0]

    def draw_share(self, round_number: int) -> float:
        """Return the share of one draw in this round."""
        require("the round", round_number, round_number >= 1, "at least 1")
        return self._parts[1] * self.rules.round_weight(round_number) / self.draws

    @property
    def _parts(self) -> tuple[float, float]:
        holdout, draws = self.rules.parts_if_trained if self.trains_priors else self.rules.parts_if_untrained
        whole = self.delta * self.weight * part_of(self.extra_bits, self.seeds)
        return whole * holdout, whole * draws


def epoch_candidates(epoch: int, eligible: range) -> int:
    """Return 1 over an epoch's weight among its setting's: half goes to the last, and half to the others together."""
    require("the epoch", epoch, epoch in eligible, "one that the study pays for")
    if len(eligible) == 1:
        return 1
    return 2 if epoch == eligible[-1] else 2 * (len(eligible) - 1)

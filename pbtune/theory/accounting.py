"""How delta is shared out, so that every statement of a study holds at once."""

from dataclasses import dataclass

from pbtune.theory.arguments import require


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """Half of delta / 2^extra_bits goes to the priors' means, and half to the draws of all rounds."""

    priors: int
    delta: float
    extra_bits: float = 0
    draws: int = 1

    def __post_init__(self) -> None:
        # Negative bits, or less than one draw, would hand out more than delta.
        require("priors", self.priors, self.priors >= 1, "at least 1")
        require("delta", self.delta, 0 < self.delta <= 1, "above 0 and at most 1")
        require("extra_bits", self.extra_bits, 0 <= self.extra_bits < 1024, "between 0 and 1023")
        require("draws", self.draws, self.draws >= 1, "at least 1")

    @property
    def holdout_share(self) -> float:
        return self.delta / 2.0**self.extra_bits / 2

    def draw_share(self, round_number: int) -> float:
        """The share of one draw. Over rounds j = 1, 2, .., the weights 1/(j (j+1)) sum to 1."""
        require("the round", round_number, round_number >= 1, "at least 1")
        return self.holdout_share / (round_number * (round_number + 1) * self.draws)

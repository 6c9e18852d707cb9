"""How delta is shared out, so that every statement of a study holds at once."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """Half of delta / 2^extra_bits goes to the priors' means, and half to the draws of all rounds."""

    priors: int
    delta: float
    extra_bits: int = 0
    draws: int = 1

    @property
    def holdout_share(self) -> float:
        return self.delta / 2.0**self.extra_bits / 2

    def draw_share(self, round_number: int) -> float:
        """The share of one draw. Over rounds j = 1, 2, .., the weights 1/(j (j+1)) sum to 1."""
        return self.holdout_share / (round_number * (round_number + 1) * self.draws)

"""How delta is shared out, so that every statement of a study holds at once."""

from dataclasses import dataclass

from pbtune.theory.arguments import require


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """Divides delta / 2^extra_bits between the priors' means and the draws of all rounds.

    Accounting 1 gives each half. Accounting 2 gives most to the network that usually wins: the hold-out network
    where priors are trained, and the draw where none is.
    """

    delta: float
    extra_bits: float = 0
    draws: int = 1
    accounting: int = 1
    trains_priors: bool = True

    def __post_init__(self) -> None:
        # Negative bits, or less than one draw, would hand out more than delta.
        require("delta", self.delta, 0 < self.delta <= 1, "above 0 and at most 1")
        require("extra_bits", self.extra_bits, 0 <= self.extra_bits < 1024, "between 0 and 1023")
        require("draws", self.draws, self.draws >= 1, "at least 1")
        require("accounting", self.accounting, self.accounting in (1, 2), "1 or 2")

    @property
    def holdout_share(self) -> float:
        return self._parts[0]

    def draw_share(self, round_number: int) -> float:
        """The share of one draw. The rounds' weights sum to 1, since 1/(j (j+1)) does over j = 1, 2, .."""
        j, all_draws = round_number, self._parts[1]
        require("the round", j, j >= 1, "at least 1")
        if self.accounting == 1:
            return all_draws / (j * (j + 1) * self.draws)
        return all_draws * (0.8 if j == 1 else 0.2 / (j * (j - 1))) / self.draws

    @property
    def _parts(self) -> tuple[float, float]:
        holdout, draws = (0.5, 0.5) if self.accounting == 1 else (0.8, 0.2) if self.trains_priors else (0.05, 0.95)
        whole = self.delta / 2.0**self.extra_bits
        return whole * holdout, whole * draws


def epoch_candidates(epoch: int, eligible: range) -> int:
    """1 over an epoch's weight among its setting's: half goes to the last, and half to the others together."""
    require("the epoch", epoch, epoch in eligible, "one that the study pays for")
    return 1 if len(eligible) == 1 else 2 if epoch == eligible[-1] else 2 * (len(eligible) - 1)

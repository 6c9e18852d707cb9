"""`standing`: what the workspace's ledger granted a study when it began. pbtune writes it, and no user does."""

from dataclasses import dataclass

from pbtune.common.fields import setting
from pbtune.data.seal import Seal
from pbtune.theory.accounting import FIRST_STUDY, opening_weight


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A study's place among those on its data. The defaults are those of formats 1 and 2, which had no ledger."""

    certified: bool = setting(True, "Whether the study ends with a certificate, or else with an estimate.")
    seeds: int = setting(1, "How many studies were fixed together, and divide one share of delta.", ge=1)
    opening: int = setting(0, "Which opening of the seal the study is, or 0.", ge=0)
    inherits: bool = setting(False, "Whether an opening's prior is the winner's drawn network, as it is.")
    rows: int | None = setting(None, "How many training rows the source had.", ge=1)
    salt: str | None = setting(None, "The salt of the seal. Without one, no row is sealed.")
    opened: str | None = setting(None, "Which of the seal's rows earlier openings have read.")

    def seal(self, share: float) -> Seal | None:
        if self.salt is None:
            return None
        return Seal(salt=self.salt, share=share, opened=self.opened, is_opening=bool(self.opening))

    def weight(self, share: float) -> float:
        """Return the part of delta that the study's kind has. A later study scores as the first, so they compare."""
        if self.opening:
            return opening_weight(self.opening)
        return FIRST_STUDY if share else 1.0

"""The terms on which a study's networks are certified."""

from dataclasses import dataclass

from pbtune.certification.claim_set import ClaimSet
from pbtune.theory.accounting import Shares


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What is claimed and how it is paid for. All of it is fixed before a bound row is read."""

    claims: ClaimSet
    shares: Shares
    draw_method: str  # for the draw's error, and for each claim with the same kind of loss

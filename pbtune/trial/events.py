"""What a trial reports to the driver. Plain data, which crosses processes."""

from dataclasses import dataclass

from pbtune.certification.holdout import PriorMean
from pbtune.store.records import Epoch, Outcome


@dataclass(frozen=True)
class Notice:
    """Something to tell the user, which changes no result."""

    text: str


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str = ""


# A PriorMean offers a hold-out network, an Epoch is a point of a curve, and an Outcome or a Failure ends the trial.
Event = PriorMean | Epoch | Notice | Outcome | Failure

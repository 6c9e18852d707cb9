"""The events that a trial reports to the driver. They are plain data, which crosses processes."""

from dataclasses import dataclass

from pbtune.certification.undrawn import PriorMean
from pbtune.store.records import Epoch, Outcome, Phase


@dataclass(frozen=True)
class Notice:
    """Something to tell the user, which changes no result."""

    text: str


@dataclass(frozen=True)
class Output:
    """What the trial has printed since it last said so."""

    text: str


@dataclass(frozen=True)
class ReadingBoundRows:
    """An event that comes before the user's code first meets a bound row, and is stored before it does."""


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str = ""


# A PriorMean offers a hold-out network, an Epoch is a point of a curve, and an Outcome or a Failure ends the trial.
Event = PriorMean | Epoch | Notice | Output | ReadingBoundRows | Outcome | Failure


def ends_prior(event: object) -> bool:
    """Tell whether an event says that all of the trial's prior is stored, for which other trials may be waiting."""
    return isinstance(event, Epoch) and event.phase is Phase.PRIOR and event.epoch == event.epochs

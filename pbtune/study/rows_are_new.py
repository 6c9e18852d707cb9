"""Doubts that rows are new to a model's study. Each stops `certify`, unless the user states that they are."""

from collections.abc import Sequence
from dataclasses import dataclass

from pbtune.adapters.given_model import UNNAMED_STUDY
from pbtune.common.caveats import Assumption, AssumptionId
from pbtune.common.spelling import quoted
from pbtune.errors import InputError


@dataclass(frozen=True)
class Doubt:
    reason: str  # it goes into the certificate, so it names no path and no value of a row
    remedy: str


def doubts_on_origin(origin: str | None, compared: str | None) -> list[Doubt]:
    """Return a doubt if the model comes from a study whose rows were not compared.

    `origin` names the study that the model says it is from, and `compared` the one whose rows were compared.
    """
    if origin is None or origin == compared or (origin == UNNAMED_STUDY and compared):
        return []
    if origin == UNNAMED_STUDY:
        reason = "the model is one of pbtune's, and no study's rows were compared"
    else:
        reason = f"the model comes from the study {quoted(origin)}, whose rows were not compared"
    return [Doubt(reason, "To have them compared, name the model's study with --study")]


def settled(doubts: Sequence[Doubt], *, rows_are_new: bool) -> list[Assumption]:
    """Return the user's statement as an assumption, if one is needed. Raise InputError if she has not made it."""
    if not doubts:
        return []
    reasons = "; and ".join(each.reason for each in doubts)
    if not rows_are_new:
        remedies = ". ".join(dict.fromkeys(each.remedy for each in doubts))
        raise InputError(
            f"the model may have seen these rows, which would make its certificate false: {reasons}.\n{remedies}.\n"
            "Or, if you know that none of these rows and none of their groups went into the model, state that with "
            "--rows-are-new (in Python, rows_are_new=True). The certificate then says that it rests on your word"
        )
    text = (
        "As the user states, none of these rows and none of their groups went into the model's study. pbtune could "
        f"not rule that out: {reasons}."
    )
    return [Assumption(AssumptionId.ROWS_ARE_NEW, text)]

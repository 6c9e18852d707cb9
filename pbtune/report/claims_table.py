"""A network's claims as rows of text, for the terminal and for the page."""

from typing import NamedTuple

from pbtune.bundle.wording import bound_text, remark, subject
from pbtune.certification.class_recall import ClassRecall
from pbtune.data.spelling import counted, quoted
from pbtune.store.certificates import BaseCertificate, NetworkResult

_LISTED_CLASSES = 10


class ClaimRow(NamedTuple):
    claim: str
    certified: str
    measured: str
    on: str
    remark: str


def claim_rows(certificate: BaseCertificate, network: NetworkResult) -> list[ClaimRow]:
    """One row for each statement. There are none where only the error is bounded, which is shown anyway."""
    if len(network.claims) == 1 and network.claims[0].required is None:
        return []
    return [
        ClaimRow(
            subject(certificate, each).removesuffix(","),
            bound_text(each),
            "-" if each.estimate is None else f"{each.estimate:.5g}" if each.estimate > 1 else f"{each.estimate:.4f}",
            counted(each.rows, each.unit),
            remark(each),
        )
        for each in network.claims
    ]


def measured_recall_text(network: NetworkResult) -> str | None:
    """Each class's recall, or the lowest ones, where no claim but the error is made."""
    if len(network.claims) > 1 or not network.measured_recall:
        return None
    listed = [each for each in network.measured_recall if each.recall is not None]
    which = "by class"
    if len(listed) > _LISTED_CLASSES:
        listed = sorted(listed, key=lambda each: each.recall or 0)[:_LISTED_CLASSES]
        which = f"of the {_LISTED_CLASSES} classes where it is lowest"
    return f"Recall {which}, measured on the bound rows and uncertified: {', '.join(map(_recall, listed))}."


def _recall(entry: ClassRecall) -> str:
    return f"{quoted(entry.label)} {entry.recall:.3f}"

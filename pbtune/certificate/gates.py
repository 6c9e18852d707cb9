"""What `verify` may demand of a certificate beyond its being right: measured risks, and bounds that are good enough."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from pbtune.certificate.verify import Verification
from pbtune.certificate.wording import bound_text, subject
from pbtune.certification.metric_table import entry_of
from pbtune.certification.metrics import BY_CLASS, Side
from pbtune.certification.statements import Statement
from pbtune.common.spelling import listed, quoted
from pbtune.errors import InputError
from pbtune.store.certificates import BaseCertificate

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_REQUIREMENT = re.compile(rf"\s*(?P<metric>[^<>=\s][^<>=]*?)\s*(?P<sign><=|>=)\s*(?P<limit>{_NUMBER})\s*")
_SIDES: dict[str, Side] = {"<=": "upper", ">=": "lower"}
_KEEPS = {"upper": operator.le, "lower": operator.ge}


@dataclass(frozen=True)
class Requirement:
    """A limit that every certified bound on a metric must keep, as in `error<=0.15`."""

    text: str
    metric: str
    side: Side
    limit: float


def parse_requirements(texts: str | Sequence[str]) -> list[Requirement]:
    """Read one requirement or several. Raise InputError at one that is not a metric, a sign and a number."""
    requirements = []
    for text in [texts] if isinstance(texts, str) else texts:
        if not (found := _REQUIREMENT.fullmatch(str(text))):
            raise InputError(
                f"--require {quoted(str(text))} cannot be read; write a metric, <= or >=, and a number, in quotes: "
                "'error<=0.15' or 'recall>=0.8'"
            )
        requirements.append(Requirement(text.strip(), found["metric"], _SIDES[found["sign"]], float(found["limit"])))
    return requirements


def gate_failures(result: Verification, requirements: Sequence[Requirement], *, strict: bool) -> list[str]:
    """Say why a certificate that verifies does not pass. The list is empty if it does."""
    failures = []
    if strict and not result.risks_measured:
        failures.append(f"the risks could not be measured again, because {result.why_not_measured}")
    for requirement in requirements:
        if reason := _why_not_certified(requirement, result.record):
            failures.append(f"{requirement.text} is not certified: {reason}")
    return failures


def _why_not_certified(requirement: Requirement, certificate: BaseCertificate) -> str | None:
    """Say why the requirement is not certified, or return None if it is.

    It looks at the network that is served by default, and compares its bounds unrounded.
    """
    claims = certificate.networks[certificate.best].claims
    # A certificate names a user's metric without its folders.
    statements = [each for each in claims if PurePath(each.metric).name == PurePath(requirement.metric).name]
    if not statements:
        metrics = list(dict.fromkeys(each.metric for each in claims))
        return f"the certificate makes no claim about {quoted(requirement.metric)}, only about {listed(metrics, 20)}"
    for statement in statements:
        certified = f"the {subject(certificate, statement)} is certified to be {bound_text(statement)}"
        if statement.side != requirement.side:
            return f"{certified}, and has no bound on its other side"
        if not _KEEPS[statement.side](statement.bound, requirement.limit):
            return certified
    if not any(map(_speaks_for_all_rows, statements)):
        return (
            "it is claimed only for subgroups, and all rows may do worse than any of those; claim it without `by` too"
        )
    return None


def _speaks_for_all_rows(statement: Statement) -> bool:
    """Tell whether the metric on all rows is no worse than the worst of this statement and its other subgroups'.

    That holds for a mean over rows. Otherwise the subgroups can all be good, and the whole bad: Simpson's paradox.
    """
    entry, columns = entry_of(statement.metric), list(statement.where or ())
    if not columns or (columns == [BY_CLASS] and entry.of_a_class):
        return True
    return not (entry.is_of_pairs or entry.over_classes or statement.parts or statement.unit == "group")

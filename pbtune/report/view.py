"""What a report shows of one study."""

from dataclasses import dataclass

from pbtune.caveats import Caveat
from pbtune.store.certificates import Certificate
from pbtune.store.records import Manifest, StudyState, TrialRecord


@dataclass(frozen=True, kw_only=True)
class StudyView:
    name: str
    state: StudyState
    budget: int
    manifest: Manifest
    trials: list[TrialRecord]
    certificate: Certificate | None
    warnings: list[Caveat]
    importances: dict[str, float]

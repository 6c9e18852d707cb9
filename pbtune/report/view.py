"""All that a report shows of one study."""

from dataclasses import dataclass
from typing import Any

from pbtune.store.records import TrialRecord


@dataclass(frozen=True, kw_only=True)
class StudyView:
    name: str
    state: str
    budget: int
    manifest: dict[str, Any]
    trials: list[TrialRecord]
    certificate: dict[str, Any] | None
    importances: dict[str, float]

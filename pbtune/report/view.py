"""What is shown of one study: in a report, and by `status`."""

from dataclasses import dataclass

from pbtune.store.certificates import Certificate
from pbtune.store.records import Manifest, Params, Record, StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore


@dataclass(frozen=True, kw_only=True)
class StudyView:
    name: str
    state: StudyState
    budget: int
    manifest: Manifest
    trials: list[TrialRecord]
    certificate: Certificate | None
    importances: dict[str, float]


class TrialStatus(Record):
    number: int
    state: TrialState
    params: Params
    score: float | None
    reason: str | None


class StudyStatus(Record):
    name: str
    state: StudyState
    budget: int
    certified_bound: float | None
    requirement_met: bool | None
    trials: list[TrialStatus]

    @classmethod
    def of(cls, store: StudyStore) -> "StudyStatus":
        state, certificate = store.state(), store.certificate()
        trials = [
            TrialStatus(
                number=record.number,
                state=record.state_in(state),
                params=record.params,
                score=record.score,
                reason=record.reason,
            )
            for record in store.trials()
        ]
        return cls(
            name=store.manifest.name,
            state=state,
            budget=store.progress().budget,
            certified_bound=certificate.bound if certificate else None,
            requirement_met=certificate.networks[certificate.best].assessment.met if certificate else None,
            trials=trials,
        )

"""The records of certification: a round, its networks, and certificate.json."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from pbtune.caveats import AssumptionId, WarningId
from pbtune.certification.statements import Assessment, NetworkKind, Statement
from pbtune.data.preprocessing import Preprocessing
from pbtune.store.records import DataSummary, Params, Record
from pbtune.theory.bounds import BOUNDS


def _absent(value: object) -> bool:
    return value is None


class PriorChoice(Record):
    """One of the priors that the study pays for, and the trial that reached it."""

    trial: int
    params: Params
    prior_epoch: int


class PosteriorChoice(PriorChoice):
    posterior: str  # its hash


class NetworkResult(Record):
    """What is certified of one network. The entries before `claims` repeat the first statement, on its error."""

    bound: float
    empirical_risk: float
    m: int
    method: str
    delta: float
    candidates: float
    divergence: float | None = Field(None, exclude_if=_absent)
    alpha: float | None = Field(None, exclude_if=_absent)
    claims: tuple[Statement, ...] = Field(min_length=1)
    test_risk: float | None = None
    weights: str | None = Field(None, exclude_if=_absent)  # in a bundle: the file, and its hash
    sha256: str | None = Field(None, exclude_if=_absent)

    @property
    def assessment(self) -> Assessment:
        return Assessment(self.claims)

    @staticmethod
    def entries_of(assessment: Assessment) -> dict[str, Any]:
        """The entries that follow from the statements."""
        error = assessment.error
        divergence = BOUNDS[error.method].divergence
        return {
            "bound": error.bound,
            "empirical_risk": error.estimate,
            "m": error.rows,
            "method": error.method,
            "delta": error.delta,
            "candidates": error.candidates,
            "divergence": None if divergence is None else error.divergence,
            "alpha": error.alpha if divergence == "renyi-alpha" else None,
            "claims": assessment.statements,
        }


class HoldoutResult(NetworkResult, PriorChoice):
    split: float


class DrawnResult(NetworkResult, PosteriorChoice):
    split: float
    round: int
    draw: int
    seed: int
    prior: str  # its hash


StudyResult = DrawnResult | HoldoutResult


class StudyNetworks(Record):
    """The two networks that a study certifies."""

    drawn: DrawnResult
    holdout: HoldoutResult

    @property
    def networks(self) -> Mapping[NetworkKind, StudyResult]:
        return {NetworkKind.DRAWN: self.drawn, NetworkKind.HOLDOUT: self.holdout}

    def best_kind(self) -> NetworkKind:
        return min(self.networks, key=lambda kind: self.networks[kind].assessment.score)


class Round(Record):
    """A round's choices, which are stored before anything is drawn, and then its results."""

    round: int
    trials: int
    drawn: PosteriorChoice
    holdout: PriorChoice
    results: StudyNetworks | None = None


class NetworkDescription(Record):
    """What it takes, beside its tensors, to build a certified network."""

    prior: Params
    preprocessing: Preprocessing


class GaussianLayout(Record):
    """The names of each parameter in a flat vector of weights, in order. A tied one has several."""

    parameters: list[list[str]]


class CertifiedData(DataSummary):
    base: str  # where the study file's relative paths started


class Headline(Record):
    best: NetworkKind
    bound: float
    unclipped_bound: float | None


class Declarations(Record):
    """The entries of a certificate that follow from the study's settings alone."""

    name: str
    seed: int
    task: str
    loss: str
    clip: float | None
    huber_delta: float | None
    second_moment: float | None
    delta: float
    extra_bits: float
    priors: int
    draws: int
    versions: dict[str, int]


class Certificate(StudyNetworks, Declarations, Headline):
    """certificate.json. Assumptions and warnings are listed twice, in one order: in words, and by their ids."""

    pretrained: bool
    rounds: int
    trials: int
    data: CertifiedData
    assumptions: list[str]
    assumption_ids: list[AssumptionId]
    warnings: list[str]
    warning_ids: list[WarningId]
    pbtune: str
    files: dict[str, str]

    @model_validator(mode="after")
    def _each_text_has_its_id(self) -> Self:
        if (len(self.assumptions), len(self.warnings)) != (len(self.assumption_ids), len(self.warning_ids)):
            raise ValueError("each assumption and each warning needs both its words and its id")
        return self

"""The records of certification: a round, its networks, and certificate.json."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

from pydantic import Field, field_serializer, model_validator

from pbtune.certification.statements import Assessment, NetworkKind, Statement
from pbtune.certification.tasks import ClassRecall, Task, task_of_loss
from pbtune.common.caveats import Assumption, AssumptionId, Caveat, WarningId
from pbtune.data.preprocessing import Preprocessing
from pbtune.store.records import DataSummary, Params, Record
from pbtune.theory.bounds import BOUNDS
from pbtune.theory.losses import Loss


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
    """What is certified of one network. The entries up to `alpha` repeat its first statement, on the error."""

    bound: float
    empirical_risk: float
    m: int
    method: str
    divergence: float | None = Field(None, exclude_if=_absent)
    alpha: float | None = Field(None, exclude_if=_absent)
    delta: float
    candidates: float
    threshold: float | None = Field(None, exclude_if=_absent)
    claims: tuple[Statement, ...] = Field(min_length=1)
    measured_recall: tuple[ClassRecall, ...] | None = Field(None, exclude_if=_absent)
    measured_second_moment: float | None = Field(None, exclude_if=_absent)  # where the study asserts one
    test_risk: float | None = None
    weights: str | None = Field(None, exclude_if=_absent)  # in a certificate folder: the file, and its hash
    sha256: str | None = Field(None, exclude_if=_absent)

    @property
    def assessment(self) -> Assessment:
        return Assessment(self.claims, self.threshold, self.delta, self.candidates)

    @staticmethod
    def entries_of(assessment: Assessment) -> dict[str, Any]:
        """Return the entries that follow from an assessment."""
        error = assessment.error
        divergence = BOUNDS[error.method].divergence
        return {
            "bound": error.bound,
            "empirical_risk": error.estimate,
            "m": error.rows,
            "method": error.method,
            "divergence": None if divergence is None else error.divergence,
            "alpha": error.alpha if divergence == "renyi-alpha" else None,
            "delta": assessment.delta,
            "candidates": assessment.candidates,
            "threshold": assessment.threshold,
            "claims": assessment.statements,
        }

    @field_serializer("claims")
    def _without_what_does_not_apply(self, claims: tuple[Statement, ...]) -> list[dict[str, Any]]:
        def written(entries: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in entries if value not in (None, ()) or key in ("where", "estimate")}

        return [asdict(each, dict_factory=written) for each in claims]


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
    trials: int  # how many had finished
    drawn: PosteriorChoice
    holdout: PriorChoice
    results: StudyNetworks | None = None


class NetworkDescription(Record):
    """What it takes, beside its tensors, to build a certified network."""

    prior: Params
    preprocessing: Preprocessing
    sample_outputs: list[list[float]] | None = Field(None, exclude_if=_absent)  # if the user's code builds it


class GaussianLayout(Record):
    """The names of each parameter in a flat vector of weights, in order. A tied one has several."""

    parameters: list[list[str]]


class CertifiedData(DataSummary):
    base: str | None = Field(None, exclude_if=_absent)  # formats 1 and 2: where the relative paths started


class Headline(Record):
    best: NetworkKind
    bound: float
    unclipped_bound: float | None


class Problem(Record):
    """What a certificate is about, whichever way its networks were made."""

    name: str
    task: str
    loss: str
    clip: float | None
    huber_delta: float | None
    delta: float
    group: str | None = None
    positive: str | None = None
    subgroups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    versions: dict[str, int]

    @property
    def certified_task(self) -> Task:
        """Return the task with the loss that is stated here. It does not know the classes."""
        return task_of_loss(Loss(self.loss, self.clip or 1.0, self.huber_delta or 1.0))


class SealEntry(Record):
    """The share of the rows that were sealed, and which opening read them. It is 0 for a study of the open rows."""

    share: float
    opening: int


class Declarations(Problem):
    """The entries of a study's certificate that follow from its settings and its data's schema."""

    seed: int
    second_moment: float | None
    extra_bits: float
    priors: int
    draws: int
    seeds: int = 1  # how many studies divide its share of delta, because they ran together
    seal: SealEntry | None = Field(None, exclude_if=_absent)


class BaseCertificate(Problem, Headline):
    """What every certificate.json has. Assumptions and warnings are listed twice: in words, and by their ids."""

    population: str | None = None  # which new rows it is about, where that is narrower than "any from the source"
    assumptions: list[str]
    assumption_ids: list[AssumptionId]
    warnings: list[str] = Field(default_factory=list)
    warning_ids: list[WarningId] = Field(default_factory=list)
    pbtune: str
    files: dict[str, str]

    @property
    @abstractmethod
    def networks(self) -> Mapping[NetworkKind, NetworkResult]: ...

    @property
    def has_probabilities(self) -> bool:
        """Tell whether scores and thresholds are probabilities, and not log-odds."""
        return False

    def describe_score(self, threshold: float) -> str:
        """Say what a class has whose score is above `threshold`."""
        probability = 1 / (1 + math.exp(-threshold))
        return f"log-odds above {threshold:g} (a probability of about {probability:.{4 + 6 * (threshold > 6)}g})"

    @property
    def caveats(self) -> list[Caveat]:
        return [Caveat(*each) for each in zip(self.warning_ids, self.warnings, strict=True)]

    def also_assuming(self, more: Sequence[Assumption]) -> Self:
        texts = [*self.assumptions, *(each.text for each in more)]
        ids = [*self.assumption_ids, *(each.id for each in more)]
        return self.model_copy(update={"assumptions": texts, "assumption_ids": ids})

    def also_warning(self, later: Sequence[Caveat]) -> Self:
        """Return a copy with these warnings added, replacing any with the same id."""
        replaced = {each.id for each in later}
        return self.with_warnings([*(each for each in self.caveats if each.id not in replaced), *later])

    def with_warnings(self, warnings: Sequence[Caveat]) -> Self:
        texts, ids = [each.text for each in warnings], [each.id for each in warnings]
        return self.model_copy(update={"warnings": texts, "warning_ids": ids})

    @model_validator(mode="after")
    def _each_text_has_its_id(self) -> Self:
        if (len(self.assumptions), len(self.warnings)) != (len(self.assumption_ids), len(self.warning_ids)):
            raise ValueError("each assumption and each warning needs both its words and its id")
        return self


class Certificate(StudyNetworks, BaseCertificate, Declarations):
    """A study's certificate.json."""

    pretrained: bool
    rounds: int
    trials: int
    data: CertifiedData

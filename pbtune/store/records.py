"""The records of a study and of its trials."""

import time
from contextlib import suppress
from enum import StrEnum
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler

from pbtune.certification.statements import Statement
from pbtune.certification.undrawn import PriorMean
from pbtune.common.caveats import Caveat
from pbtune.data.dataset import Schema

Document = dict[str, Any]  # settings as a study file nests them; `config` gives them their types
Params = dict[str, Any]  # settings by dotted name


class Record(BaseModel):
    """What a stored JSON file, or the note in a tensor file, holds."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        schema = handler(source)
        _stop_at_first_error(schema, handler, set())
        return schema


def _stop_at_first_error(schema: Any, handler: GetCoreSchemaHandler, seen: set[int]) -> None:
    """Make every collection in a schema stop at its first wrong entry. Millions of errors would take gigabytes."""
    if not isinstance(schema, dict | list | tuple) or id(schema) in seen:
        return
    seen.add(id(schema))
    parts = list(schema.values() if isinstance(schema, dict) else schema)
    if isinstance(schema, dict) and schema.get("type") in ("list", "tuple", "dict"):
        schema["fail_fast"] = True
    if isinstance(schema, dict) and schema.get("type") == "definition-ref":
        with suppress(LookupError):  # a type that holds itself is still being defined
            parts.append(handler.resolve_ref_schema(cast(Any, schema)))
    for part in parts:
        _stop_at_first_error(part, handler, seen)


class StudyState(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    FAILED = "failed"
    INTERRUPTED = "interrupted"  # never stored: it is `running`, with no driver alive


class TrialState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"
    INTERRUPTED = "interrupted"  # never stored, as for a study

    @property
    def finished(self) -> bool:
        return self in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAILED)


class Phase(StrEnum):
    PRIOR = "prior"
    POSTERIOR = "posterior"


class DataSummary(Record):
    sha256: str
    training_rows: int
    training_groups: int | None = None
    test_rows: int
    baseline: float  # the risk, on the training rows, of the best constant guess


class StudyData(DataSummary):
    row_schema: Schema
    given_test_rows: int
    subgroups: dict[str, tuple[str, ...]] = {}  # the values of each column that claims are by
    sealed_rows: int = 0  # that the study leaves unread
    opened_units: int = 0  # that an opening measures on
    has_positions: bool = False  # whether the rows are only some of the source's


class StudyFileCopy(Record):
    """A study file's name and its own content, before any override."""

    name: str
    content: Document


class Manifest(Record):
    """What `run` froze. Only code changes it: mended before any bound row is read, or added by an extension."""

    id: str
    created: float
    pbtune: str
    settings: Document
    priors: int
    data: StudyData
    pretrained: bool
    warnings: list[Caveat]
    population: str | None = None  # as the certificate has it
    files: dict[str, str]  # the hashes of the study's copies of code and weights
    study_file: StudyFileCopy | None
    originals: dict[str, str]  # the hashes of the user's own files, by their paths
    installed: dict[str, list[str]]  # the hashes of installed modules, by the references to them
    parent: str | None = None  # for an opening, the id of the study whose winner it certifies

    @property
    def name(self) -> str:
        return str(self.settings["name"])

    @property
    def standing(self) -> Document:
        """Return what the ledger granted the study. That is empty for formats 1 and 2."""
        return dict(self.settings.get("standing", {}))

    @property
    def is_certified(self) -> bool:
        """Tell whether the study ends with a certificate, and not with an estimate."""
        return bool(self.standing.get("certified", True))


class Extension(Record):
    """The `posterior` section that a resume gave to the trials from `first_trial` on."""

    first_trial: int
    posterior: Document


class StudyProgress(Record):
    """What changes as a study runs and is resumed."""

    budget: int
    state: StudyState
    bases: list[str]  # where the study file's relative paths may start
    moved: Params = {}  # the paths and resources that a resume has changed
    tracking_uri: str | None = None  # without its credentials
    driver: str | None = None  # the version of pbtune that last drove it, for whoever reads the folder
    slots: int | None = None  # how many trials could last run at a time
    search_seconds: float = 0.0  # spent on trials since the last certificate, over all resumes
    bound_rows_read: bool = True  # by a trial; a study of format 1 did not note it, so it counts as having done so
    certified_rounds: int = 0  # as the certificate has it, in case that is damaged
    entered: bool = True  # in the workspace's ledger, which it must be before it trains
    seed_studies: list[str] = []  # all that one `run --seeds` declared before any of them ran, this one too
    extensions: list[Extension] = []
    edited_file: StudyFileCopy | None = None  # the study file as `run --resume` last accepted it
    later_warnings: list[Caveat] = []  # that a resume found in the data, and the release that began the study did not
    later_population: str | None = None  # likewise


class Epoch(Record):
    """A point of a learning curve. It is for logs and for pruning, and certification never reads it."""

    phase: Phase
    epoch: int
    epochs: int
    metrics: dict[str, float]
    time: float | None = None  # when the driver heard of it
    sha256: str | None = None  # of a prior's weights, in case `priors/` is lost

    @property
    def score(self) -> float:
        """Return what the trial would earn if it ended here. Without other claims, that is its bound on the error."""
        return self.metrics.get("score", self.metrics["bound"])


class Outcome(Record):
    """How a trial ends if it completes."""

    metrics: dict[str, float]
    prior_epoch: int
    warnings: list[Caveat] = []


class FaultKind(StrEnum):
    ERROR = "error"  # one that may pass, such as a failed allocation
    EXCEPTION = "exception"  # any other, which on a cluster gets one try on another node
    HANG = "hang"
    DEATH = "death"  # of the worker or its node
    NODE = "node"  # the node cannot go on, which says nothing about the trial


class Fault(Record):
    """What cut an attempt at a trial short, and need not happen again."""

    kind: FaultKind
    message: str
    traceback: str = ""
    node: str = ""


class TrialRecord(Record):
    """A trial's settings and all that it has reported. The driver alone writes it."""

    model_config = ConfigDict(frozen=False)

    number: int
    params: Params  # the searched keys, and any posterior-side value that is not the frozen one
    state: TrialState = TrialState.WAITING
    started: float | None = None
    ended: float | None = None
    curve: list[Epoch] = []
    best_mean: PriorMean | None = None  # its candidate for the hold-out network
    metrics: dict[str, float] = {}
    prior_epoch: int | None = None
    warnings: list[Caveat] = []
    reason: str | None = None
    traceback: str | None = None
    node: str | None = None  # of its last attempt, like `device`
    device: str | None = None
    faults: list[Fault] = []
    retried_after: int = 0  # the rounds that there were when it was last asked to run again

    @property
    def finished(self) -> bool:
        return self.state.finished

    @property
    def score(self) -> float | None:
        return self.metrics.get("score")

    def state_in(self, study: StudyState) -> TrialState:
        """Return the trial's state as users are told it: nothing runs in a study that does not."""
        stopped = self.started is not None and not self.finished and study is not StudyState.RUNNING
        return TrialState.INTERRUPTED if stopped else self.state

    def settings(self, study: Document) -> Params:
        """Return all the trial's prior- and posterior-side settings by dotted name, given the study's frozen ones."""
        flat: Params = {}
        for side in ("prior", "posterior"):
            for key, value in study[side].items():
                if key == "one_of":  # the params hold all that the trial's branch sets
                    continue
                arguments = key.endswith("_args") and value and f"{side}.{key}" not in self.params
                entries = {f"{key}.{name}": each for name, each in value.items()} if arguments else {key: value}
                flat |= {f"{side}.{name}": each for name, each in entries.items()}
        return flat | self.params

    def finish(self, state: TrialState, reason: str | None = None) -> None:
        self.state, self.reason, self.ended = state, reason, time.time()


class PriorEpoch(Record):
    """The record that pins a stored prior. `loss` is its training loss, and None if that diverged."""

    sha256: str
    loss: float | None
    own_metrics: dict[str, float] = {}  # the means of what the user's `step` returned beside the loss


class MeanEstimate(Record):
    """What a prior's mean would earn as the hold-out network. `threshold` is one that meets the requirement."""

    epoch: int
    on_all_rows: bool
    error: Statement
    score: float
    threshold: float | None


class DrawEstimate(Record):
    """The risk and the bound of one scratch draw, in the loss's units."""

    risk: float
    bound: float
    kl: float


class Checkpoint(Record):
    """The note with a posterior that is still in training."""

    curve: list[Epoch]


class FinishedPosterior(Checkpoint):
    outcome: Outcome

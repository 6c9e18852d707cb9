"""The certificate.json that `pbtune certify` writes, for a model that already exists."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from pbtune.certification.metric_table import entry_of
from pbtune.certification.statements import NetworkKind
from pbtune.data.dataset import LabelType, Schema
from pbtune.data.dialect import Dialect
from pbtune.data.settings import DataSettings
from pbtune.store.certificates import BaseCertificate, NetworkResult
from pbtune.store.records import Document, Record
from pbtune.theory.accounting import try_weight

ModelKind = Literal[
    "predictions", "scores", "study", "onnx", "torch", "pickle", "booster", "factory", "mlflow", "python"
]
OutputKind = Literal["labels", "numbers", "probability", "logit"]


class ModelOrigin(Record):
    """What was certified, with the names of its files. Format 2 has their whole paths."""

    kind: ModelKind
    name: str  # a column, a file or a class
    hashed: Literal["column", "files", "tensors", "pickle", "outputs"]  # what `given.sha256` is the hash of
    source: str | None = None
    weights: str | None = None  # the state dict of a factory's module
    network: NetworkKind | None = None  # of a study
    study: str | None = None  # the name of the study that it came from, if that is known


class FixedThreshold(Record):
    """A threshold that came with the model, and so owes nothing to the rows. Without `positive`, it abstains."""

    value: float
    positive: str | None


class OutputReading(Record):
    """How a model's outputs become decisions."""

    kind: OutputKind
    detected: bool = False  # whether the scale was told from the scores, and not declared
    scored_class: str | None = None  # where there is one score for each row, the class that it speaks for
    fixed_threshold: FixedThreshold | None = None  # it decides unless a requirement chose `given.threshold`
    stated_classes: tuple[str, ...] | None = None
    own_labels: bool = False  # whether the model's own label decides; its position then follows each row's scores


class GivenData(Record):
    """The rows that were certified on, and how they were read. It holds none of them."""

    sha256: str
    rows: int
    groups: int | None
    baseline: float  # the risk of the best constant guess
    source: str | None  # the file's name, or in format 2 its path; None for rows from memory
    inputs: tuple[str, ...] | None  # the columns of a table that a model could take, in order
    settings: DataSettings
    dialect_is_hint: bool  # whether the settings describe a study's table, and not this one
    dialect: Dialect | None = None  # of a table that a carried model took, to predict by
    read_as: Schema | None = None  # of the study by whose shape images were read for another model


class Overlap(Record):
    """How the rows compared with those of the study that the model came from."""

    study: str
    study_rows: int
    equal_rows: int | None = None  # format 2 counted those that chance made equal


class Baseline(Record):
    """The model, or the column, that the certified one was compared with."""

    model: ModelOrigin
    sha256: str  # as `given.sha256` is of the certified one
    scored_class: str | None = None  # where it has one score for each row, the class that this was read for


class GivenCertificate(BaseCertificate):
    """The certificate of one model."""

    priors: Literal[1] = 1
    given: NetworkResult
    classes: tuple[str, ...] | None
    declared_claims: list[Document]
    model: ModelOrigin
    outputs: OutputReading
    data: GivenData
    overlap: Overlap | None
    baseline: Baseline | None = Field(None, exclude_if=lambda value: value is None)
    label_type: LabelType | None = None
    attempt: int | None = None  # which try on these rows it is. Format 2 did not count them, and took all of delta.

    @property
    def share(self) -> float:
        """Return the part of delta that this try has."""
        return self.delta if self.attempt is None else self.delta * try_weight(self.attempt)

    @property
    def networks(self) -> Mapping[NetworkKind, NetworkResult]:
        return {NetworkKind.GIVEN: self.given}

    @property
    def has_probabilities(self) -> bool:
        return self.outputs.kind == "probability"

    def describe_score(self, threshold: float) -> str:
        if self.model.kind == "study":
            return super().describe_score(threshold)
        # With every digit, since users apply it themselves.
        if self.has_probabilities:
            return f"a probability above {threshold!r}"
        if (scored := self.outputs.scored_class) is None:
            return f"log-odds above {threshold!r} (its output, less the log-sum-exp of the others)"
        if scored == self.positive and self._decides_by_score:
            return f"a score above {threshold!r}"
        return f"log-odds above {threshold!r} (the score for {scored!r}, and minus the score for the other class)"

    @property
    def _decides_by_score(self) -> bool:
        required = (each.metric for each in self.given.claims if each.required is not None)
        return all(entry_of(metric).threshold_on in ("score", None) for metric in required)

"""Turns a study file into a plan: every setting resolved, and everything checked that can be before Ray."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.certification.metrics import BY_CLASS, Sample
from pbtune.certification.tasks import rarest_class
from pbtune.checks.findings import Findings, examine
from pbtune.common.spelling import quoted
from pbtune.config.defaults import with_defaults
from pbtune.config.document import Document, overridden, plain, read_document
from pbtune.config.keys import keys_of
from pbtune.config.sections import Heading
from pbtune.config.spec import Spec, check_name, read_spec
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import fitted_targets, needs_prior_rows
from pbtune.data.seal import Sides
from pbtune.data.split import Partition, partition
from pbtune.errors import SettingError, with_error_prefix
from pbtune.store import layout
from pbtune.store.records import StudyData, StudyFileCopy
from pbtune.store.study_store import StudyStore
from pbtune.study.backbone_defaults import with_backbone_defaults
from pbtune.study.dry_run import dry_run
from pbtune.study.lightning_defaults import with_lightning_defaults
from pbtune.study.paths import with_absolute_paths
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.sizes import NetworkSize

_NOW = "Do it before the seal is opened: afterwards it takes fresh rows."
_RESULTS = (layout.CERTIFICATE_FOLDER, layout.NETWORK_FOLDER)
_CLIP_QUANTILE = 0.95
_STRUCTURAL = (
    "model",
    "bins",
    "features",
    "feature",
    "backbone",
    "backbone_size",
    "frozen",
    "lora",
    "weights",
    "noise_on",
    "train_only",
    "shift",
    "flip",
    "optimizer",
    "schedule",
    "augment",
    "step",
)


@dataclass(frozen=True)
class StudyFile:
    """A study file as read, before its data is. Relative paths start at `base`."""

    label: str
    base: Path
    document: Document
    origin: StudyFileCopy | None = None

    @classmethod
    def read(cls, study: str | Path | Mapping[str, Any] | None, overrides: Mapping[str, Any] | None) -> "StudyFile":
        overrides = with_absolute_paths(overrides or {})
        if study is None or isinstance(study, Mapping):
            return cls("the study", Path.cwd(), overridden({"name": "study"} | plain(study or {}), overrides))
        path = Path(study).expanduser()
        with with_error_prefix(str(study)):
            own = read_document(path)
            folder = path.resolve().parent
            if base := _base_of_saved(path.resolve()):
                if folder.name in _RESULTS and (folder.parent / layout.PROGRESS).exists():
                    own = StudyStore.open(folder.parent).settings()  # the certificate's copy names no folders
                own.pop("versions", None)  # they are the stored study's, and a resume takes them from there
                own.pop("standing", None)
                return cls(str(study), base, overridden({"name": path.stem} | own, overrides))
            origin = StudyFileCopy(name=path.resolve().name, content=own)
            own = _without_exported_versions(own)
            return cls(str(study), folder, overridden({"name": path.stem} | own, overrides), origin)

    @property
    def name(self) -> str:
        with with_error_prefix(self.label):
            return check_name(keys_of(Heading)["name"].check("name", self.document["name"]))

    def spec(self) -> Spec:
        with with_error_prefix(self.label):
            return read_spec(self.document)


@dataclass(frozen=True)
class Plan:
    spec: Spec
    dataset: Dataset
    rows: Partition
    findings: Findings
    baseline: float  # the risk, on the training rows, of the best constant guess
    pretrained: bool
    sizes: list[NetworkSize]  # of each kind of network
    sealed_rows: int  # that the study leaves unread

    @property
    def hints(self) -> list[str]:
        return _hints_on_classes(self.spec, self.dataset.schema.classes, self.dataset.targets[self.rows.training])

    def study_data(self) -> StudyData:
        dataset, rows = self.dataset, self.rows
        return StudyData(
            sha256=dataset.fingerprint(),
            row_schema=dataset.schema,
            given_test_rows=dataset.given_test_rows,
            training_rows=len(rows.training),
            training_groups=rows.units if dataset.groups else None,
            subgroups=self.spec.vocabulary(dataset).subgroups,
            test_rows=len(rows.test),
            baseline=self.baseline,
            sealed_rows=self.sealed_rows,
            opened_units=dataset.opened_units,
            has_positions=dataset.positions is not None,
        )


def _hints_on_classes(spec: Spec, classes: tuple[str, ...] | None, targets: np.ndarray) -> list[str]:
    if classes is None:
        return []
    counts = np.bincount(targets, minlength=len(classes))
    if any(each.entry.of_a_class and each.by != BY_CLASS for each in spec.claims):
        if spec.data.positive is not None or counts[1] <= counts[0]:
            return []
        return [
            f"The claims are about {quoted(classes[1])}, the second label, which is the commoner class. If you mean "
            f"{quoted(classes[0])}, set data.positive to it. {_NOW}"
        ]
    if spec.claims or (rarest := rarest_class(counts)) is None:
        return []
    rare, example = quoted(classes[rarest]), "`claims: [balanced_error, {metric: recall, by: class}]`"
    if len(classes) == 2:
        example = f"`claims: [{{metric: recall, at_least: 0.8}}, false_positive_rate]`, with {rare} as data.positive"
    return [
        f"The class {rare} is only {counts[rarest] / len(targets):.1%} of the rows, so a network can have a low error "
        f"and miss most of it. To certify more than the error, add {example}. {_NOW}"
    ]


def _without_exported_versions(document: Document) -> Document:
    """Drop the version of the preprocessing that `export --best` once wrote, which the user never chose."""
    versions = document.get("versions")
    if document.get("chosen_on") and isinstance(versions, dict) and list(versions) == ["preprocessing"]:
        return {key: value for key, value in document.items() if key != "versions"}
    return document


def _base_of_saved(path: Path) -> Path | None:
    """Return where relative paths start in the study file that a study or a certificate keeps.

    They start where the original's did.
    """
    if path.name != layout.SETTINGS:
        return None
    folder = path.parent.parent if path.parent.name in _RESULTS else path.parent
    if (folder / layout.MANIFEST).exists() and (folder / layout.PROGRESS).exists():
        return next((each for each in StudyStore.open(folder).data_bases() if each.is_dir()), None)
    return StudyCertificateFolder(path.parent).data_base() if (path.parent / layout.MLMODEL).exists() else None


def with_reading_defaults(file: StudyFile) -> StudyFile:
    """Fill in the defaults that steer how the data is read."""
    return replace(file, document=with_backbone_defaults(file.document, file.spec(), file.base))


def make_plan(file: StudyFile, sides: Sides) -> Plan:
    """Plan a study on the rows that it may read."""
    dataset = sides.rows
    spec, rows = resolve_settings(file, dataset)
    with with_error_prefix(file.label):
        findings = examine(dataset, spec.data)
        findings.refuse_dependent_rows()
        pretrained, sizes = dry_run(spec, dataset, rows, structures(spec), ModelSources(file.base, frozen=False))
    baseline = spec.task.baseline_risk(Sample.of(dataset, rows.training))
    return Plan(spec, dataset, rows, findings, baseline, pretrained, sizes, len(sides.sealed))


def resolve_settings(file: StudyFile, dataset: Dataset) -> tuple[Spec, Partition]:
    """Fill in the settings that depend on the data."""
    spec = file.spec()
    with with_error_prefix(file.label):
        if dataset.given_test_rows and isinstance(spec.data.test, float):
            raise SettingError("data.test", spec.data.test, "this source has a test set of its own; remove the key")
        rows = partition(dataset, spec.seed, spec.data.test)
        if rows.units < 2:
            unit = "groups" if dataset.groups else "rows"
            raise SettingError("data.source", spec.data.source, f"a study needs at least two training {unit}")
        file = replace(file, document=with_lightning_defaults(file.document, spec, dataset.schema, file.base))
        spec = _with_defaults(file, read_spec(file.document), dataset, rows)
        spec.check_starts()
        _check_splits(spec, dataset, rows)
        return _with_clip(spec, dataset, rows), rows


def structures(spec: Spec) -> list[PriorSettings]:
    """Return settings that show each kind of network: all combinations if they are few, else each value once."""
    return spec.prior.examples(_STRUCTURAL, always=("model", "backbone", "weights"))


def _with_defaults(file: StudyFile, spec: Spec, dataset: Dataset, rows: Partition) -> Spec:
    """Fill in the defaults that suit the data.

    Defaults for the prior depend on the number of rows. The sizes of bound groups must not reach them.
    """

    def for_size(count: int) -> Spec:
        return read_spec(with_defaults(file.document, spec, dataset.schema, count))

    by_units = for_size(rows.units)
    split = min(by_units.prior.values("split"))
    prior_units = rows.units - rows.bound_units(split)
    if dataset.groups is None or not prior_units:
        return by_units
    return for_size(len(rows.prior_rows(split)) * rows.units // prior_units)


def _check_splits(spec: Spec, dataset: Dataset, rows: Partition) -> None:
    for split in spec.prior.values("split"):
        if split and not len(rows.prior_rows(split)):
            raise SettingError(
                "prior.split",
                split,
                f"of {rows.units} {'groups' if dataset.groups else 'rows'} it leaves none for the prior; raise it",
            )
        if not split and needs_prior_rows(dataset.schema, spec.data.standardize):
            raise SettingError(
                "prior.split",
                split,
                "there are no prior rows to fit scaling and categories on. Use a small split with prior.epochs: 0; "
                "or, for numbers that are scaled already, data.standardize: false",
            )


def _with_clip(spec: Spec, dataset: Dataset, rows: Partition) -> Spec:
    """Take a regression's clip from the prior rows, unless it is declared.

    The smallest split's prior rows are prior rows of every split.
    """
    if spec.loss is None or spec.loss.clip is not None:
        return spec
    targets = fitted_targets(dataset, rows.prior_rows(min(spec.prior.values("split"))), spec.versions.preprocessing)
    if not len(targets):
        raise SettingError("loss.clip", None, "there are too few prior rows to take it from; declare it")
    losses = spec.task.loss.per_row(np.asarray(np.median(targets)), targets)
    level = float(np.quantile(losses, _CLIP_QUANTILE, method="higher"))
    if not 0 < level < 1e150:
        raise SettingError("loss.clip", None, f"the prior rows' targets give it as {level}; declare it")
    return replace(spec, loss=replace(spec.loss, clip=float(f"{level:.3g}")))

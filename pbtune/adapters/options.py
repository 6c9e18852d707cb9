"""What a user asks of `certify`, checked before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbtune.certification.claims import Claim, subgroup_columns
from pbtune.certification.tasks import Task, task_of_loss
from pbtune.common.spelling import canonical, listed, tidy
from pbtune.config.document import MAX_BYTES, decoded, overridden, parse_yaml, plain
from pbtune.config.keys import read_section
from pbtune.config.sections import Heading, LossSettings, read_claims, read_data, written_data
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError, SettingError, with_error_prefix
from pbtune.theory.losses import Loss

if TYPE_CHECKING:
    from pbtune.config.spec import Spec

SCALES = ("probability", "logit")
FEEDING = 2  # the version of the rules by which a model gets its inputs, which a certificate keeps
AS_REGRESSION = "add --task regression, with a --clip for its loss"

_DIALECT = ("separator", "bare_quotes", "encoding", "header", "header_row", "sheet")
_READING = ("target", "positive", "group", "ignore", "categorical", "numeric", "missing", "decimal")
_INDEPENDENCE = ("independent", "copies")
_IMAGES = ("root", "image_size", "pixel_range")
_INHERITED = (  # from the model's study
    *("target", "positive", "group", "missing", "decimal"),
    *("pixel_range", "image_size", "mixed_size", "resampling"),
)
_SETTABLE = (*(f"data.{key}" for key in (*_READING, *_INDEPENDENCE, *_IMAGES, *_DIALECT)), "loss.huber_delta")


@dataclass(frozen=True, kw_only=True)
class Options:
    """All that decides how rows and outputs are read, and what is claimed of them."""

    settings: DataSettings
    dialect_is_hint: bool
    loss: Loss
    claims: tuple[Claim, ...]
    classes: tuple[str, ...] | None  # as the user stated them
    scale: str | None
    feeding: int = FEEDING

    @property
    def is_feeding_1(self) -> bool:
        """Tell whether these are the options of a stored certificate whose model is fed as `feeding_1` says."""
        return self.feeding == 1

    @property
    def task(self) -> Task:
        return task_of_loss(self.loss)

    @property
    def regression(self) -> bool:
        return not self.loss.zero_one

    @property
    def needs_scores(self) -> bool:
        return self.needs_grid or any(each.entry.reads_scores for each in self.claims)

    @property
    def needs_grid(self) -> bool:
        return any(each.sets_threshold for each in self.claims)

    @property
    def moves_decisions(self) -> bool:
        return any(each.moves_decisions for each in self.claims)

    @property
    def by(self) -> tuple[str, ...]:
        return subgroup_columns(self.claims, self.task)


def read_options(
    overrides: Mapping[str, Any],
    *,
    data: Mapping[str, Any],
    loss: Mapping[str, Any],
    task: str | None,
    claims: Any,
    classes: Any,
    scale: str | None,
    study: "Spec | None",
) -> Options:
    """Read and check the options of `certify`.

    `data` and `loss` hold keys of those sections of a study file. One that is None falls back on the study's.
    """
    for key in overrides.keys() - _SETTABLE:
        raise SettingError(key, overrides[key], f"certify takes only {', '.join(_SETTABLE)}")
    sections = {"data": data, "loss": loss}
    declared = {name: {key: each[key] for key in each if each[key] is not None} for name, each in sections.items()}
    document = overridden(plain(declared), overrides)
    own_dialect = study is None or any(key in document["data"] for key in _DIALECT)
    inherited = _INHERITED if own_dialect else (*_INHERITED, *_DIALECT)
    defaults = {key: value for key, value in written_data(study.data).items() if key in inherited} if study else {}
    certified_loss = _read_loss(task, document["loss"], study)
    if scale not in (None, *SCALES):
        raise SettingError("scale", scale, f"it must be {' or '.join(SCALES)}")
    if not certified_loss.zero_one and (classes is not None or scale):
        raise InputError("a regression has no classes and no scores; remove --classes and --scale")
    settings = read_data(defaults | document["data"])
    settings = replace(settings, root=settings.root and str(Path(settings.root).expanduser().resolve()))
    return Options(
        settings=replace(settings, reader=study.data.reader) if study else settings,
        dialect_is_hint=not own_dialect,
        loss=certified_loss,
        claims=read_claims(_listed_claims(claims), task_of_loss(certified_loss)),
        classes=None if classes is None else _stated_classes(classes),
        scale=scale,
    )


def _read_loss(task: str | None, declared: dict[str, Any], study: "Spec | None") -> Loss:
    task = read_section(Heading, "", {"task": task or (study.task.name if study else "classification")}).task
    if study and task != study.task.name:
        raise SettingError("task", task, f"the study's task is {study.task.name}; remove it")
    if task != "regression":
        if declared:
            raise InputError("--loss and --clip are for a regression; add --task regression, or remove them")
        return Loss()
    # The study's clip is in the units of its own loss.
    inherited = asdict(study.loss) if study and study.loss else {}
    inherited = inherited if declared.get("name") in (None, inherited.get("name")) else {}
    loss = read_section(LossSettings, "loss", inherited | declared)
    if loss.clip is None:
        raise InputError(
            f"a regression is certified for min({loss.name} loss, clip), so it needs --clip. Choose it from what you "
            "know of the task, or from the training rows: one that is taken from these rows voids the certificate"
        )
    return Loss(loss.name, loss.clip, loss.huber_delta)


def _listed_claims(claims: Any) -> Any:
    if not isinstance(claims, str | Path):
        return plain(claims)
    with with_error_prefix(f"the claims in {claims}"):
        try:
            with Path(claims).expanduser().open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"they cannot be read ({error}); give a YAML file in UTF-8") from error
        if len(content) > MAX_BYTES or not (found := parse_yaml(decoded(content))):
            raise InputError("the file must hold a short list, such as [{metric: recall, at_least: 0.8}]")
    return found["claims"] if isinstance(found, dict) and list(found) == ["claims"] else found


def _stated_classes(classes: Sequence[object]) -> tuple[str, ...]:
    given = None if isinstance(classes, set | frozenset) else plain(classes)
    if not isinstance(given, list):
        raise SettingError("classes", classes, "it must be a list of labels, in the order of the model's outputs")
    names = tuple(tidy(str(each)) for each in given)
    if len(names) < 2 or "" in names or len(set(map(canonical, names))) < len(names):
        raise InputError(f"--classes must name two or more different labels, as in no,yes; it has {listed(names)}")
    return names

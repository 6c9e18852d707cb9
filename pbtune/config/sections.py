"""The parts of a study file that cannot be searched, and how `data` and `claims` are read and written."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from pbtune.certification.claims import Claim, check_claims
from pbtune.certification.tasks import TASKS, Task
from pbtune.common.fields import setting
from pbtune.config.document import Document
from pbtune.config.keys import keys_of, known_entries, read_section, seconds_of
from pbtune.data.settings import DataSettings
from pbtune.data.versions import NEWEST_PREPROCESSING, NEWEST_READER
from pbtune.errors import SettingError
from pbtune.theory.accounting import NEWEST_ACCOUNTING
from pbtune.theory.bounds import bounds_for_one_draw
from pbtune.theory.losses import REGRESSION_LOSSES

GROUP_KEYS = ("column", "pattern")


def read_data(given: Any) -> DataSettings:
    entries = known_entries("data", given, keys_of(DataSettings))
    if not isinstance(group := entries.get("group"), Mapping):
        return read_section(DataSettings, "data", entries)
    parts = known_entries("data.group", group, GROUP_KEYS)
    if parts.get("column") is None:
        raise SettingError("data.group", group, "name its `column`")
    pattern = keys_of(DataSettings)["group"].check("data.group.pattern", parts.get("pattern"))
    try:
        re.compile(pattern or "")
    except (re.error, OverflowError) as error:
        raise SettingError("data.group.pattern", pattern, f"it must be a regular expression: {error}") from error
    return replace(read_section(DataSettings, "data", entries | {"group": parts["column"]}), group_pattern=pattern)


def written_data(settings: DataSettings) -> dict[str, Any]:
    entries = {key: getattr(settings, key) for key in keys_of(DataSettings)}
    if settings.group_pattern:
        entries["group"] = {"column": settings.group, "pattern": settings.group_pattern}
    return entries


def read_claims(given: Any, task: Task) -> tuple[Claim, ...]:
    """Read and check the list of claims. A claim is a mapping with a `metric`, or the metric's name alone."""
    if not isinstance(given, list | None):
        raise SettingError("claims", given, "it must be a list, such as [{metric: recall, at_least: 0.8}]")
    claims = []
    for position, entry in enumerate(given or []):
        keys = {"metric": entry} if isinstance(entry, str) else entry
        claims.append(read_section(Claim, f"claims[{position}]", keys))
        if "metric" not in (keys or {}):
            raise SettingError(f"claims[{position}]", entry, "it needs a `metric`")
    check_claims(claims, task)
    return tuple(claims)


def written_claims(claims: tuple[Claim, ...]) -> list[Document]:
    unset = asdict(Claim())
    return [
        {key: value for key, value in asdict(each).items() if key == "metric" or value is not unset[key]}
        for each in claims
    ]


MAX_TRIALS = 100_000


@dataclass(frozen=True, kw_only=True)
class Heading:
    name: str = setting("", "Names the study's folder and its MLflow experiment. Default: the file's name.")
    seed: int = setting(0, "Seeds the split, the priors, the sampler and the draws.", ge=0, lt=2**63)
    task: str = setting("classification", "What is predicted.", choices=TASKS)
    files: tuple[str, ...] = setting((), "Files and folders that your code reads beside itself. They travel with it.")


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    name: str = setting("squared", "A regression's loss.", choices=REGRESSION_LOSSES)
    clip: float | None = setting(
        None,
        "The certificate is for min(loss, clip). Default: the loss that predicting the median exceeds on 5% of "
        "the smallest split's prior rows.",
        gt=0,
        le=1e150,
    )
    huber_delta: float = setting(1.0, "The residual at which `huber` turns from quadratic to linear.", gt=0, le=1e150)
    second_moment: float | None = setting(
        None,
        "Your assertion that E[loss^2] is at most this: for `squared` that is the residual's fourth moment, not the "
        "MSE; for `absolute`, its second; for `huber`, the mean square of the Huber loss. It bounds the unclipped "
        "risk too, unless the bound rows refute it.",
        gt=0,
    )


@dataclass(frozen=True, kw_only=True)
class CertificateSettings:
    delta: float = setting(0.05, "The chance that any statement of the study is false.", ge=1e-100, lt=1)
    bound: str | None = setting(
        None,
        "The bound that certifies the draw. Default: `hammer`, and `betting` for regression and for groups.",
        choices=bounds_for_one_draw(),
    )
    draws: int = setting(1, "Networks drawn in a round. Each is paid for, and the best is kept.", ge=1, le=100_000)
    extra_bits: float = setting(0.0, "Pays for a choice among 2^bits studies that were fixed in advance.", ge=0, le=512)
    samples: int = setting(4, "Scratch draws over which a trial's score is averaged.", ge=1, le=1_000_000)
    also_log: tuple[str, ...] = setting(
        (), "Bounds of your own, each as `file.py:name`. They are logged as `bound/NAME`, and certify nothing."
    )


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    sampler: str = setting(
        "tpe",
        "It may be any of Optuna's, such as `optuna.samplers:GPSampler`.",
        choices=("tpe", "random", "grid"),
        or_code=True,
    )
    sampler_args: dict[str, Any] = setting({}, "Arguments of such a sampler.")
    trials: int | None = setting(
        None,
        "The budget. A grid ends when it is used up. Default: 12, or the whole grid.",
        ge=1,
        le=MAX_TRIALS,
    )
    start_with: list[dict[str, Any]] | None = setting(
        None, "Settings for the first trials, such as `[{prior.lr: 0.01}]`. A prior-side value must be on the grid."
    )
    pruning: str = setting(
        "none",
        "Stops trials whose bound lags behind. It may be any of Optuna's pruners, such as "
        "`optuna.pruners:MedianPruner`.",
        choices=("none", "asha"),
        or_code=True,
    )
    pruning_args: dict[str, Any] = setting({}, "Arguments of such a pruner.")
    grace_epochs: int = setting(2, "`asha` judges a trial after this many epochs, then at each tripling.", ge=1)
    parallel: int | None = setting(None, "The most trials at a time. Default: as many as fit.", ge=1)
    timeout: float | str | None = setting(
        None, "The time for the search, such as `4h`, over all resumes. What has finished by then is certified."
    )
    trial_timeout: float | str | None = setting(
        None, "The time for one trial, such as `20m`. A slower one fails; one that hangs is first started again."
    )

    @property
    def seconds(self) -> float | None:
        return seconds_of("search.timeout", self.timeout)

    @property
    def trial_seconds(self) -> float | None:
        return seconds_of("search.trial_timeout", self.trial_timeout)


@dataclass(frozen=True, kw_only=True)
class ResourceSettings:
    cpus: float = setting(1.0, "CPU cores for each trial.", ge=0.01, le=100_000)
    gpus: float = setting(0.0, "The share of a GPU for each trial.", ge=0, le=1)
    encoder_gpus: float = setting(
        0.0,
        "The share of a GPU for a frozen text encoder, which runs before the trials. Default: 1 if there is a GPU and "
        "`gpus` is not set. With 0, the trials compute its features.",
        ge=0,
        le=1,
    )
    compile: bool = setting(False, "Run training steps through torch.compile.")


@dataclass(frozen=True, kw_only=True)
class Versions:
    """The rules that a study keeps for good, also after a release has changed them for new studies."""

    accounting: int = setting(NEWEST_ACCOUNTING, "How delta is shared out.", ge=1, le=NEWEST_ACCOUNTING)
    reader: int = setting(NEWEST_READER, "How files become rows.", ge=1, le=NEWEST_READER)
    preprocessing: int = setting(NEWEST_PREPROCESSING, "How rows become inputs.", ge=1, le=NEWEST_PREPROCESSING)

    def refuse_earlier(self) -> None:
        """Refuse the rules of an earlier release, which a new study cannot choose."""
        for name, newest in asdict(Versions()).items():
            if (chosen := getattr(self, name)) != newest:
                problem = "only a stored study keeps earlier rules; remove `versions`, or add --set versions=null"
                raise SettingError(f"versions.{name}", chosen, problem)

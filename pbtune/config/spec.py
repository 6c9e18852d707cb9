"""A whole study file, checked, and what follows from it: K and the budget."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pbtune.certification.claim_set import Terms, Vocabulary, positive_class, resolve
from pbtune.certification.claims import Claim, refuse_without_baseline, subgroup_columns
from pbtune.certification.tasks import TASKS, Classification, Regression, Task
from pbtune.common.usercode import is_reference
from pbtune.config.chosen_on import ChosenOn, read_chosen_on
from pbtune.config.combinations import check_combinations
from pbtune.config.dimensions import FINE_POINTS, GRID_POINTS, Dimension
from pbtune.config.document import Document, overridden, plain
from pbtune.config.keys import keys_of, known_entries, read_section
from pbtune.config.prior_weights import PriorWeights
from pbtune.config.sections import (
    CertificateSettings,
    Heading,
    LossSettings,
    ResourceSettings,
    SearchSettings,
    Versions,
    read_claims,
    read_data,
    written_claims,
    written_data,
)
from pbtune.config.space import Space, read_space
from pbtune.config.standing import Standing
from pbtune.config.starts import check_start, read_starts
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.seal import Sides, Source
from pbtune.data.settings import DataSettings
from pbtune.data.sources import read_source
from pbtune.data.text_encoding import read_as_stored
from pbtune.errors import SettingError, with_error_prefix
from pbtune.store.records import Params
from pbtune.theory.accounting import ACCOUNTINGS, Rules, Shares
from pbtune.theory.losses import Loss
from pbtune.theory.objectives import OBJECTIVES
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.model_sources import ModelSources

_RESERVED_NAMES = ("mlflow.db", "mlartifacts")


SECTIONS: dict[str, type] = {
    "data": DataSettings,
    "loss": LossSettings,
    "prior": PriorSettings,
    "posterior": PosteriorSettings,
    "certificate": CertificateSettings,
    "search": SearchSettings,
    "resources": ResourceSettings,
}
_DEFAULT_TRIALS = 12


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    seed: int
    files: tuple[str, ...] = ()
    data: DataSettings
    loss: LossSettings | None  # None for classification
    claims: tuple[Claim, ...]
    prior: Space[PriorSettings]
    posterior: Space[PosteriorSettings]
    certificate: CertificateSettings
    search: SearchSettings
    resources: ResourceSettings
    versions: Versions
    chosen_on: tuple[ChosenOn, ...] = ()
    standing: Standing = Standing()

    @property
    def task(self) -> Task:
        """Return the study's task.

        It does not know the classes, and a regression's clip is infinite until it is planned.
        """
        if self.loss is None:
            return Classification()
        return Regression(Loss(self.loss.name, self.loss.clip or math.inf, self.loss.huber_delta))

    @property
    def sides(self) -> tuple[Space[Any], Space[Any]]:
        return self.prior, self.posterior

    @property
    def dimensions(self) -> dict[str, Dimension]:
        return self.prior.dimensions | self.posterior.dimensions

    @cached_property
    def starts(self) -> list[Params]:
        """Return the entries of `search.start_with`."""
        return read_starts(self.search.start_with or [], self.sides, grid=self.search.sampler == "grid")

    @property
    def searched(self) -> dict[str, Dimension]:
        return self.prior.searched | self.posterior.searched

    @property
    def points(self) -> float:
        """Count the different trials that there can be: the space's, and each start with a posterior outside it."""
        own = self.posterior.dimensions
        outside = sum(any(start[name] not in own[name] for name in start.keys() & own) for start in self.starts)
        return self.prior.size * self.posterior.size + outside

    @property
    def rules(self) -> Rules:
        """Return the accounting that the study began with."""
        return ACCOUNTINGS[self.versions.accounting]

    @property
    def weights(self) -> PriorWeights:
        return PriorWeights(self.prior, self.rules, self.posterior.values("start") == ("last",))

    @property
    def num_priors(self) -> int:
        """Return K, the number of priors that the file allows."""
        return 1 if self.standing.opening else self.weights.count

    @property
    def budget(self) -> int:
        usual = self.points if self.search.sampler == "grid" else max(_DEFAULT_TRIALS, len(self.starts))
        wanted = self.search.trials or usual
        # Only a grid ends. Other samplers may repeat a point, which the user may ask for.
        capped = self.search.sampler == "grid" or self.search.trials is None
        return int(min(wanted, self.points) if capped else wanted)

    @property
    def shares(self) -> Shares:
        own = self.certificate
        return Shares(
            delta=own.delta,
            weight=self.standing.weight(self.data.sealed),
            extra_bits=own.extra_bits,
            seeds=self.standing.seeds,
            draws=own.draws,
            rules=self.rules,
            trains_priors=self.weights.trains_any or self.standing.inherits,
        )

    @property
    def zero_one(self) -> bool:
        """Tell whether the error is a 0-1 loss on independent rows, as the binomial tail needs."""
        return self.task.error().zero_one and self.data.group is None

    @property
    def method(self) -> str:
        return self.certificate.bound or self.rules.draw_method(zero_one=self.zero_one)

    @property
    def subgroup_columns(self) -> tuple[str, ...]:
        return subgroup_columns(self.claims, self.task)

    @property
    def certified_loss(self) -> Loss:
        if math.isinf(self.task.loss.clip):
            raise SettingError("loss.clip", None, "it is set when the study is planned")
        return self.task.loss

    def vocabulary(self, dataset: Dataset) -> Vocabulary:
        classes = dataset.schema.classes
        return Vocabulary(
            classes=classes,
            positive=positive_class(self.data.positive, classes, self.claims),
            group=self.data.group_name,
            subgroups={name: each.names for name, each in dataset.subgroups.items()},
        )

    def terms(self, vocabulary: Vocabulary, sources: ModelSources) -> Terms:
        def load(name: str) -> Callable[..., Any]:
            return sources.user_callable(name).call_in_a_loop

        refuse_without_baseline(self.claims)
        claims = resolve(self.claims, vocabulary, self.certified_loss, load, self.rules)
        return Terms(claims=claims, shares=self.shares, draw_method=self.method)

    def read_source(self, base: Path, scratch: Path, *, download: bool = True) -> Source:
        """Read all that the source has now."""
        regression, by = self.loss is not None, self.subgroup_columns
        return read_source(self.data, base, scratch, regression=regression, by=by, download=download)

    def sides_of(self, source: Source) -> Sides:
        """Divide the source as the study's standing says. Rows that were appended since it began are left out."""
        if self.standing.rows not in (None, len(source)):
            source = replace(source, limit=self.standing.rows)
        return source.divided(self.standing.seal(self.data.sealed))

    def reread(self, base: Path, scratch: Path, sha256: str, schema: Schema, *, download: bool = True) -> Sides:
        """Read the data of a stored study, whose rows had this hash and schema. The caller compares them."""

        def read(settings: DataSettings) -> Sides:
            source = replace(self, data=settings).read_source(base, scratch, download=download)
            return self.sides_of(source)

        recorded = schema.dialect.encoding if schema.dialect else None
        return read_as_stored(read, self.data, lambda sides: sides.rows.fingerprint() == sha256, recorded)

    @property
    def needs_bounded_surrogate(self) -> bool:
        return any(name in OBJECTIVES for name in self.posterior.values("objective"))

    @property
    def user_functions(self) -> dict[str, list[str]]:
        """Return the user's own code that trials run beside the model, by the key that names it."""
        named: dict[str, list[Any]] = {
            "claims.metric": [each.metric for each in self.claims],
            "certificate.also_log": [*self.certificate.also_log],
        }
        for side in self.sides:
            for key in side.keys.values():
                if key.takes_code:
                    name = f"{side.side}.{key.name}"
                    named[name] = [*side.values(key.name), *(start.get(name) for start in self.starts)]
        return {
            key: [text for text in dict.fromkeys(texts) if is_reference(text or "")] for key, texts in named.items()
        }

    def settings_at(self, params: Mapping[str, Any]) -> tuple[PriorSettings, PosteriorSettings]:
        """Return a trial's settings. Its prior must be one that is paid for; its posterior may be any."""
        for name in params.keys() - self.prior.searched.keys():
            if not self.posterior.has_key(name):
                raise SettingError(name, params[name], "the study does not search this key")
        posterior = self.posterior.fixing(params)
        self._check_eligible(posterior)
        return self.prior.at(params), posterior.at({})

    def with_posterior(self, given: Document) -> "Spec":
        """Return the study with another `posterior` section, for proposing trials. They are paid for by this one."""
        changed = read_spec(overridden(self.written(), {"posterior": given, "search.start_with": None}))
        self._check_eligible(changed.posterior)
        return changed

    def check_starts(self) -> None:
        """Refuse a start that the study cannot run. Call it once the data's defaults are filled in."""
        for position, start in enumerate(self.starts):
            with with_error_prefix(f"search.start_with[{position}]"):
                check_start(start, self.dimensions)
                self.prior.at(self.prior.first_point(start) | start)
                self.with_posterior(self.posterior.fixing(start).written())
                if self.search.sampler == "grid" and start in self.starts[:position]:
                    raise SettingError("search.sampler", "grid", "an earlier entry is this same point; remove one")

    def _check_eligible(self, posterior: Space[PosteriorSettings]) -> None:
        if self.rules.weighs_priors and self.weights.last_epoch_only and "best" in posterior.values("start"):
            problem = (
                "with `start: last`, this study gives all of a prior's weight to its last epoch, and none to others"
            )
            raise SettingError("posterior.start", "best", problem)

    def written(self) -> Document:
        """Return a study file with every default spelt out, which reads back as this spec."""
        sections = {
            "data": written_data(self.data),
            "loss": asdict(self.loss) if self.loss else None,
            "claims": written_claims(self.claims),
            "prior": self.prior.written(),
            "posterior": self.posterior.written(),
            "certificate": asdict(replace(self.certificate, bound=self.method)),
            "search": asdict(self.search),
            "resources": asdict(self.resources),
            "versions": asdict(self.versions),
        }
        origin = {"chosen_on": list(map(asdict, self.chosen_on))} if self.chosen_on else {}
        standing = {} if self.standing == Standing() else {"standing": asdict(self.standing)}
        heading = {"name": self.name, "seed": self.seed, "task": self.task.name, "files": self.files}
        return plain(heading | sections | origin | standing)


def read_spec(document: Document) -> Spec:
    known_entries("", document, [*keys_of(Heading), *SECTIONS, "claims", "chosen_on", "versions", "standing"])
    heading = read_section(Heading, "", {key: value for key, value in document.items() if key in keys_of(Heading)})
    search = read_section(SearchSettings, "search", document.get("search"))
    loss = document.get("loss")
    if loss is not None and heading.task != "regression":
        raise SettingError("loss", loss, "a classifier is certified for its error; remove it, or set task: regression")
    loss_settings = read_section(LossSettings, "loss", {"name": loss} if isinstance(loss, str) else loss)
    versions = read_section(Versions, "versions", document.get("versions"))
    points = GRID_POINTS if search.sampler == "grid" else None
    spec = Spec(
        name=heading.name,
        seed=heading.seed,
        files=heading.files,
        data=replace(read_data(document.get("data")), reader=versions.reader),
        loss=loss_settings if heading.task == "regression" else None,
        claims=read_claims(document.get("claims"), TASKS[heading.task]),
        prior=read_space(PriorSettings, "prior", document.get("prior"), points=points or FINE_POINTS),
        posterior=read_space(PosteriorSettings, "posterior", document.get("posterior"), points=points),
        certificate=read_section(CertificateSettings, "certificate", document.get("certificate")),
        search=search,
        resources=read_section(ResourceSettings, "resources", document.get("resources")),
        versions=versions,
        chosen_on=read_chosen_on(document.get("chosen_on")),
        standing=read_section(Standing, "standing", document.get("standing")),
    )
    check_name(spec.name)
    check_combinations(spec)
    return spec


def check_name(name: str) -> str:
    usable = name.isprintable() and 0 < len(name.encode()) <= 100 and not {"/", "\\"} & set(name)
    if not usable or name.startswith(".") or name != name.strip() or name in _RESERVED_NAMES:
        raise SettingError("name", name, "it names a folder: use up to 100 letters, with no slash or leading dot")
    return name

"""Tries each network, backbone and function of the user's once, to refuse now what would fail in every trial."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pbtune.certification.assessment import require_enough_rows
from pbtune.certification.claim_set import Terms, try_user_metrics
from pbtune.certification.metrics import Sample
from pbtune.certification.statements import NetworkKind
from pbtune.certification.undrawn import holdout_budget
from pbtune.checks.scripts import note_unknown_script
from pbtune.common.logs import note_once
from pbtune.common.spelling import quoted
from pbtune.common.usercode import is_reference, reporting_errors
from pbtune.config.spec import Spec
from pbtune.data.categories import respelt
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.preprocessing import Preprocessing, fit
from pbtune.data.rows import as_inputs
from pbtune.data.split import Partition, partition
from pbtune.errors import InputError, SettingError, as_setting_error, with_error_prefix
from pbtune.gaussian.behaviour import CHECKED_ROWS, check_noise_reaches, check_rowwise, check_single_logit
from pbtune.gaussian.weights import load_tensors, tensors_of
from pbtune.models.hub_files import is_on_hub
from pbtune.study.training_checks import check_schedules, check_training
from pbtune.theory.surrogates import Surrogate
from pbtune.training.device import exact_float32, random_stream
from pbtune.training.hyperparameters import LIGHTNING_OPTIMIZER, PriorSettings
from pbtune.training.model_sources import ModelSources, code_references, weights_name
from pbtune.training.network import Network, build_network
from pbtune.training.sample_outputs import are_alike, sample_outputs
from pbtune.training.sizes import NetworkSize, can_try_training, refuse_oversized
from pbtune.training.text_encoder import TextEncoder, texts_in
from pbtune.training.user_functions import UserFormula, surrogate_named

_MEASURED = {"risk": 0.1, "kl": 5.0, "renyi2": 10.0, "log_ratio": 4.0}
_GIVEN = {"m": 1000, "priors": 10, "delta": 0.05}
_ROWS = 16
_MEASURED_TEXTS = 2000
_SMALLEST_TELLING_TENSOR = 64


def check_user_functions(spec: Spec, schema: Schema, sources: ModelSources) -> None:
    for key, references in spec.user_functions.items():
        for reference in references:
            with (
                as_setting_error(key, reference),
                reporting_errors(),
                torch.enable_grad(),
                random_stream(0, torch.device("cpu")),
            ):
                if key == "certificate.also_log":
                    UserFormula(sources.user_callable(reference)).of_numbers(_MEASURED | _GIVEN)
                elif key == "posterior.objective":
                    _check_objective(UserFormula(sources.user_callable(reference)))
                elif key.endswith(".surrogate"):
                    bounded = key == "posterior.surrogate" and spec.needs_bounded_surrogate and spec.loss is None
                    _check_surrogate(surrogate_named(reference, sources), schema, bounded)
                else:  # it is tried in a training step, or on the data's own labels
                    sources.user_callable(reference)


def _check_objective(objective: UserFormula) -> None:
    tensors = {name: torch.tensor(value, requires_grad=True).clone() for name, value in _MEASURED.items()}
    _require_gradient(objective.of_tensors({**tensors, **_GIVEN}.get))


def _check_surrogate(surrogate: Surrogate, schema: Schema, bounded: bool) -> None:
    if schema.classes is None:
        outputs, targets = torch.randn(2, _ROWS, dtype=torch.float64)
    else:
        outputs, targets = 3 * torch.randn(_ROWS, schema.outputs), torch.randint(schema.outputs, (_ROWS,))
    losses = surrogate(outputs.clone().requires_grad_().clone(), targets, 4.0)
    _require_gradient(losses)
    if bounded and not ((losses > -1e-6) & (losses < 1 + 1e-6)).all():
        raise InputError("a bound needs a loss in [0, 1]; scale it, or use objective: gibbs or one of your own")


def _require_gradient(value: Tensor) -> None:
    if not value.requires_grad:
        raise InputError("its result has no gradient; compute it from its arguments with torch's functions")


def check_backbone(settings: PriorSettings, preprocessing: Preprocessing) -> None:
    name, schema = settings.backbone, preprocessing.schema
    if settings.lora and not name:
        raise SettingError("prior.lora", settings.lora, "adapters go on a backbone; name one as prior.backbone")
    if schema.text_positions:
        if not is_on_hub(name):
            raise SettingError("prior.backbone", name, "data.text needs a text encoder, as hf/NAME or hf/FOLDER")
        if settings.backbone_size:
            raise SettingError("prior.backbone_size", settings.backbone_size, "it is for images; remove the key")
    elif name and not is_reference(name) and preprocessing.steps:
        remedy = "it takes pixels in [0, 1] and scales them itself; give images, or set data.standardize: false"
        if schema.kind == "table":
            remedy = "a backbone takes images, or the columns of a table that are listed under data.text"
        raise SettingError("prior.backbone", name, remedy)


def with_tried_encoder(
    preprocessing: Preprocessing, settings: PriorSettings, sources: ModelSources, dataset: Dataset, sample: np.ndarray
) -> Preprocessing:
    """Fit the text steps to the `sample`, for a dry run alone.

    It also says how the texts are read, and how many are cut short.
    """
    if dataset.texts is None:
        return preprocessing
    encoder, schema = sources.text_encoder(settings, torch.device("cpu")), dataset.schema
    with as_setting_error("prior.backbone", settings.backbone):
        frozen = sources.text_encoder(replace(settings, frozen=True, lora={}), torch.device("cpu"))
        assert isinstance(frozen, TextEncoder)
        frozen.check(list(texts_in(sample, schema).flat))
        features = frozen.features(texts_in(sample, schema))
    reading = encoder.tokenizer.reading
    note = (
        f"{settings.backbone} reads up to {reading.max_tokens} tokens of a text, and gives {features.shape[2]} "
        f"features ({' and '.join(reading.pooling)} pooling)"
    )
    if note not in dataset.notes:
        dataset.notes.append(note)
        measured = dataset.texts.at(slice(None, None, 1 + len(dataset.targets) // _MEASURED_TEXTS))
        for position, texts in zip(schema.text_positions, measured.T, strict=True):
            note_unknown_script(schema.columns[position].name, texts, reading.tokenizer, str(settings.backbone))
            if share := np.mean(encoder.tokenizer.tokenize(list(texts))[1]):
                note_once(
                    f"about {max(share, 0.01):.0%} of the texts in {quoted(schema.columns[position].name)} have more "
                    f"than {reading.max_tokens} tokens, and only their beginning is read"
                )
    return encoder.with_steps(preprocessing, features, standardize=True)


def dry_run(
    spec: Spec, dataset: Dataset, rows: Partition, structures: list[PriorSettings], sources: ModelSources
) -> tuple[bool, list[NetworkSize]]:
    """Try each kind of network once. Return whether any starts from pretrained weights, and the size of each."""
    split, version = spec.prior.values("split")[0], spec.versions.preprocessing
    fit_on = partial(fit, dataset, rows, split, standardize=spec.data.standardize, version=version)
    fitted = {bins: fit_on(bins=bins) for bins in {each.bins for each in structures}}
    _check_test_file(spec, dataset, fitted[structures[0].bins])
    sample = dataset.raw_rows(np.resize(rows.training, CHECKED_ROWS))
    for settings in structures:
        check_backbone(settings, fitted[settings.bins])
        if weights_name(settings):
            _require_statement(spec, f"the study starts from {weights_name(settings)}")
    prepared = [(each, with_tried_encoder(fitted[each.bins], each, sources, dataset, sample)) for each in structures]
    for settings, preprocessing in prepared:
        refuse_oversized(settings, preprocessing, sources)
    pretrained, sizes = False, []
    check_user_functions(spec, dataset.schema, sources)
    if is_reference(spec.search.sampler) or is_reference(spec.search.pruning):
        from pbtune.search.sampler import try_search  # it loads Optuna

        try_search(spec, sources)
    terms = spec.terms(spec.vocabulary(dataset), sources)
    try_user_metrics(terms.claims, dataset.targets[np.resize(rows.training, CHECKED_ROWS)])
    _check_coverage(spec, terms, dataset, rows, structures[0])
    for settings, preprocessing in prepared:
        _check_augmentation(settings, dataset)
        build = partial(build_network, settings, preprocessing, sources, reader=spec.versions.reader)
        network = build(seed=spec.seed)
        built_in_weights = (
            bool(code_references(settings))
            and not weights_name(settings)
            and _ignores_the_seed(network, build(seed=spec.seed + 1))
        )
        if built_in_weights:
            _require_statement(spec, "the factory gives the same weights for every seed, so it seems to load them")
        pretrained = pretrained or built_in_weights or bool(weights_name(settings))
        encoded = _check_behaviour(settings, network, sample)
        with random_stream(0, network.device):
            sizes.append(NetworkSize.of(settings, network, encoded))
        if can_try_training(sizes[-1]):
            if code_references(settings):
                _check_builds_alike(settings, network, build(seed=spec.seed))
            check_training(spec, rows, settings, network, encoded, sources)
    return pretrained or True in spec.prior.values("weights_never_saw_data"), sizes


def try_schedules(spec: Spec, open_rows: Dataset, rows: Partition, sources: ModelSources) -> None:
    """Refuse an opening whose schedule would run out, now that it has more `rows`. It could not be run again."""
    prior, posterior = spec.settings_at({})
    if any(map(is_reference, (prior.schedule, posterior.schedule))) or prior.optimizer == LIGHTNING_OPTIMIZER:
        own = partition(open_rows, spec.seed, None)
        version = spec.versions.preprocessing
        fitted = fit(open_rows, own, prior.split, standardize=spec.data.standardize, version=version, bins=prior.bins)
        sample = open_rows.raw_rows(np.resize(own.training, CHECKED_ROWS))
        preprocessing = with_tried_encoder(fitted, prior, sources, open_rows, sample)
        network = build_network(prior, preprocessing, sources, seed=spec.seed, reader=spec.versions.reader)
        with with_error_prefix("an opening trains on more rows, so its schedule must not have a fixed length"):
            check_schedules(spec, rows, network, sources)


def _check_coverage(spec: Spec, terms: Terms, dataset: Dataset, rows: Partition, settings: PriorSettings) -> None:
    """Refuse a coverage that not even the split with the most bound rows could prove."""
    if terms.claims.covers and spec.standing.certified:
        candidates = spec.weights.candidates(NetworkKind.HOLDOUT, settings, settings.stored_epochs[-1])
        sample = Sample.of(dataset, rows.bound_rows(min(spec.prior.values("split"))))
        require_enough_rows(terms.claims, sample, holdout_budget(terms, candidates))


def _check_test_file(spec: Spec, dataset: Dataset, preprocessing: Preprocessing) -> None:
    """Refuse a test file that `predict` would refuse, since its risk would be that of misread rows."""
    for position, step in preprocessing.vocabularies.items():
        column = respelt(dataset.inputs[dataset.given_training_rows :, position], step.aliases(dataset.spellings))
        step.require_known(
            *step.count_known(column), dataset.schema.columns[position].name, f"data.test: {spec.data.test}"
        )


def _check_augmentation(settings: PriorSettings, dataset: Dataset) -> None:
    if not (settings.shift or settings.flip):
        return
    key, value = ("prior.shift", settings.shift) if settings.shift else ("prior.flip", True)
    if len(dataset.schema.shape) != 3:
        raise SettingError(key, value, "only images can be augmented; remove it")
    if settings.fixed_map:
        raise SettingError(key, value, "fixed features are computed once, so they cannot be augmented; remove it")


def _require_statement(spec: Spec, reason: str) -> None:
    if spec.prior.values("weights_never_saw_data") != (True,):
        raise SettingError(
            "prior.weights_never_saw_data",
            False,
            f"{reason}. The certificate is false if those weights saw any of these rows; if not, set it to true",
        )


def _ignores_the_seed(first: Network, second: Network) -> bool:
    pairs = zip(_parameters(first), _parameters(second), strict=True)
    return any(torch.equal(one, other) and len(one.unique()) >= _SMALLEST_TELLING_TENSOR for one, other in pairs)


def _check_builds_alike(settings: PriorSettings, network: Network, twin: Network) -> None:
    """Refuse code whose network is not fixed by the seed and its tensors, which are all that is stored of it."""
    for part, copy in ((network.module, twin.module), (network.fixed_map, twin.fixed_map)):
        if part is not None and copy is not None:
            load_tensors(copy, tensors_of(part))
    if not are_alike(sample_outputs(network), sample_outputs(twin)):
        raise InputError(
            f"{' and '.join(code_references(settings))} builds another network each time, even with the same seed and "
            "weights. Keep whatever it draws in a buffer (register_buffer), or draw it from torch's own generator"
        )


def _parameters(network: Network) -> list[nn.Parameter]:
    return [each for part in (network.module, network.fixed_map) if part is not None for each in part.parameters()]


def _check_behaviour(settings: PriorSettings, network: Network, sample: np.ndarray) -> torch.Tensor:
    """Refuse a network that is no fixed function of one row. Return the sample as its module takes it."""
    cpu = network.device
    with exact_float32(cpu), random_stream(0, cpu):
        encoded = torch.tensor(network.encode(sample) if network.text_encoder else network.preprocessing.apply(sample))
        if network.fixed_map is not None:
            inputs = as_inputs(encoded, network.preprocessing.schema.white, False)
            with as_setting_error("prior.backbone", settings.backbone):
                check_rowwise(network.fixed_map, network.features, inputs)
            encoded = network.features(inputs)
        for parameter in network.module.parameters():
            # A layer that starts at zero would hide all that comes before it.
            parameter.add_(torch.randn_like(parameter), alpha=0.01)
        with as_setting_error("prior.model", settings.model):
            try:
                check_rowwise(network.module, partial(network.call, {}), network.inputs(encoded))
                if code_references(settings):
                    _check_noise(network, network.inputs(encoded))
            except (RuntimeError, IndexError, TypeError) as error:
                raise InputError(f"it fails on real rows with {type(error).__name__}: {error}") from error
    return encoded


def _check_noise(network: Network, inputs: torch.Tensor) -> None:
    check_noise_reaches(network.space, inputs)
    if network.class_count == 2:
        check_single_logit(network.module, inputs)

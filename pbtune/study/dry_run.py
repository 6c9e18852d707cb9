"""Builds each kind of network that a study allows, to refuse now what would fail in every trial."""

from functools import partial

import numpy as np
import torch
from torch import nn

from pbtune.certification.claim_set import try_user_metrics
from pbtune.config.spec import Spec
from pbtune.data.categories import respelt
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import Preprocessing, fit
from pbtune.data.rows import as_inputs
from pbtune.data.split import Partition
from pbtune.errors import InputError, SettingError, as_setting_error
from pbtune.gaussian.noise_checks import check_noise_reaches, check_single_logit
from pbtune.gaussian.rowwise import CHECKED_ROWS, check_rowwise
from pbtune.learning.device import exact_float32, random_stream
from pbtune.learning.hyperparameters import PriorSettings
from pbtune.learning.model_sources import ModelSources, code_references, weights_name
from pbtune.learning.network import Network, build_network
from pbtune.learning.sizes import NetworkSize, can_try_training, refuse_oversized
from pbtune.study.backbone_checks import check_backbone, with_tried_encoder
from pbtune.study.function_checks import check_user_functions
from pbtune.study.training_checks import check_training

_SMALLEST_TELLING_TENSOR = 64


def dry_run(
    spec: Spec, dataset: Dataset, rows: Partition, structures: list[PriorSettings], sources: ModelSources
) -> tuple[bool, list[NetworkSize]]:
    """Returns whether any network starts from pretrained weights, and the size of each."""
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
    claims = spec.terms(spec.vocabulary(dataset), sources).claims
    try_user_metrics(claims, dataset.targets[np.resize(rows.training, CHECKED_ROWS)])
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
            check_training(spec, rows, settings, network, encoded, sources)
    return pretrained or True in spec.prior.values("weights_never_saw_data"), sizes


def _check_test_file(spec: Spec, dataset: Dataset, preprocessing: Preprocessing) -> None:
    """Refuse a test file that `predict` would refuse, since its risk would be that of misread rows."""
    for position, step in preprocessing.vocabularies.items():
        column = respelt(dataset.inputs[dataset.given_training_rows :, position], step.aliases(dataset.spellings))
        step.require_known(column, dataset.schema.columns[position].name, f"data.test: {spec.data.test}")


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
    pairs = zip(_modules(first).parameters(), _modules(second).parameters(), strict=True)
    return any(torch.equal(one, other) and len(one.unique()) >= _SMALLEST_TELLING_TENSOR for one, other in pairs)


def _modules(network: Network) -> nn.Module:
    return nn.ModuleList([network.module, *([] if network.fixed_map is None else [network.fixed_map])])


def _check_behaviour(settings: PriorSettings, network: Network, sample: np.ndarray) -> torch.Tensor:
    """Refuses a network that is no fixed function of one row. Returns the sample as its module takes it."""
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

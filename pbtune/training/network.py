"""Puts together the network that prior-side settings describe."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from pbtune.certification.tasks import Task, task_of_classes
from pbtune.common.hashing import seed_of
from pbtune.common.usercode import argument_names, is_reference
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.rows import as_inputs, evaluation_batch_size, in_full_batch
from pbtune.data.versions import NEWEST_READER, READERS
from pbtune.errors import InputError, SettingError, as_setting_error
from pbtune.gaussian.module_output import features_in, read_output
from pbtune.gaussian.weights import WeightSpace, load_tensors, select_parameters
from pbtune.models.backbone import Backbone
from pbtune.models.placement import first_call, keeping_ties, move, on_meta
from pbtune.models.registry import FEATURE_MAPS, call_factory
from pbtune.training.device import exact_float32, random_stream
from pbtune.training.fine_tuning import FineTuned, add_adapters
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.model_sources import ModelSources, as_weights_error
from pbtune.training.published_backbones import image_backbone
from pbtune.training.text_backbone import TextBackbone
from pbtune.training.text_encoder import TextEncoder, TextTokens, table_inputs, texts_in
from pbtune.training.weight_names import start_from

_CPU = torch.device("cpu")
_CHUNK_VALUES, _MOST_CHUNK_ROWS = 1 << 21, 2048


@dataclass(frozen=True)
class Network:
    """The steps from raw rows to predictions: the text encoder, the preprocessing, the fixed map and the module."""

    preprocessing: Preprocessing
    fixed_map: nn.Module | None
    space: WeightSpace
    channels_last: bool
    device: torch.device
    text_encoder: TextEncoder | TextTokens | None = None
    frozen_names: frozenset[str] = frozenset()  # of the parameters that the prior does not train
    is_built_in: bool = False  # whether the module is pbtune's own code alone

    @property
    def module(self) -> nn.Module:
        return self.space.module

    @property
    def task(self) -> Task:
        return task_of_classes(self.preprocessing.schema.classes)

    @property
    def class_count(self) -> int | None:
        return _class_count(self.preprocessing)

    @property
    def chunk_rows(self) -> int:
        """Return how many raw rows to encode at a time: few bytes of them, but whole evaluation batches."""
        shape = self.preprocessing.shape
        batch = self._batch_size_of(self.module if self.fixed_map is None else self.fixed_map, shape)
        return batch * max(1, min(_MOST_CHUNK_ROWS, _CHUNK_VALUES // math.prod(shape)) // batch)

    def frozen_among(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in tensors.items() if name in self.frozen_names}

    def call(self, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        """Return the module's logit for each class, or its one number, with these weights in place of its own."""
        returned = self.space.call(weights, inputs)
        return read_output(returned, len(inputs), self.class_count, training=self.module.training)

    def features(self, inputs: Tensor) -> Tensor:
        """Return what the fixed map makes of a batch."""
        assert self.fixed_map is not None
        with torch.jit.optimized_execution(False):  # TorchScript would round otherwise after its first calls
            return features_in(self.fixed_map(inputs), len(inputs))

    def encode(self, raw: np.ndarray) -> np.ndarray:
        """Apply all that comes before the module and can be computed once, in float32."""
        if self.text_encoder is not None:
            features = self.text_encoder.features(texts_in(raw, self.preprocessing.schema))
            return table_inputs(self.preprocessing, raw, features)
        rows = self.preprocessing.apply(raw)
        if (fixed_map := self.fixed_map) is None:
            return rows
        size, white = self._batch_size_of(fixed_map, rows.shape[1:]), self.preprocessing.schema.white

        def mapped(batch: Tensor) -> Tensor:
            return self.features(as_inputs(batch, white, isinstance(fixed_map, Backbone)))

        with exact_float32(self.device):
            batches = (torch.tensor(rows[start : start + size]) for start in range(0, len(rows), size))
            return torch.cat([in_full_batch(mapped, batch.to(self.device), size).cpu() for batch in batches]).numpy()

    def batch_size(self, shape: tuple[int, ...]) -> int:
        """Return how many encoded rows of this shape the module evaluates at once."""
        return self._batch_size_of(self.module, shape)

    def _batch_size_of(self, module: nn.Module, shape: tuple[int, ...]) -> int:
        first = getattr(module, "backbone", module)
        if isinstance(first, TextBackbone):
            return first.EVALUATED_ROWS
        if isinstance(first, Backbone):
            shape = (3, first.side, first.side)  # it enlarges small images
        return evaluation_batch_size(shape, self.device, tokens=self.preprocessing.schema.kind == "tokens")

    def inputs(self, encoded: Tensor) -> Tensor:
        return as_inputs(encoded, self.preprocessing.schema.white, self.channels_last)

    def readings(self, outputs: Tensor) -> Tensor:
        """Return outputs as predictions are read from them: as logits, or as values in the target's units."""
        return self.task.readings(outputs, self.preprocessing.target_center, self.preprocessing.target_scale)


def build_network(
    settings: PriorSettings,
    preprocessing: Preprocessing,
    sources: ModelSources,
    *,
    seed: int,
    device: torch.device = _CPU,
    start: Mapping[str, Tensor] | None = None,
    reader: int = NEWEST_READER,
) -> Network:
    """Build the untrained network, in evaluation mode. It sees no row: shapes are found by running on zeros.

    `start` takes the place of the given weights, for a caller who is about to load its own. `reader` is the
    study's version of how names are read.
    """
    by_first_name = READERS[reader].resolves_layer_names
    zeros, outputs = _zero_rows(preprocessing), preprocessing.schema.outputs
    encoder = sources.text_encoder(settings, device) if preprocessing.schema.text_positions else None

    def front_and_features() -> tuple[nn.Module | None, Tensor]:
        with random_stream(seed_of(seed, "fixed map", settings.fixed_map), _CPU):
            return _front(settings, sources, zeros, start, reader)

    front: nn.Module | None
    if encoder is not None and settings.tunes_backbone:
        with random_stream(seed_of(seed, "text backbone"), _CPU), as_setting_error("prior.backbone", settings.backbone):
            card = sources.card(str(settings.backbone), for_text=True)
            front = TextBackbone(card, _weights(settings, sources, start), preprocessing)
            encoded = _features_of_zeros(front, zeros)
    elif encoder is not None:
        front, encoded = None, zeros
    elif start is None and has_frozen_published_backbone(settings):
        key = (settings.fixed_map, zeros.shape, seed, device, reader)
        front, encoded = sources.kept("backbone", key, front_and_features)
    else:
        front, encoded = front_and_features()
    # A stream each, since a library may draw numbers when it is first imported and not again.
    with (
        random_stream(seed_of(seed, "import", settings.seed_key), _CPU),
        as_setting_error("prior.model", settings.model),
    ):
        factory = sources.factory(settings.model)
    with (
        random_stream(seed_of(seed, "model", settings.seed_key), _CPU),
        as_setting_error("prior.model", settings.model),
    ):
        module = call_factory(factory, settings.model_args, tuple(encoded.shape[1:]), outputs)
        read_output(_output_on_zeros(module, encoded), len(encoded), _class_count(preprocessing))
    if not settings.backbone and (given := _weights(settings, sources, start)):
        with as_setting_error("prior.weights", settings.weights):
            start_from(module, given, reader=reader)
    if front is not None and settings.fixed_map is None:
        if settings.lora:
            with random_stream(seed_of(seed, "adapters", settings.seed_key), _CPU):
                add_adapters(front, settings.lora)
        module, front, encoded = FineTuned.of(front, module), None, zeros
    with as_setting_error("prior.train_only", list(settings.train_only) or None):
        trained = set(select_parameters(module, settings.train_only, by_first_name=by_first_name))
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name in trained)
    channels_last = encoded.ndim == 4 and _takes_channels_last(module, encoded)
    with as_setting_error("prior.noise_on", list(settings.noise_on)):
        space = WeightSpace(move(module, device), settings.noise_on, by_first_name=by_first_name)
    frozen = frozenset(name for name, each in module.named_parameters(remove_duplicate=False) if not each.requires_grad)
    fixed_map = None if front is None else move(front, device)
    is_built_in = not (is_reference(settings.model) or settings.tunes_backbone)
    return Network(preprocessing, fixed_map, space, channels_last, device, encoder, frozen, is_built_in)


def has_frozen_published_backbone(settings: PriorSettings) -> bool:
    return bool(settings.backbone and not settings.tunes_backbone and not is_reference(settings.backbone))


def exported_network(
    settings: PriorSettings,
    preprocessing: Preprocessing,
    sources: ModelSources,
    tensors: Mapping[str, Tensor],
    fixed_tensors: Mapping[str, Tensor],
    *,
    seed: int,
    device: torch.device,
    reader: int,
) -> Network:
    """Build a network from its exported tensors. Certifying measures this one, so it is the one that users load."""
    network = build_network(settings, preprocessing, sources, seed=seed, device=device, start={}, reader=reader)
    load_tensors(network.module, tensors)
    if network.fixed_map is not None:
        load_tensors(network.fixed_map, fixed_tensors)
    return network


def count_values(settings: PriorSettings, preprocessing: Preprocessing, sources: ModelSources) -> int:
    """Count a network's weights and buffered values, on the meta device, which allocates nothing.

    Of a network that cannot be built there, it counts the parts that could.
    """
    parts: list[nn.Module] = []
    # Whatever is really wrong with it, the real build reports.
    with suppress(Exception), random_stream(0, _CPU), warnings.catch_warnings(action="ignore"):
        factory = sources.factory(settings.model)
        with on_meta():
            zeros = _zero_rows(preprocessing)
            if not preprocessing.schema.text_positions:
                front = _backbone(settings, sources, zeros, {}, 2) if settings.backbone else _features(settings, zeros)
                if front is not None:
                    parts.append(front)
                    zeros = _features_of_zeros(front, zeros)
            shape, outputs = tuple(zeros.shape[1:]), preprocessing.schema.outputs
            parts.append(module := call_factory(factory, settings.model_args, shape, outputs))
            if any(map(is_lazy, module.parameters())):
                _output_on_zeros(module, zeros)
    return sum(each.numel() for part in parts for each in (*part.parameters(), *part.buffers()) if not is_lazy(each))


def _zero_rows(preprocessing: Preprocessing) -> Tensor:
    dtype = torch.int64 if preprocessing.schema.kind == "tokens" else torch.float32
    return torch.zeros(2, *preprocessing.shape, dtype=dtype)


def _weights(
    settings: PriorSettings, sources: ModelSources, start: Mapping[str, Tensor] | None
) -> Mapping[str, Tensor]:
    with as_weights_error(settings):
        return sources.starting_weights(settings) if start is None else start


def _front(
    settings: PriorSettings, sources: ModelSources, zeros: Tensor, start: Mapping[str, Tensor] | None, reader: int
) -> tuple[nn.Module | None, Tensor]:
    """Return the backbone or the feature map, if any, and what it makes of `zeros`."""
    if settings.backbone:
        front = _backbone(settings, sources, zeros, _weights(settings, sources, start), reader)
        with as_setting_error("prior.backbone", settings.backbone):
            return front, _features_of_zeros(front, zeros)
    maps = _features(settings, zeros)
    with as_setting_error("prior.features", settings.features):
        return maps, zeros if maps is None else _features_of_zeros(maps, zeros)


def _backbone(
    settings: PriorSettings, sources: ModelSources, zeros: Tensor, start: Mapping[str, Tensor], reader: int
) -> nn.Module:
    name = str(settings.backbone)
    with as_setting_error("prior.backbone", name):
        if not is_reference(name):
            return image_backbone(settings, sources, start, reader)
        backbone = call_factory(sources.factory(name), {}, tuple(zeros.shape[1:]), 0)
    if start:
        with as_weights_error(settings):
            start_from(backbone, start, reader=reader)
    return backbone


def _features(settings: PriorSettings, zeros: Tensor) -> nn.Module | None:
    factories = FEATURE_MAPS[settings.features]
    # Any map's arguments are allowed, since `features` may be searched.
    known = {name for each in FEATURE_MAPS.values() for part in each for name in argument_names(part)} - {"input_shape"}
    for name, value in settings.feature_args.items():
        if name not in known:
            raise SettingError(f"prior.feature_args.{name}", value, f"use one of {', '.join(sorted(known))}")
    maps = []
    with as_setting_error("prior.features", settings.features):
        for factory in factories:
            own = {name: value for name, value in settings.feature_args.items() if name in argument_names(factory)}
            maps.append(call_factory(factory, own, tuple(zeros.shape[1:]), 0))
            zeros = _features_of_zeros(maps[-1], zeros)
    return nn.Sequential(*maps).eval() if maps else None


def _output_on_zeros(module: nn.Module, zeros: Tensor) -> Any:
    try:
        with torch.no_grad():
            return first_call(module.eval(), zeros.clone())
    except Exception as error:
        problem = f"it fails on rows of shape {tuple(zeros.shape[1:])} with {type(error).__name__}: {error}"
        raise InputError(problem) from error


def _features_of_zeros(front: nn.Module, zeros: Tensor) -> Tensor:
    return features_in(_output_on_zeros(front, zeros), len(zeros))


def _class_count(preprocessing: Preprocessing) -> int | None:
    return len(task_of_classes(preprocessing.schema.classes).classes) or None


def _takes_channels_last(module: nn.Module, zeros: Tensor) -> bool:
    """Switch the module to the faster layout, unless it fails there, as one that calls `view` may.

    Return whether it was switched.
    """
    try:
        with keeping_ties(module):
            module.to(memory_format=torch.channels_last)
        _output_on_zeros(module, as_inputs(zeros, 1, True))
    except (InputError, RuntimeError):
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
        return False
    return True

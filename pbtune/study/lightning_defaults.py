"""Makes a LightningModule's own training methods the defaults, or refuses where it is unclear what the user means."""

from contextlib import suppress
from pathlib import Path

import torch

from pbtune.common.usercode import is_reference
from pbtune.config.document import Document, overridden
from pbtune.config.space import given_paths
from pbtune.config.spec import Spec
from pbtune.data.dataset import Schema
from pbtune.errors import InputError, SettingError
from pbtune.models.registry import call_factory
from pbtune.training import lightning
from pbtune.training.device import random_stream
from pbtune.training.hyperparameters import LIGHTNING_OPTIMIZER, LIGHTNING_STEP, PriorSettings
from pbtune.training.model_sources import ModelSources

# For each method: the key that takes its place, and the keys that it would make idle.
_KEYS = {
    LIGHTNING_STEP: ("step", ("surrogate", "label_smoothing", "class_weights")),
    LIGHTNING_OPTIMIZER: ("optimizer", ("lr", "schedule", "weight_decay")),
}


def with_lightning_defaults(document: Document, spec: Spec, schema: Schema, base: Path) -> Document:
    """Return the study file with `prior.step` and `prior.optimizer` set to the methods that its models have."""
    if spec.standing.rows is None:  # a study of format 1 or 2 goes on as it began
        return document
    sources, paths = ModelSources(base, frozen=False), given_paths(document.get("prior"))
    models = [
        (given, _methods_of(each, schema, sources))
        for leaf, given in zip(spec.prior.leaves, paths, strict=True)
        for each in leaf.examples(("model",))
    ]
    for method, (key, idle) in _KEYS.items():
        undecided = [(given, methods) for given, methods in models if key not in given]
        if not any(method in methods for _, methods in undecided):
            continue
        clash = next((f"prior.{name}" for given, _ in undecided for name in idle if name in given), None)
        if clash or not all(method in methods for _, methods in undecided):
            own = "null for pbtune's own loss" if key == "step" else "an optimiser such as adamw"
            problem = f"the model has {method}, which {f'would ignore {clash}' if clash else 'the others lack'}"
            raise SettingError(f"prior.{key}", None, f"{problem}. Set this key to {method}, to {own}, or to your code")
        document = overridden(document, {f"prior.{key}": method})
    paths = given_paths(document.get("prior"))
    if all(each.get("optimizer") == LIGHTNING_OPTIMIZER and "lr" not in each for each in paths):
        document = overridden(document, {"prior.lr": PriorSettings().lr})  # it is idle, so it is not searched
    return document


def _methods_of(settings: PriorSettings, schema: Schema, sources: ModelSources) -> set[str]:
    with suppress(InputError), random_stream(0, torch.device("cpu")):  # the dry run says what is wrong
        factory = sources.factory(settings.model)
        if is_reference(settings.model) and lightning.is_imported():
            return lightning.own_methods(call_factory(factory, settings.model_args, schema.shape, schema.outputs))
    return set()

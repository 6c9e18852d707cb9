"""The built-in models and feature maps, and how any factory is called."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from pbtune.errors import InputError
from pbtune.models.convnet import convnet
from pbtune.models.dense import linear, mlp
from pbtune.models.features import OrientedGradients, RandomFourier
from pbtune.models.paper import allconv, resnet20

Factory = Callable[..., nn.Module]

MODELS: dict[str, Factory] = {
    "linear": linear,
    "mlp": mlp,
    "convnet": convnet,
    "allconv": allconv,
    "resnet20": resnet20,
}

FEATURE_MAPS: dict[str, tuple[Factory, ...]] = {
    "none": (),
    "gradients": (OrientedGradients,),
    "fourier": (RandomFourier,),
    "gradients+fourier": (OrientedGradients, RandomFourier),
}


def argument_names(factory: Factory) -> set[str]:
    try:
        return set(inspect.signature(factory).parameters)
    except ValueError:
        return set()


def call_factory(
    factory: Factory, arguments: Mapping[str, Any], input_shape: tuple[int, ...], outputs: int
) -> nn.Module:
    """Calls `factory` with `arguments`, and with those facts of the data that its signature names."""
    facts = {
        "input_shape": input_shape,
        "in_features": math.prod(input_shape),
        "in_channels": input_shape[0],
        "outputs": outputs,
        "out_features": outputs,
        "num_classes": outputs,
    }
    wanted = argument_names(factory)
    try:
        module = factory(**{name: fact for name, fact in facts.items() if name in wanted} | dict(arguments))
    except Exception as error:
        own = ", ".join(sorted(wanted - set(facts))) or "none"
        raise InputError(
            f"building it raised {type(error).__name__}: {error} (its arguments: {own})"
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"the factory returned a {type(module).__name__}, not a torch.nn.Module")
    return module.float()

"""The built-in models and feature maps, and how any factory is called."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from pbtune.common.usercode import argument_names, call_with_offered
from pbtune.errors import InputError
from pbtune.models.convnet import convnet
from pbtune.models.dense import Ensemble, linear, mlp, tabular
from pbtune.models.features import Deskew, HogDct, OrientedGradients, RandomFourier
from pbtune.models.paper import allconv, resnet20
from pbtune.models.placement import keeping_ties, run_plainly, without_gpus

Factory = Callable[..., nn.Module]

MODELS: dict[str, Factory] = {
    "linear": linear,
    "mlp": mlp,
    "tabular": tabular,
    "ensemble": Ensemble,
    "convnet": convnet,
    "allconv": allconv,
    "resnet20": resnet20,
}

FEATURE_MAPS: dict[str, tuple[Factory, ...]] = {
    "none": (),
    "gradients": (OrientedGradients,),
    "fourier": (RandomFourier,),
    "gradients+fourier": (OrientedGradients, RandomFourier),
    "hog-dct": (HogDct,),
    "deskew": (Deskew,),
    "deskew+hog-dct": (Deskew, HogDct),
}

_built = WeakIdKeyDictionary()


def call_factory(
    factory: Factory, arguments: Mapping[str, Any], input_shape: tuple[int, ...], outputs: int
) -> nn.Module:
    """Call `factory` with `arguments`, and with those facts of the data that its signature names.

    What it puts on a GPU stays on the CPU, so that a seed gives the same weights on every machine.
    """
    facts = {
        "input_shape": input_shape,
        "in_features": math.prod(input_shape),
        "in_channels": input_shape[0],
        "outputs": outputs,
        "out_features": outputs,
        "num_classes": outputs,
    }
    try:
        with without_gpus():
            module = call_with_offered(factory, (), facts, arguments)
    except Exception as error:
        if "process group" in str(error):
            raise InputError(
                "a trial is one process; return the plain module, without DistributedDataParallel"
            ) from error
        own = ", ".join(sorted(argument_names(factory) - set(facts))) or "none"
        raise InputError(f"building it raised {type(error).__name__}: {error} (its arguments: {own})") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"the factory returned a {type(module).__name__}, not a torch.nn.Module")
    _make_private(module)
    with keeping_ties(module):
        return run_plainly(module).float()


def _make_private(module: nn.Module) -> None:
    """Give a module tensors of its own, and refuse a layer that was returned before.

    A tensor that two networks share would carry one split's rows into another split's prior.
    """
    holders = [part for part in module.modules() if [*part.parameters(False), *part.buffers(False)]]
    for owned in (*holders, *module.parameters()):
        if owned in _built:
            raise InputError(
                "the factory returns a layer that it has returned before, so priors would not start afresh; "
                "build every layer inside it, or return copy.deepcopy of it"
            )
        _built[owned] = True
    for parameter in module.parameters():
        if not nn.parameter.is_lazy(parameter):
            parameter.data = parameter.data.clone()
    copies = {id(buffer): buffer.clone() for buffer in module.buffers() if not nn.parameter.is_lazy(buffer)}
    for holder in holders:
        for name, buffer in list(holder.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(holder, name, copies.get(id(buffer), buffer))

"""A module's tensors: all of them by name, and chosen parameters as one flat vector."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pbtune.errors import InputError
from pbtune.gaussian.references import Substitution, held_elsewhere


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy on the CPU of every parameter and buffer; a tied one appears under each of its names."""
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in _named(module).items()}


def load_tensors(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    own = _named(module)
    expected = {name: tensor.shape for name, tensor in own.items()}
    if expected != {name: tensor.shape for name, tensor in tensors.items()}:
        raise InputError("the model's tensors differ in name or shape from the stored ones; did its code change?")
    with torch.no_grad():
        for name, tensor in own.items():
            tensor.copy_(tensors[name])
    drop_caches(module)


def drop_caches(module: nn.Module) -> None:
    """Make a module drop what it has cached of its weights for evaluation, which it does on a change of mode."""
    training = module.training
    module.train()
    module.train(training)


def same_bits(first: Tensor, second: Tensor) -> bool:
    """Tell whether two tensors have the same bits. Unlike torch.equal, this holds for a NaN and itself."""
    return (first.shape, first.dtype) == (second.shape, second.dtype) and torch.equal(
        first.reshape(-1).view(torch.uint8), second.reshape(-1).view(torch.uint8)
    )


def _named(module: nn.Module) -> dict[str, Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict((*parameters, *module.named_buffers(remove_duplicate=False)))


def select_parameters(module: nn.Module, patterns: Sequence[str], *, by_first_name: bool = True) -> list[str]:
    """Name the parameters that glob patterns or submodule names pick; without any, all that are trainable.

    Unless the module has something of that name, `adapters` are LoRA's, and `head` is the last layer with parameters.
    A layer's second name does not make it the last, unless `by_first_name` is off, as reader 1's posteriors need.
    """
    aliases = dict(module.named_parameters(remove_duplicate=False))
    picked = set() if patterns else {id(tensor) for tensor in aliases.values() if tensor.requires_grad}
    for pattern in patterns:
        names = [name for name in aliases if fnmatchcase(name, pattern) or name.startswith(pattern + ".")]
        if not names and pattern == "adapters":
            names = [name for name in aliases if ".lora_" in name]
        if not names and pattern == "head" and aliases:
            layers = module.named_modules(remove_duplicate=by_first_name)
            last_layer = [name for name, layer in layers if [*layer.parameters(recurse=False)]][-1]
            names = [name for name in aliases if name.rpartition(".")[0] == last_layer]
        if not names:
            raise InputError(f"{pattern!r} names no parameter; the last are {', '.join(list(aliases)[-6:])}")
        picked |= {id(aliases[name]) for name in names}
    chosen = [name for name, tensor in module.named_parameters() if id(tensor) in picked]
    if not chosen:
        raise InputError("the model has no trainable parameter")
    return chosen


class _Running(nn.Module):
    """Holds a module, and calls a function that uses it."""

    def __init__(self, module: nn.Module, function: Callable[[], Any]) -> None:
        super().__init__()
        self.add_module("0", module)  # as it is named in a Sequential
        self._function = function

    def forward(self) -> Any:
        return self._function()


class WeightSpace:
    """The parameters that get noise, as one vector. Calling it never changes the module's own."""

    def __init__(self, module: nn.Module, patterns: Sequence[str] = (), *, by_first_name: bool = True) -> None:
        self.module, named = module, dict(module.named_parameters())
        self.names = select_parameters(module, patterns, by_first_name=by_first_name)
        self.parameters = [named[name] for name in self.names]
        self.sizes = [parameter.numel() for parameter in self.parameters]
        self.size = sum(self.sizes)
        self.scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules())
        # torch's functional_call refuses TorchScript and DataParallel, though it can run them as a part of another.
        self._holder = nn.Sequential(module)
        # Each place once: replacing one twice would lose the original. A layer's second name, and its shallow copy,
        # have the same places as the layer.
        layers = {id(vars(each).get("_parameters", each)): (path, each) for path, each in self._holder.named_modules()}
        names = {id(parameter): name for name, parameter in zip(self.names, self.parameters, strict=True)}
        self.places: dict[str, list[str]] = {name: [] for name in self.names}
        for path, layer in layers.values():
            for attribute, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
                if id(parameter) in names:
                    self.places[names[id(parameter)]].append(f"{path}.{attribute}")
        self._held_elsewhere = {names[each]: named[names[each]] for each in held_elsewhere(module) & names.keys()}

    def flatten(self) -> Tensor:
        return torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters])

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = zip(self.names, flat.split(self.sizes), self.parameters, strict=True)
        return {name: piece.view(parameter.shape) for name, piece, parameter in pieces}

    def call(self, weights: dict[str, Tensor], inputs: Tensor) -> Any:
        """Return the module's output with these weights in every use of their parameters."""
        return self._call(self._holder, weights, (inputs,))

    def run(self, weights: dict[str, Tensor], function: Callable[[], Any]) -> Any:
        """Return what a function gives while the module has these weights in the place of its own."""
        return self._call(_Running(self.module, function), weights, ())

    def _call(self, holder: nn.Module, weights: dict[str, Tensor], inputs: tuple[Tensor, ...]) -> Any:
        placed = {place: tensor for name, tensor in weights.items() for place in self.places[name]}
        if not (self.scripted or (weights and self._held_elsewhere)):
            return functional_call(holder, placed, inputs, tie_weights=False)
        with ExitStack() as stack:
            if self.scripted:  # its optimiser would fuse kernels after a few calls, and so change the rounding
                stack.enter_context(torch.jit.optimized_execution(False))
            if weights and self._held_elsewhere:
                stack.enter_context(
                    Substitution({id(old): weights[name] for name, old in self._held_elsewhere.items()})
                )
            return functional_call(holder, placed, inputs, tie_weights=False)

    def tensors_at(self, flat: Tensor) -> dict[str, Tensor]:
        """Return all the module's tensors, with `flat` in the place of those that get noise."""
        return substituted(tensors_of(self.module), self.aliases(), flat)

    def aliases(self) -> list[list[str]]:
        """Return the names of each parameter in the vector, in order; a tied one has several."""
        named = _named(self.module)
        return [[name for name in named if named[name] is parameter] for parameter in self.parameters]


def substituted(tensors: Mapping[str, Tensor], aliases: list[list[str]], flat: Tensor) -> dict[str, Tensor]:
    pieces = flat.split([tensors[names[0]].numel() for names in aliases])
    return dict(tensors) | {
        name: piece.view(tensors[name].shape).clone()
        for names, piece in zip(aliases, pieces, strict=True)
        for name in names
    }


def tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    content = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        content.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        content.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()


def module_digest(module: nn.Module) -> str:
    """Return the hash of `tensors_of` a module, without holding a copy of them all."""
    return tensor_digest(_named(module))

"""Puts a user's module on the device that pbtune chooses, whichever GPU its own code names."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_CPU, _META = torch.device("cpu"), torch.device("meta")
_building_on = ContextVar("building_on", default=_CPU)


class _Redirect(TorchFunctionMode):
    """Sends to `target` whatever `.cuda()`, `.to(..)` or `device=` would put on a GPU."""

    def __init__(self, target: torch.device) -> None:
        super().__init__()
        self.target, self.was_needed = target, False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        named = dict(kwargs or {})
        if func is Tensor.cuda:
            func, args, named = Tensor.to, (args[0], "cuda"), {}
        if func is Tensor.to and len(args) > 1:
            args = (args[0], self._instead_of(args[1]), *args[2:])
        if "device" in named:
            named["device"] = self._instead_of(named["device"])
        return func(*args, **named)

    def _instead_of(self, place: Any) -> Any:
        if type(place) is int or (isinstance(place, str | torch.device) and str(place).startswith("cuda")):
            self.was_needed = True
            return self.target
        return place


class _RealImports(TorchFunctionMode):
    """A context in which imports make real tensors.

    A library that a factory imports stays imported, so the tensors in its globals must be real.
    """

    def __init__(self) -> None:
        super().__init__()
        self._imports_around = _open_imports()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        with _CPU if _open_imports() > self._imports_around else _META:
            return func(*args, **kwargs or {})


def _open_imports() -> int:
    return sum(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in traceback.walk_stack(None))


def without_gpus() -> _Redirect:
    """Return a context in which code that names a GPU gets the CPU, or inside `on_meta` the meta device."""
    return _Redirect(_building_on.get())


@contextmanager
def on_meta() -> Iterator[None]:
    """Enter a context in which new tensors have a shape and no memory."""
    token = _building_on.set(_META)
    try:
        with _RealImports():
            yield
    finally:
        _building_on.reset(token)


def first_call(module: nn.Module, inputs: Tensor) -> Any:
    """Run a module away from any GPU. If its forward pass names one, it follows its inputs' device from now on."""
    with without_gpus() as redirect:
        outputs = module(inputs)
    if redirect.was_needed:
        module.forward = partial(_beside_inputs, module.forward)
    return outputs


def _beside_inputs(forward: Callable[[Tensor], Any], inputs: Tensor) -> Any:
    if inputs.is_cuda and inputs.device.index == torch.cuda.current_device():
        return forward(inputs)  # the redirection costs time in every operation
    with _Redirect(inputs.device):
        return forward(inputs)


def run_plainly(module: nn.Module) -> nn.Module:
    """Make DataParallel, DistributedDataParallel and torch.compile only call what they wrap. No name changes.

    A trial has one device, and a compiled kernel may round otherwise than the one that a user later gets.
    """
    for part in module.modules():
        if isinstance(part, nn.DataParallel | nn.parallel.DistributedDataParallel):
            part.forward = part.module.__call__  # type: ignore[method-assign]
        elif (compiled := dict(part.named_children()).get("_orig_mod")) is not None:
            part.forward = compiled.__call__
        vars(part).pop("_compiled_call_impl", None)  # what `Module.compile` sets
    return module


@contextmanager
def keeping_ties(module: nn.Module) -> Iterator[None]:
    """Keep shared buffers shared across `Module.to` and its like, which give each layer a copy of its own."""
    places: dict[int, list[tuple[nn.Module, str]]] = {}
    for part in module.modules():
        for name, buffer in part.named_buffers(recurse=False, remove_duplicate=False):
            places.setdefault(id(buffer), []).append((part, name))
    yield
    for first, *others in places.values():
        for part, name in others:
            setattr(part, name, getattr(*first))


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """Move a module, and the tensors that it keeps as plain attributes, which `Module.to` leaves behind."""
    with keeping_ties(module):
        module.to(device)
    for part in module.modules():
        vars(part).update({name: each.to(device) for name, each in vars(part).items() if isinstance(each, Tensor)})
    return module

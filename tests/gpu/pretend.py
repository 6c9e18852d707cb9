"""A pretend GPU: the CPU does the arithmetic, on tensors that say they are on cuda:0 and keep CUDA's rules.

It refuses operands on two devices, has its own random stream, rounds a little differently, runs out of memory, and
counts the times that the host would wait. It knows nothing of cuDNN, autocast or CUDA graphs.
"""

import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pbtune.theory import kl_table

GPU = torch.device("cuda", 0)
GIB = 1 << 30

_WHEREABOUTS = {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}
_READ_BY_THE_HOST = {
    *("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"),
    *("nonzero", "unique", "bincount", "masked_select"),  # the result's size depends on the values
}
_ROUNDED_OTHERWISE = {"linear", "conv2d"}
_RANDOM = {"rand", "randn", "randint", "randperm"}


@dataclass
class Card:
    total: int = 16 * GIB
    held_by_others: int = 0
    fraction: float = 1.0
    waits: int = 0
    products: int = 0
    generator: torch.Generator = field(default_factory=torch.Generator)
    _blocks: weakref.WeakKeyDictionary = field(default_factory=weakref.WeakKeyDictionary)

    @property
    def allocated(self):
        return sum(self._blocks.values())

    def has(self, tensor):
        return not torch.nn.parameter.is_lazy(tensor) and tensor.untyped_storage() in self._blocks

    def adopt(self, result):
        for tensor in _tensors_in(result):
            self._blocks[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        return result

    def make_room(self, size):
        if self.allocated + size > min(self.fraction * self.total, self.total - self.held_by_others):
            raise torch.OutOfMemoryError("CUDA out of memory")


def _tensors_in(thing):
    if isinstance(thing, Tensor):
        return [thing]
    return [each for part in thing for each in _tensors_in(part)] if isinstance(thing, tuple | list) else []


class _Rules(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        card, name, named = self.card, func.__name__, dict(kwargs or {})
        if func in (Tensor.to, Tensor.cuda, Tensor.cpu):
            return self._transfer(args[0], args[1:] if func is Tensor.to else (name,), named)
        if name.startswith(("_parse_to", "_has_compatible", "_group_tensors")) or name in ("__set__", "device"):
            return func(*args, **named)
        operands = _tensors_in([*args, *named.values()])
        places = [card.has(each) for each in operands]
        if name == "copy_":
            card.waits += places[0] != places[1]
            return func(*args, **named)
        if there := any(places):
            if name == "__get__" and func.__self__ in _WHEREABOUTS:
                return _WHEREABOUTS[func.__self__]
            self._check(name, operands, places)
        if named.get("device") is not None and torch.device(named["device"]).type != "meta":
            there, named["device"] = torch.device(named["device"]).type == "cuda", "cpu"
            card.waits += there and name in ("tensor", "as_tensor")
        if not there:
            return func(*args, **named)
        if named.get("generator") is not None:
            raise RuntimeError("a generator of the CPU cannot draw on cuda:0")
        if name == "empty":
            card.make_room(func(*args, **named | {"device": "meta"}).nbytes)
        if name == "randn_like":
            return card.adopt(torch.empty_like(args[0]).normal_(generator=card.generator))
        result = func(*args, **named | ({"generator": card.generator} if name in _RANDOM else {}))
        if name in _ROUNDED_OTHERWISE:
            card.products += 1
            result = result * (1 + 2**-22)
        return card.adopt(result)

    def _check(self, name, operands, places):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on cuda:0 cannot become a numpy array")
        on_host = [each for each, there in zip(operands, places, strict=True) if not there and each.ndim]
        indexed = name in ("__getitem__", "__setitem__") and places[0]
        if on_host and not (indexed and not any(each.is_floating_point() for each in on_host)):
            raise RuntimeError(f"{name} got tensors on cuda:0 and on the cpu")
        masked = name == "__getitem__" and any(each.dtype == torch.bool for each in operands[1:])
        self.card.waits += bool(on_host) or masked or name in _READ_BY_THE_HOST

    def _transfer(self, tensor, args, named):
        card, given = self.card, [*args, *named.values()]
        here = there = card.has(tensor)
        dtype = next((each for each in given if isinstance(each, torch.dtype)), tensor.dtype)
        for each in given:
            if isinstance(each, Tensor):
                there, dtype = card.has(each), each.dtype
            elif isinstance(each, str | torch.device):
                there = torch.device(each).type == "cuda"
        if there and not here:
            card.make_room(tensor.nbytes)
        card.waits += here != there and not (there and named.get("non_blocking"))
        layout = named.get("memory_format") or torch.preserve_format
        moved = tensor.to(dtype, copy=named.get("copy", False) or here != there, memory_format=layout)
        return card.adopt(moved) if there else moved


def _index(device):
    """torch's memory functions refuse a device that has no index."""
    if isinstance(device, torch.device) and device.index is None:
        raise ValueError(f"Expected a torch.device with a specified index or an integer, but got: {device}")


@contextmanager
def pretend_gpu(**facts):
    card = Card(**facts)

    def limit(fraction, device=None):
        _index(device)
        card.fraction = fraction

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device=None: "Pretend GPU",
        "get_device_capability": lambda device=None: (9, 0),
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90"],
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=card.total),
        "get_per_process_memory_fraction": lambda device=None: _index(device) or card.fraction,
        "set_per_process_memory_fraction": limit,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "manual_seed": card.generator.manual_seed,
        "get_rng_state": lambda device=None: card.generator.get_state(),
        "set_rng_state": lambda state, device=None: card.generator.set_state(state),
    }
    torch.optim.Adam([torch.zeros(1)])  # it imports torch's compiler, which must not meet the card
    with pytest.MonkeyPatch.context() as patch:
        for name, function in cuda.items():
            patch.setattr(torch.cuda, name, function)
        # Optimisers ask the accelerator whether a graph is being captured.
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        patch.setattr(Tensor, "pin_memory", Tensor.clone)
        patch.setattr(kl_table, "_tables", {})
        patch.setattr("pbtune.training.cuda_graph.can_replay", lambda device: False)
        with _Rules(card):
            yield card

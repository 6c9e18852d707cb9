"""The state of any torch optimiser and its scheduler as named tensors, which can be stored without pickling.

The tensors of their state dicts are numbered. All else is JSON, whose bytes are one more tensor.
"""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pbtune.errors import InputError

_OUTLINE = "optimizer.json"
_SEQUENCES: dict[str, type[Any]] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, type[Any]] = {"counter": Counter, "dict": dict}  # a Counter is a dict, so it comes first


def state_tensors(optimizer: Optimizer, scheduler: LRScheduler) -> dict[str, Tensor]:
    """Return a copy of their state, on the CPU."""
    tensors: dict[str, Tensor] = {}
    outline = _encode([optimizer.state_dict(), scheduler.state_dict()], tensors)
    tensors[_OUTLINE] = torch.frombuffer(bytearray(json.dumps(outline), "ascii"), dtype=torch.uint8)
    return tensors


def restore_state(optimizer: Optimizer, scheduler: LRScheduler, tensors: Mapping[str, Tensor], steps: int) -> None:
    """Give them the state that was stored after so many steps."""
    if _OUTLINE in tensors:
        outline = json.loads(tensors[_OUTLINE].numpy().tobytes())
        optimizer_state, scheduler_state = _decode(outline, tensors)
        scheduler.load_state_dict(scheduler_state)
        optimizer.load_state_dict(optimizer_state)
    else:
        _restore_formats_1_and_2(optimizer, scheduler, tensors, steps)
    _lay_out_like_parameters(optimizer)


def _restore_formats_1_and_2(
    optimizer: Optimizer, scheduler: LRScheduler, tensors: Mapping[str, Tensor], steps: int
) -> None:
    """Restore the state that formats 1 and 2 stored.

    They stored a parameter's tensors as POSITION.NAME, and nothing of the schedule, which was a built-in one.
    """
    optimizer.zero_grad()
    optimizer.step()  # it moves nothing, but a scheduler warns if it is stepped first
    scheduler.last_epoch = steps - 1
    scheduler.step()
    states: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        position, name = key.split(".")
        state = states.setdefault(int(position), {"step": torch.zeros(())})  # Muon's kernels had none
        state[name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})


def _lay_out_like_parameters(optimizer: Optimizer) -> None:
    """Lay out the optimiser's moments in memory like their parameters.

    Fused kernels take a moment to lie in memory as its parameter does, and a stored one is never channels-last.
    """
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.ndim > 1 and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return the value as JSON data in which each container is a pair of its kind and its content.

    Its tensors are added to `tensors`, and their names stand in for them.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor):
        name = f"optimizer.{len(tensors)}"
        tensors[name] = value.detach().to("cpu", copy=True).contiguous()
        return ["tensor", name]
    for kind, container in _SEQUENCES.items():
        if isinstance(value, container):
            return [kind, [_encode(each, tensors) for each in value]]
    for kind, container in _MAPPINGS.items():
        if isinstance(value, container):
            return [kind, [_encode(pair, tensors) for pair in value.items()]]
    raise InputError(
        f"the state of the optimiser or its scheduler holds a {type(value).__name__}, which cannot be stored; "
        "let its state_dict() return only tensors, numbers, text, lists, tuples and dicts"
    )


def _decode(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    if kind == "tensor":
        return tensors[content].clone()
    items = [_decode(each, tensors) for each in content]
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(items))
    return _SEQUENCES[kind](items)

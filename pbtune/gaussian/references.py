"""What a module holds besides its registered layers and parameters: in lists, closures and bound methods."""

import copy
import gc
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from types import CellType, FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pbtune.errors import InputError


def held_elsewhere(module: nn.Module) -> set[int]:
    """Return the ids of the tensors that the module reaches other than as a registered parameter of its layers."""
    registries = {id(vars(part).get("_parameters")) for part in module.modules()}
    # A recurrent layer renews this list whenever its parameters have been replaced.
    registries |= {id(vars(part)["_flat_weights"]) for part in module.modules() if isinstance(part, nn.RNNBase)}
    return {id(each) for each in _reachable(module, registries) if isinstance(each, Tensor)}


class Substitution(TorchFunctionMode):
    """Gives every operation other tensors in the place of those with these ids, wherever it found them."""

    def __init__(self, by_id: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._by_id = by_id

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return func(*self._within(args), **{name: self._within(each) for name, each in (kwargs or {}).items()})

    def _within(self, value: Any) -> Any:
        return (
            type(value)(map(self._within, value)) if type(value) in (list, tuple) else self._by_id.get(id(value), value)
        )


def independent_copy(module: nn.Module) -> nn.Module:
    """Return a copy that shares no layer with the module.

    After `deepcopy` alone, its lambdas would call the original's.
    """
    own = {id(each) for each in (*module.modules(), *module.parameters(), *module.buffers())}
    held, memo, cells = list(_reachable(module)), dict[int, Any](), list[CellType]()

    def leads_back(start: Any) -> bool:
        return any(id(each) in own for each in _reachable(start))

    for each in held:
        if isinstance(each, Tensor) and not each.is_leaf:  # weight norm and pruning keep one, which `deepcopy` refuses
            memo[id(each)] = each.detach().clone()
        elif isinstance(each, CellType) and leads_back(each):
            cells.append(each)
            memo[id(each)] = CellType()
    functions = [each for each in held if isinstance(each, FunctionType) and leads_back(each)]
    for each in functions:
        closure = tuple(memo.get(id(cell), cell) for cell in each.__closure__ or ())
        memo[id(each)] = FunctionType(each.__code__, each.__globals__, each.__name__, None, closure)
    with torch.no_grad():  # or TorchScript's copies of its parameters would pass gradients on to the originals
        for each in module.modules():
            if isinstance(each, nn.parallel.DistributedDataParallel):  # a copy of it would join the process group
                memo[id(each)] = nn.Sequential(OrderedDict(module=copy.deepcopy(each.module, memo)))
        copied = copy.deepcopy(module, memo)
        for cell in cells:
            memo[id(cell)].cell_contents = copy.deepcopy(cell.cell_contents, memo)
        for each in functions:
            defaults = copy.deepcopy((each.__defaults__, each.__kwdefaults__, vars(each)), memo)
            memo[id(each)].__defaults__, memo[id(each)].__kwdefaults__, memo[id(each)].__dict__ = defaults
    if leads_back(copied):
        raise InputError(
            "a copy of the module would still use the original's layers; keep layers and parameters as attributes, "
            "and call them in `forward`"
        )
    return copied


def _reachable(start: Any, skipped: set[int] | None = None) -> Iterator[Any]:
    """Yield all that an object holds, but for what is global: classes, Python's modules, and a function's globals."""
    seen, waiting = set(skipped or ()), [start]
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, str | int | float | type | ModuleType | FrameType):
            continue
        seen.add(id(each))
        yield each
        if isinstance(each, FunctionType):
            waiting += [each.__closure__, each.__defaults__, each.__kwdefaults__]
        elif not isinstance(each, Tensor):
            waiting += gc.get_referents(each)

"""A researcher's own objectives, bounds and surrogates, named in a study file as `file.py:name`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from pbtune.common.usercode import UserCallable, is_reference
from pbtune.errors import InputError
from pbtune.theory.surrogates import SURROGATES, Surrogate
from pbtune.training.model_sources import ModelSources

QUANTITIES = ("risk", "kl", "renyi2", "log_ratio", "m", "priors", "delta")


class UserFormula:
    """An objective or a bound: a plain function, which gets those of QUANTITIES that its signature names."""

    def __init__(self, function: UserCallable) -> None:
        self._function = function
        parameters = _parameters(function)
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        if unknown := [each.name for each in named if each.name not in QUANTITIES and each.default is each.empty]:
            raise InputError(f"it asks for {', '.join(unknown)}, and can be given only {', '.join(QUANTITIES)}")
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._names = QUANTITIES if takes_all else tuple(each.name for each in named if each.name in QUANTITIES)

    def of_tensors(self, quantity: Callable[[str], Any]) -> Tensor:
        """Evaluate the formula as an objective. Only the quantities that it asks for are computed."""
        value = self._function.call_in_a_loop(**{name: quantity(name) for name in self._names})
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(
                f"an objective must return one number as a tensor, not {described(value)}; "
                "compute it with torch's functions, since math's lose the gradient"
            )
        return value.reshape(())

    def of_numbers(self, quantities: Mapping[str, float]) -> float:
        """Evaluate the formula as a bound."""
        given = {name: quantities[name] for name in self._names}
        try:
            value = self._function.call_in_a_loop(**given)
        except (TypeError, AttributeError):  # it is written with torch's functions, so as to be an objective too
            tensors = {name: torch.tensor(given[name], dtype=torch.float64) for name in QUANTITIES[:4] if name in given}
            value = self._function.call_in_a_loop(**given | tensors)
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"a bound must return one number, not {described(value)}") from None


def surrogate_named(name: str, sources: ModelSources) -> Surrogate:
    """Return a built-in surrogate, or the user's: a function of outputs and targets, and of `z` if it names that."""
    if not is_reference(name):
        return SURROGATES[name]
    function = sources.user_callable(name)
    takes_z = any(each.name == "z" for each in _parameters(function))

    def surrogate(outputs: Tensor, targets: Tensor, z: float) -> Tensor:
        losses = function.call_in_a_loop(outputs, targets, **({"z": z} if takes_z else {}))
        if not isinstance(losses, Tensor) or losses.shape != targets.shape:
            raise InputError(
                f"a surrogate must return a tensor with one loss for each row, not {described(losses)}; "
                "give torch's losses reduction='none'"
            )
        return losses

    return surrogate


def _parameters(function: UserCallable) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError as error:
        raise InputError("its arguments cannot be read; wrap it in a function of your own") from error


def described(value: object) -> str:
    return f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"

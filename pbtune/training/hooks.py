"""The parts of training that may be the user's own: the optimiser, the scheduler, the augmentation and the step.

Each is named as a built-in, as `module:name` or as `file.py:name`, and has its arguments under `KEY_args`.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from pbtune.common.usercode import UserCallable, arguments_for, call_with_offered, is_reference, reporting_errors
from pbtune.errors import InputError, SettingError, as_setting_error
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.optimizers import OPTIMIZERS, SCHEDULES, Schedule
from pbtune.training.user_functions import described

Augment = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
Step = Callable[[nn.Module, Tensor, Tensor], Any]  # it returns the loss, or a mapping with the loss under "loss"


@contextmanager
def _building(settings: PriorSettings | PosteriorSettings, key: str) -> Iterator[None]:
    side = "prior" if isinstance(settings, PriorSettings) else "posterior"
    with as_setting_error(f"{side}.{key}", getattr(settings, key)), reporting_errors():
        yield


def optimizer_of(
    settings: PriorSettings | PosteriorSettings, parameters: list[Any], sources: ModelSources, **offered: Any
) -> Optimizer:
    """Build the optimiser for some parameters, or groups of them."""
    name, arguments = settings.optimizer, {"lr": settings.lr} | settings.optimizer_args
    with _building(settings, "optimizer"):
        if "lr" in settings.optimizer_args:
            raise InputError("give its `lr` beside optimizer_args, and not among them")
        if not is_reference(name):
            return OPTIMIZERS[name](parameters, **arguments)
        built = call_with_offered(sources.user_callable(name), [parameters], offered, arguments)
        if not isinstance(built, Optimizer):
            raise InputError(f"it gave {described(built)}, and not a torch.optim.Optimizer")
        return built


def schedule_of(settings: PriorSettings | PosteriorSettings, sources: ModelSources) -> Schedule:
    """Return what builds the scheduler. One of torch's gets the length and the peak under its own names for them."""

    def own_schedule(optimizer: Optimizer, steps: int) -> LRScheduler:
        offered: dict[str, Any] = dict.fromkeys(("steps", "total_steps", "T_max"), steps)
        offered["max_lr"] = [group["lr"] for group in optimizer.param_groups]
        with _building(settings, "schedule"):
            if not is_reference(settings.schedule):
                raise InputError("a built-in schedule takes no schedule_args")
            factory = sources.user_callable(settings.schedule)
            built = call_with_offered(factory, [optimizer], offered, settings.schedule_args)
            if not isinstance(built, LRScheduler):
                raise InputError(f"it gave {described(built)}, and not a scheduler of torch.optim.lr_scheduler")
            return built

    return own_schedule if is_reference(settings.schedule) or settings.schedule_args else SCHEDULES[settings.schedule]


def augment_of(settings: PriorSettings, sources: ModelSources, classes: int | None) -> Augment | None:
    """Return the user's augmentation, which is checked to give a batch that the network can take."""
    if settings.augment is None:
        return None
    with _building(settings, "augment"):
        code = sources.user_callable(settings.augment)
        if _normalises(code.__wrapped__):
            raise InputError("it has a Normalize, which would apply in training alone; move that into the model")
        hook = _hook(code, settings.augment_args, classes)

    def augment(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        returned = hook(inputs, targets)
        is_pair = isinstance(returned, tuple | list) and len(returned) == 2
        if not is_pair or not all(isinstance(each, Tensor) for each in returned):
            problem = f"it must return the inputs and the targets as two tensors, not {described(returned)}"
            raise SettingError("prior.augment", settings.augment, problem)
        new_inputs, new_targets = returned
        rows = new_inputs.shape[:1]
        fits = new_inputs.shape[1:] == inputs.shape[1:] and new_targets.shape in (rows, (*rows, classes))
        if not fits and settings.step is None:  # a step of the user's own may take anything
            problem = (
                f"from inputs of shape {tuple(inputs.shape)} it made {described(new_inputs)}, with "
                f"{described(new_targets)} as targets. A row must keep its shape, and have one target or a "
                "probability for each class"
            )
            raise SettingError("prior.augment", settings.augment, problem)
        return new_inputs, new_targets

    return augment


def step_of(settings: PriorSettings, sources: ModelSources, classes: int | None) -> Step:
    with _building(settings, "step"):
        return _hook(sources.user_callable(str(settings.step)), settings.step_args, classes)


def loss_and_metrics(returned: Any, name: str | None) -> tuple[Tensor, dict[str, Any]]:
    """Read what a step returned. Of its other entries, only single numbers are kept."""
    entries = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    loss = entries.pop("loss", None)
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
        problem = f'it must return one number with a gradient, alone or under "loss" in a dict, not {described(loss)}'
        raise SettingError("prior.step", name, problem)
    numbers = {key: each for key, each in entries.items() if isinstance(each, int | float)}
    tensors = {key: each for key, each in entries.items() if isinstance(each, Tensor) and each.numel() == 1}
    return loss.reshape(()), numbers | {key: each.detach().reshape(()).float() for key, each in tensors.items()}


def _normalises(transform: Any) -> bool:
    """Tell whether one of torchvision's transforms is, or holds, a Normalize."""
    name = transform.__name__ if inspect.isclass(transform) else type(transform).__name__
    return name == "Normalize" or any(map(_normalises, getattr(transform, "transforms", ())))


def _hook(code: UserCallable, arguments: Mapping[str, Any], classes: int | None) -> Callable[..., Any]:
    """Bind a hook's arguments. A class is built with them, and a function gets them at each call."""
    offered = {"num_classes": classes}
    if inspect.isclass(code.__wrapped__):
        return call_with_offered(code, (), offered, arguments)
    return partial(code.call_in_a_loop, **arguments_for(code, offered, arguments))

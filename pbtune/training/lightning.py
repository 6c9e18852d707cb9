"""Trains a LightningModule with its own `training_step` and `configure_optimizers`, without a Lightning Trainer."""

import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from pbtune.common.usercode import argument_names, reporting_errors
from pbtune.errors import InputError, SettingError
from pbtune.training.hyperparameters import LIGHTNING_OPTIMIZER, LIGHTNING_STEP
from pbtune.training.optimizers import SCHEDULES, Schedule

_PACKAGES = ("lightning", "pytorch_lightning")
_INSTEAD = "Give prior.optimizer, prior.schedule and prior.step in the place of the module's own methods"


def is_imported() -> bool:
    return any(name in sys.modules for name in _PACKAGES)


def own_methods(module: nn.Module) -> set[str]:
    """Name those of Lightning's two training methods that the module has written itself."""
    methods = {name: getattr(type(module), name, None) for name in (LIGHTNING_STEP, LIGHTNING_OPTIMIZER)}
    return {name for name, each in methods.items() if each and each.__module__.partition(".")[0] not in _PACKAGES}


def training_step(module: Any, inputs: Tensor, targets: Tensor) -> Any:
    """Run the module's own step, and return its loss with whatever it logged."""
    if LIGHTNING_STEP not in own_methods(module) or not getattr(module, "automatic_optimization", True):
        raise SettingError("prior.step", LIGHTNING_STEP, f"the module has none, or optimises by hand. {_INSTEAD}")
    logged: dict[str, Any] = {}
    module.log = lambda name, value, *_, **__: logged.update({name: value})  # Lightning's own needs a Trainer
    returned = module.training_step(*[(inputs, targets), 0][: len(argument_names(module.training_step))])
    return logged | (dict(returned) if isinstance(returned, Mapping) else {"loss": returned})


def configured(module: Any) -> tuple[Optimizer, Schedule, bool]:
    """Return the module's own optimiser and schedule, and whether that moves on by epochs."""
    try:
        with reporting_errors():
            return _read_configuration(module.configure_optimizers())
    except InputError as error:
        raise SettingError("prior.optimizer", LIGHTNING_OPTIMIZER, f"{error}. {_INSTEAD}") from error


def _read_configuration(given: Any) -> tuple[Optimizer, Schedule, bool]:
    """Read the forms in which Lightning takes one optimiser, with at most one scheduler."""
    if isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], list | tuple):
        given = {"optimizer": _only(given[0]), "lr_scheduler": _only(given[1]) if given[1] else None}
    elif isinstance(given, list | tuple):
        given = _only(given)
    entries = given if isinstance(given, Mapping) else {"optimizer": given}
    optimizer, timing = entries.get("optimizer"), entries.get("lr_scheduler")
    if not isinstance(optimizer, Optimizer):
        raise InputError("it returns no optimiser")
    if timing is None:
        return optimizer, SCHEDULES["constant"], False
    timing = timing if isinstance(timing, Mapping) else {"scheduler": timing}
    if timing.get("frequency", 1) != 1 or isinstance(timing["scheduler"], ReduceLROnPlateau):
        raise InputError("its scheduler has a `frequency` or watches a metric, which needs a Trainer")
    return optimizer, lambda optimizer, steps: timing["scheduler"], timing.get("interval", "epoch") == "epoch"


def _only(items: Any) -> Any:
    if len(items) != 1:
        raise InputError("it returns several optimisers or schedulers, and a trial has one of each")
    return items[0]

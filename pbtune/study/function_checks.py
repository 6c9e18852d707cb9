"""Calls the user's objectives, surrogates and bounds once, on made-up values, to refuse now what would fail later."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from pbtune.config.spec import Spec
from pbtune.data.dataset import Schema
from pbtune.errors import InputError, as_setting_error
from pbtune.learning.device import random_stream
from pbtune.learning.model_sources import ModelSources
from pbtune.learning.user_functions import UserFormula, surrogate_named
from pbtune.theory.surrogates import Surrogate

_MEASURED = {"risk": 0.1, "kl": 5.0, "renyi2": 10.0, "log_ratio": 4.0}
_GIVEN = {"m": 1000, "priors": 10, "delta": 0.05}
_ROWS = 16


def check_user_functions(spec: Spec, schema: Schema, sources: ModelSources) -> None:
    for key, references in spec.user_functions.items():
        for reference in references:
            with as_setting_error(key, reference), _reporting_errors(), random_stream(0, torch.device("cpu")):
                if key == "claims.metric":  # it is tried on the data's own labels
                    sources.user_callable(reference)
                elif key == "certificate.also_log":
                    UserFormula(sources.user_callable(reference)).of_numbers(_MEASURED | _GIVEN)
                elif key == "posterior.objective":
                    _check_objective(UserFormula(sources.user_callable(reference)))
                else:
                    bounded = key == "posterior.surrogate" and spec.needs_bounded_surrogate and spec.loss is None
                    _check_surrogate(surrogate_named(reference, sources), schema, bounded)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        with torch.enable_grad():
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"calling it raised {type(error).__name__}: {error}") from error


def _check_objective(objective: UserFormula) -> None:
    tensors = {name: torch.tensor(value, requires_grad=True).clone() for name, value in _MEASURED.items()}
    _require_gradient(objective.of_tensors({**tensors, **_GIVEN}.get))


def _check_surrogate(surrogate: Surrogate, schema: Schema, bounded: bool) -> None:
    if schema.classes is None:
        outputs, targets = torch.randn(2, _ROWS, dtype=torch.float64)
    else:
        outputs, targets = 3 * torch.randn(_ROWS, schema.outputs), torch.randint(schema.outputs, (_ROWS,))
    losses = surrogate(outputs.clone().requires_grad_().clone(), targets, 4.0)
    _require_gradient(losses)
    if bounded and not ((losses > -1e-6) & (losses < 1 + 1e-6)).all():
        raise InputError("a bound needs a loss in [0, 1]; scale it, or use objective: gibbs or one of your own")


def _require_gradient(value: Tensor) -> None:
    if not value.requires_grad:
        raise InputError("its result has no gradient; compute it from its arguments with torch's functions")

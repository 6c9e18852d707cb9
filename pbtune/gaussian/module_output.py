"""Finds the predictions in whatever a module returns. Studies, `core` and `certify` all read it here.

Only names and shapes decide, and never a value, so one row is read alike in any batch.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from pbtune.errors import InputError

_FEATURE_NAMES = ("logits", "features", "pooler_output")


def read_output(returned: Any, rows: int, classes: int | None, *, training: bool = False) -> Tensor:
    """Return a logit for each class or, without `classes`, a regression's one number for each of the rows."""
    outputs = predictions_in(returned, rows, classes, training=training)
    if not _fits(outputs, rows, classes):
        wanted = "one number" if classes is None else f"{classes} logits, one for each class"
        wanted += ", or a single logit" if classes == 2 else ""
        wanted += "" if training else "; if an argument sets that, see prior.model_args"
        raise InputError(f"it gives each row an output of shape {tuple(outputs.shape[1:])}, and must give {wanted}")
    return outputs if classes is None else as_logits(outputs)


def predictions_in(returned: Any, rows: int, classes: int | None, *, training: bool = False) -> Tensor:
    """Pick the tensor that is returned alone, or is named `logits`, or is the only one with a prediction's shape."""
    return _picked(returned, rows, ("logits",), lambda each: _fits(each, rows, classes), training)


def logits_in(returned: Any, rows: int) -> Tensor:
    """Return a logit for each class, where their number is not known."""
    return as_logits(_picked(returned, rows, ("logits",), lambda each: each.shape[:1] == (rows,), False))


def features_in(returned: Any, rows: int, *, training: bool = False) -> Tensor:
    """Return a backbone's features, which may have any shape."""
    return _picked(returned, rows, _FEATURE_NAMES, lambda each: each.shape[:1] == (rows,), training)


def as_logits(outputs: Tensor) -> Tensor:
    """Return outputs with a logit for each class.

    A single logit is the log-odds of the second class. The first class then gets the logit 0.
    """
    if outputs.shape[1:] not in ((), (1,)):
        return outputs
    single = outputs.reshape(-1)
    return torch.stack([torch.zeros_like(single), single], dim=1)


def _fits(outputs: Tensor, rows: int, classes: int | None) -> bool:
    is_single = outputs.shape in ((rows,), (rows, 1))
    return is_single if classes is None else outputs.shape == (rows, classes) or (is_single and classes == 2)


def _picked(returned: Any, rows: int, names: tuple[str, ...], fits: Callable[[Tensor], bool], training: bool) -> Tensor:
    """Pick the tensor that has one of these names, or else the one that fits.

    In training, auxiliary outputs follow the main one, so the first that fits is taken.
    """
    if isinstance(returned, Tensor):
        return _with_row_axis(returned, rows)
    for name in names:
        is_key = isinstance(returned, Mapping) and name in returned
        named = returned[name] if is_key else getattr(returned, name, None)
        if named is not None:
            return _picked(named, rows, names, fits, training)
    tensors = dict(tensors_in(returned))
    numbers = {place: each for place, each in tensors.items() if each.is_floating_point()}
    fitting = {place: each for place, each in numbers.items() if fits(each)}
    fitting = fitting or {place: each for place, each in numbers.items() if fits(_with_row_axis(each, rows))}
    if len({id(each) for each in fitting.values()}) == 1 or (fitting and training):
        return _with_row_axis(next(iter(fitting.values())), rows)
    name = "features" if "features" in names else "logits"
    shown = ", ".join(f"{place} of shape {tuple(each.shape)}" for place, each in (fitting or tensors).items())
    problem = f"more than one tensor could be its {name}" if fitting else f"no tensor has the shape of its {name}"
    raise InputError(
        f"for {rows} rows it returns a {type(returned).__name__} in which {problem} ({shown or 'it holds none'}); "
        f"return that tensor alone, or in a dict under the key {name!r}"
    )


def _with_row_axis(outputs: Tensor, rows: int) -> Tensor:
    """Undo `squeeze()` on a batch of one row."""
    return outputs[None] if rows == 1 and outputs.shape[:1] != (1,) else outputs


def tensors_in(value: Any, place: str = "output") -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in what a module returns, with the expression that selects it."""
    parts: dict[str, Any] = {}
    if isinstance(value, Tensor):
        yield place, value
    elif isinstance(value, Mapping):
        parts = {f"[{key!r}]": each for key, each in value.items()}
    elif isinstance(value, tuple | list):
        parts = {f"[{position}]": each for position, each in enumerate(value)}
    elif is_dataclass(value):
        parts = {f".{each.name}": getattr(value, each.name) for each in fields(value)}
    elif hasattr(value, "logits"):
        parts = {".logits": value.logits}
    for step, part in parts.items():
        yield from tensors_in(part, place + step)

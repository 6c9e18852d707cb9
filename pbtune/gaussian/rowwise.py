"""Tests by behaviour that a module is a fixed function of one row, as every bound assumes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pbtune.errors import InputError
from pbtune.gaussian.weights import same_bits, tensors_of

CHECKED_ROWS = 12
_TOLERANCE = 1e-4  # of the outputs' scale: kernels may sum in another order


def check_rowwise(module: nn.Module, call: Callable[[Tensor], Tensor], rows: Tensor) -> None:
    """Raises an error that lists each fault of `call`, which runs `module` in evaluation mode."""
    before = tensors_of(module)
    problems = []
    with torch.no_grad():
        outputs = call(rows.clone()).clone()
        if not all(same_bits(outputs, call(rows.clone()).contiguous()) for _ in range(3)):
            problems.append(
                "it gives different outputs for the same input in evaluation mode: make randomness depend on "
                "self.training (as in dropout(x, training=self.training)), and keep no state between calls"
            )
        elif not _rows_are_independent(call, rows, outputs):
            problems.append(
                "one row's output depends on the other rows of its batch: give batch norm running statistics "
                "(track_running_stats=True) or use layer or group norm, set batch_first=True on attention and "
                "recurrent layers, and reduce over nothing along dimension 0"
            )
    after = tensors_of(module)
    changed = [name for name in after if name not in before or not same_bits(before[name], after[name])]
    if changed:
        problems.append(f"it changes {', '.join(changed[:3])} in evaluation mode: update only if self.training")
    if problems and any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        problems.append("torch.jit.trace keeps the mode that it traced in: return the plain module")
    if problems:
        raise InputError("the model cannot be certified, because " + "; and ".join(problems))


def _rows_are_independent(call: Callable[[Tensor], Tensor], rows: Tensor, outputs: Tensor) -> bool:
    half = len(rows) // 2
    scale = float(outputs.nan_to_num(0, 0, 0).abs().max())

    def agree(found: Tensor, expected: Tensor) -> bool:
        return torch.allclose(found, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)

    # Other batches: fewer rows, another order, and rows far from any real one.
    replacements = rows[:1].expand_as(rows[half:]) if not rows.is_floating_point() else rows[half:] * -3 + 2
    mixed = rows.clone()
    mixed[half:] = replacements
    return (
        agree(call(rows[:half].clone()), outputs[:half])
        and agree(call(rows.flip(0)), outputs.flip(0))
        and agree(call(mixed)[:half], outputs[:half])
    )

"""Tests by behaviour that a module is a fixed function of one row and of its weights, as every bound assumes."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from pbtune.errors import InputError
from pbtune.gaussian.module_output import predictions_in, tensors_in
from pbtune.gaussian.weights import WeightSpace, drop_caches, load_tensors, same_bits, tensors_of

CHECKED_ROWS = 12
_TOLERANCE = 1e-4  # of the outputs' scale: kernels may sum in another order
_NOISE_SCALES = (0.1, 1.0, 10.0, 100.0)
_SIGN_DRAWS = 64


def check_noise_reaches(space: WeightSpace, inputs: Tensor) -> None:
    """Refuse a module that runs otherwise with sampled weights than it does once they are loaded into it."""
    before, weights = tensors_of(space.module), next(_noisy_weights(space, (0.01,)))

    def call(weights: dict[str, Tensor]) -> Tensor:
        with torch.random.fork_rng([]):  # an output beside the predictions may be random
            returned = space.call(weights, inputs.clone())
        return torch.cat([each.reshape(-1).float() for _, each in tensors_in(returned)])

    with torch.no_grad():
        drop_caches(space.module)
        sampled = call(weights)
        try:
            load_tensors(
                space.module, space.tensors_at(torch.cat([each.reshape(-1) for each in weights.values()]).cpu())
            )
            loaded = call({})
        finally:
            load_tensors(space.module, before)
    scale = float(loaded.nan_to_num(0, 0, 0).abs().max())
    if not torch.allclose(sampled, loaded, rtol=0, atol=_TOLERANCE * scale, equal_nan=True):
        remedy = (
            "return the plain module, without torch.jit.script or torch.jit.trace"
            if space.scripted
            else "let `forward` read each parameter from its layer, and not from a global variable"
        )
        raise InputError(f"noise on its weights would not reach every use of them; {remedy}")


def check_single_logit(module: nn.Module, inputs: Tensor) -> None:
    """Refuse a single output that no weights take to both sides of 0, where it decides between two classes."""
    space, above, below = WeightSpace(module, ["*"]), False, False

    def call(weights: dict[str, Tensor]) -> Tensor:
        return predictions_in(space.call(weights, inputs.clone()), len(inputs), 2)

    with torch.no_grad():
        if call({}).numel() > len(inputs):
            return
        for weights in islice(_noisy_weights(space, _NOISE_SCALES), _SIGN_DRAWS):
            outputs = call(weights)
            above, below = above or bool((outputs > 0).any()), below or bool((outputs < 0).any())
            if above and below:
                break
    drop_caches(module)
    if not (above and below):
        raise InputError(
            f"its single output is never {'below' if above else 'above'} 0, so it is no logit and would always name "
            "the same class; if it is a probability, remove the final sigmoid"
        )


def _noisy_weights(space: WeightSpace, scales: tuple[float, ...]) -> Iterator[dict[str, Tensor]]:
    """Yield weights with noise from a generator of its own, so that no other random stream moves."""
    generator = torch.Generator().manual_seed(0)
    for scale in cycle(scales):
        yield {
            name: each.detach().clone().add_(torch.randn(each.shape, generator=generator).to(each), alpha=scale)
            for name, each in zip(space.names, space.parameters, strict=True)
        }


def check_rowwise(module: nn.Module, call: Callable[[Tensor], Tensor], rows: Tensor) -> None:
    """Raise an error that lists each fault of `call`, which runs `module` in evaluation mode."""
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

"""Tests by behaviour that a module answers to other weights as training and certification take it to."""

from collections.abc import Iterator
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from pbtune.errors import InputError
from pbtune.gaussian.module_output import predictions_in, tensors_in
from pbtune.gaussian.weights import WeightSpace, drop_caches, load_tensors, tensors_of

_TOLERANCE = 1e-4  # of the outputs' scale
_NOISE_SCALES = (0.1, 1.0, 10.0, 100.0)
_SIGN_DRAWS = 64


def check_noise_reaches(space: WeightSpace, inputs: Tensor) -> None:
    """Refuses a module that runs otherwise with sampled weights than it does once they are loaded into it."""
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
    """Refuses a single output that no weights take to both sides of 0, where it decides between two classes."""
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
    """From a generator of its own, so that no other random stream moves."""
    generator = torch.Generator().manual_seed(0)
    for scale in cycle(scales):
        yield {
            name: each.detach().clone().add_(torch.randn(each.shape, generator=generator).to(each), alpha=scale)
            for name, each in zip(space.names, space.parameters, strict=True)
        }

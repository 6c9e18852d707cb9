"""Estimates of the disk that a study needs, and of the memory that one of its trials does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbtune.common.hashing import digest
from pbtune.config.spec import Spec
from pbtune.data.dataset import Dataset
from pbtune.training.model_sources import weights_name
from pbtune.training.sizes import NetworkSize

# Float32 vectors as long as the noisy weights that a posterior's step holds: the prior's mean, the move, its
# gradient and two moments, the normals, the sampled weights, and what the objective and its gradient make of them.
_STEP_VECTORS = 10
_STEP_VECTORS_WITH_VARIANCE = 20
_WHEEL = 660_000  # bytes: pbtune itself, which a certificate carries for serving


@dataclass(frozen=True, kw_only=True)
class DiskUse:
    """A study's use of the disk, in bytes.

    It assumes that every trial has the largest network and the most epochs, and that as many priors as can be are
    tried.
    """

    epochs: int  # how many are stored, over all priors
    priors: int
    posteriors: int
    certificate: int  # with the round that it is copied from, and any weights that the study starts from
    cache: int  # it is removed when the study ends

    @classmethod
    def of(cls, spec: Spec, dataset: Dataset, sizes: Sequence[NetworkSize]) -> "DiskUse":
        tensors, noisy = max(each.tensors for each in sizes), max(each.noisy_weights for each in sizes)
        longest = max(1, *spec.prior.values("epochs")) if spec.weights.trains_any else 1
        epochs = min(min(spec.budget, spec.weights.distinct_means) * longest, spec.num_priors)
        posterior = noisy * (4 + 8 * _learns_variance(spec))
        maps = {digest(each.settings.fixed_map): each.fixed_map for each in sizes}
        given = {weights_name(each.settings): each.fixed_map or 2 * each.text_encoder or each.tensors for each in sizes}
        exported = 2 * (tensors + max(maps.values()) + 8 * len(dataset.targets)) + 4 * noisy + posterior
        return cls(
            epochs=epochs,
            priors=epochs * tensors + sum(maps.values()),
            posteriors=spec.budget * posterior,
            certificate=_WHEEL + 2 * exported + sum(size for name, size in given.items() if name),
            cache=_cached_bytes(spec, dataset, sizes),
        )

    @property
    def total(self) -> int:
        return self.priors + self.posteriors + self.certificate + self.cache


@dataclass(frozen=True, kw_only=True)
class MemoryUse:
    """What the largest trial holds on its device, in bytes, without the libraries' own."""

    weights: int  # with their gradients, their noise and the optimisers' state
    activations: int
    rows: int  # mapped from a file and shared, unless they are small enough to be copied to a GPU

    @classmethod
    def of(cls, spec: Spec, dataset: Dataset, sizes: Sequence[NetworkSize]) -> "MemoryUse":
        vectors = _STEP_VECTORS_WITH_VARIANCE if _learns_variance(spec) else _STEP_VECTORS
        batch = max(*spec.prior.values("batch_size"), *spec.posterior.values("batch_size"))
        # A prior trains in a network of its own, which is still there while the posterior is learned.
        held = (
            2 * (each.tensors + each.fixed_map) + 3 * each.trained + 4 * vectors * each.noisy_weights for each in sizes
        )
        return cls(
            weights=max(held) + max(each.text_encoder for each in sizes),
            activations=min(int(batch), len(dataset.targets)) * max(each.activations for each in sizes),
            rows=max(each.encoded_row * len(dataset.targets) or dataset.inputs.nbytes for each in sizes),
        )

    @property
    def total(self) -> int:
        """Return the bytes of the weights and the activations, without the rows."""
        return self.weights + self.activations


def _learns_variance(spec: Spec) -> bool:
    return spec.posterior.values("variance") != ("fixed",)


def _cached_bytes(spec: Spec, dataset: Dataset, sizes: Sequence[NetworkSize]) -> int:
    decoded = dataset.inputs.nbytes if isinstance(dataset.inputs, np.memmap) else 0
    encodings = {digest(each.settings.fixed_map): each.encoded_row for each in sizes}
    splits = len(spec.prior.values("split")) if dataset.schema.kind in ("table", "array") else 1  # each has its scaling
    splits += 2 * (dataset.texts is not None)  # the texts' features before any scaling, in blocks and whole
    largest = sorted([*encodings.values()] * splits, reverse=True)[: spec.budget]
    return decoded + sum(each.nbytes for each in dataset.arrays().values()) + sum(largest) * len(dataset.targets)

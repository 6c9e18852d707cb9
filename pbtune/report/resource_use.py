"""Estimates of the disk that a study needs, and of the memory that one of its trials does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbtune.common.hashing import digest
from pbtune.common.threads import usable_cpus
from pbtune.common.usercode import is_reference
from pbtune.config.spec import Spec
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import FITTED_VALUES
from pbtune.training.model_sources import weights_name
from pbtune.training.sizes import NetworkSize

# How many copies a trial holds at its peak, as benchmarks/real_size.py measures them.
_COPIES_OF_ALL = 5  # in the prior's network and the posterior's, and while they are checked, stored and read
_COPIES_OF_LEARNED = 13  # gradients, moments, noise, the draws in float64 and the checkpoint that is being written
_COPIES_WITH_VARIANCE = 26
_LIBRARIES, _BACKBONE_LIBRARIES = 900_000_000, 250_000_000  # bytes, with torch's CUDA build
_BYTES_FOR_A_CELL = 50  # while a table is read and checked
_BYTES_FOR_A_FITTED_VALUE = 20
_WHEEL = 800_000  # bytes: pbtune itself, which a certificate carries for serving


@dataclass(frozen=True, kw_only=True)
class DiskUse:
    """The most that a study holds on the disk at any time, in bytes.

    It assumes that every trial has the largest network and the most epochs, and that as many priors as can be are
    tried.
    """

    epochs: int  # how many are stored, over all priors
    priors: int
    posteriors: int
    running: int  # how many trials run at a time: as `search.parallel` says, or else as fit this machine's cores
    checkpoints: int  # of those trials
    certificate: int  # with the round that it is copied from, and any weights that the study starts from
    cache: int  # it is removed when the study ends

    @classmethod
    def of(cls, spec: Spec, dataset: Dataset, sizes: Sequence[NetworkSize]) -> "DiskUse":
        tensors, noisy = max(each.tensors for each in sizes), max(each.noisy_weights for each in sizes)
        changing = max(each.tensors - each.frozen for each in sizes)
        trainings = min(spec.budget, spec.weights.distinct_means)
        longest = max(1, *spec.prior.values("epochs")) if spec.weights.trains_any else 1
        epochs = min(trainings * longest, spec.num_priors)
        posterior = noisy * (4 + 8 * _learns_variance(spec))
        given = {weights_name(each.settings): each.fixed_map or 2 * each.text_encoder or each.tensors for each in sizes}
        not_given = [each for each in sizes if not weights_name(each.settings)]
        own_maps = {digest(each.settings.fixed_map): each.fixed_map for each in not_given}
        in_both = 2 * 8 * len(dataset.targets) + 4 * noisy + posterior  # in the round and in the certificate
        networks = 2 * changing + 2 * (tensors + max(each.fixed_map for each in sizes))
        running = min(spec.budget, spec.search.parallel or math.ceil(usable_cpus() / spec.resources.cpus))
        # A prior's optimiser has two moments. A posterior's checkpoint also has what is learned, and its best epoch.
        checkpoint = max(2 * max(each.trained for each in sizes), 12 * noisy * (1 + _learns_variance(spec)) + posterior)
        return cls(
            epochs=epochs,
            priors=epochs * changing
            + sum(own_maps.values())
            + trainings * max((each.frozen for each in not_given), default=0),
            posteriors=spec.budget * posterior,
            running=running,
            checkpoints=running * 2 * checkpoint,  # the last one stays until the next is written
            certificate=_WHEEL + networks + 2 * in_both + sum(size for name, size in given.items() if name),
            cache=_cached_bytes(spec, dataset, sizes),
        )

    @property
    def total(self) -> int:
        return self.priors + self.posteriors + self.checkpoints + self.certificate + self.cache


@dataclass(frozen=True, kw_only=True)
class MemoryUse:
    """What one process holds at its peak, in bytes. On a GPU, the weights and the activations are the card's."""

    libraries: int
    reading: int  # while the data is read and its scaling is fitted
    weights: int  # with their gradients, their noise and the optimisers' state
    activations: int
    rows: int  # mapped from a file and shared, unless they are small enough to be copied to a GPU

    @classmethod
    def of(cls, spec: Spec, dataset: Dataset, sizes: Sequence[NetworkSize]) -> "MemoryUse":
        copies = _COPIES_WITH_VARIANCE if _learns_variance(spec) else _COPIES_OF_LEARNED
        batch = max(*spec.prior.values("batch_size"), *spec.posterior.values("batch_size"))
        held = (
            _COPIES_OF_ALL * (each.tensors + each.fixed_map)
            + max(_COPIES_OF_LEARNED * each.trained, copies * 4 * each.noisy_weights)
            + 2 * each.text_encoder
            for each in sizes
        )
        read_rows = len(dataset.targets) if dataset.positions is None else int(dataset.positions.max()) + 1
        values = dataset.inputs[0].size * read_rows
        reading = {"table": _BYTES_FOR_A_CELL * values, "array": _BYTES_FOR_A_FITTED_VALUE * min(values, FITTED_VALUES)}
        is_published = any(name and not is_reference(name) for name in spec.prior.values("backbone"))
        return cls(
            libraries=_LIBRARIES + _BACKBONE_LIBRARIES * is_published,
            reading=reading.get(dataset.schema.kind, 0),
            weights=max(held),
            activations=min(int(batch), len(dataset.targets)) * max(each.activations for each in sizes),
            rows=max(_features_row(each) * len(dataset.targets) or dataset.inputs.nbytes for each in sizes),
        )

    @property
    def total(self) -> int:
        """Return the peak, without the mapped rows."""
        return self.libraries + max(self.reading, self.weights + self.activations)


def _features_row(size: NetworkSize) -> int:
    """Return the bytes that the cache has for each row, beside the row itself."""
    return size.encoded_row if size.settings.fixed_map or size.settings.tunes_backbone else 0


def _learns_variance(spec: Spec) -> bool:
    return spec.posterior.values("variance") != ("fixed",)


def _cached_bytes(spec: Spec, dataset: Dataset, sizes: Sequence[NetworkSize]) -> int:
    decoded = dataset.inputs.nbytes if isinstance(dataset.inputs, np.memmap) else 0
    encodings = {digest(each.settings.fixed_map): _features_row(each) for each in sizes}
    splits = len(spec.prior.values("split")) if dataset.schema.kind in ("table", "array") else 1  # each has its scaling
    if dataset.texts is not None:
        splits = 2  # the texts' features are kept before any scaling, in blocks and whole
    largest = sorted([*encodings.values()] * splits, reverse=True)[: spec.budget]
    return decoded + sum(each.nbytes for each in dataset.arrays().values()) + sum(largest) * len(dataset.targets)

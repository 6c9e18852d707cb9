"""Keeps a prior whose files were deleted from being trained again unchecked, as a prior that nothing paid for."""

from collections import defaultdict
from contextlib import suppress

from pbtune.common.hashing import digest
from pbtune.config.spec import Spec
from pbtune.errors import DamagedFileError, StorageError
from pbtune.store import layout
from pbtune.store.records import Phase, PriorEpoch
from pbtune.store.study_store import StudyStore


def restore_prior_hashes(store: StudyStore, spec: Spec) -> None:
    """Put back, from the trials' records, the hash that a lost epoch must have. Without one, refuse."""
    measured: dict[str, dict[int, PriorEpoch | None]] = defaultdict(dict)
    fixed_maps = set()
    for trial in store.trials():
        settings = spec.settings_at(trial.params)[0]
        epochs = measured[settings.training_key]
        if trial.best_mean:
            epochs.setdefault(trial.best_mean.epoch, None)
        for point in trial.curve:
            if point.phase is Phase.PRIOR and epochs.setdefault(point.epoch, None) is None and point.sha256:
                epochs[point.epoch] = PriorEpoch(sha256=point.sha256, loss=point.metrics.get("loss", 0.0))
        if epochs and settings.fixed_map and not spec.data.text:  # a text encoder is among the frozen weights
            fixed_maps.add(digest(settings.fixed_map))
    for record in store.rounds():  # the records of their trials may be gone too
        for choice in (record.drawn, record.holdout):
            measured[spec.settings_at(choice.params)[0].training_key].setdefault(choice.prior_epoch, None)
    if sum(name.startswith(layout.FIXED_MAP) for name in store.storage.children(layout.PRIORS)) < len(fixed_maps):
        raise _lost(store, layout.fixed_map_file("*"))
    for key, epochs in measured.items():
        _restore_epochs(store, key, epochs)


def _restore_epochs(store: StudyStore, key: str, epochs: dict[int, PriorEpoch | None]) -> None:
    stored = {f"{layout.prior_folder(key)}/{name}" for name in store.storage.children(layout.prior_folder(key))}
    for epoch, record in epochs.items():
        weights, note = (layout.prior_file(key, epoch, suffix) for suffix in ("safetensors", "json"))
        if weights in stored and epoch < max(epochs):
            continue  # another run's prior would differ in the last epoch too
        if (noted := _noted(store, note)) and record and noted.sha256 != record.sha256:
            raise StorageError(
                f"{store.describe(weights)} is not the prior that this study measured; restore {layout.PRIORS}/ from "
                "a copy of this study, and not from another run of it"
            )
        if noted is None and weights not in stored:
            if record is None:
                raise _lost(store, weights)
            store.write(note, record)


def _noted(store: StudyStore, name: str) -> PriorEpoch | None:
    with suppress(DamagedFileError):
        return store.read(PriorEpoch, name)
    return None


def _lost(store: StudyStore, name: str) -> StorageError:
    return StorageError(
        f"{store.describe(name)} is missing, and so is its hash. Made again, it could be another prior than the one "
        f"that the certificate pays for; restore {layout.PRIORS}/ from a copy"
    )

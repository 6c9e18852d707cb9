"""One setting's stored priors: each epoch is trained once, and never replaced."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

from pbtune.errors import DamagedFileError
from pbtune.gaussian.weights import load_tensors, tensor_digest, tensors_of
from pbtune.store import layout
from pbtune.store.codec import R
from pbtune.store.records import PriorEpoch
from pbtune.store.tensors import Tensors, create_tensors, read_noted_tensors, read_tensors, write_tensors
from pbtune.training.emphasis import prior_class_weights
from pbtune.training.model_sources import training_references
from pbtune.training.prior_trainer import PriorTrainer
from pbtune.trial.context import PreparedData, TrialContext

_BRIEF_WRITE = 0.5  # seconds; during a longer one, the next epoch is trained


@dataclass(frozen=True)
class _Trained:
    """An epoch that has yet to be stored. `optimizer` is None for the last."""

    epoch: int
    weights: Tensors
    optimizer: Tensors | None
    loss: float
    own_metrics: dict[str, float]


class PriorCache:
    """Trains, stores and repairs a prior's epochs, in a network of its own that no bound row passes through.

    An epoch's hash is kept both with its weights and in a record, so that losing either cannot replace it.
    """

    def __init__(self, context: TrialContext, data: PreparedData, notify: Callable[[str], None]) -> None:
        self._context, self._store, self._notify = context, context.store, notify
        self._settings, self._rows, self._module = data.settings, data.prior_rows, data.network.module
        self._frozen_among = data.network.frozen_among
        self._key = data.settings.training_key
        self._trainer: PriorTrainer | None = None
        self._trained_to = 0
        self._ahead: _Trained | None = None  # trained while the epoch before it was being written

    def train(self, epoch: int) -> PriorEpoch:
        """Train the epoch unless it is stored. The one before must be stored."""
        ahead, self._ahead = self._ahead, None
        if record := self._record(epoch):
            if ahead:  # another worker's epoch is the prior, so training must not go on from this one's
                self.release()
            return record
        trained = ahead if ahead and ahead.epoch == epoch else self._train(epoch)
        with ThreadPoolExecutor(1) as writer:
            storing: Future[PriorEpoch | None] = writer.submit(self._store_epoch, trained)
            if trained.optimizer and math.isfinite(trained.loss) and not wait([storing], _BRIEF_WRITE).done:
                self._ahead = self._train(epoch + 1)
        return storing.result() or self._adopt_stored(epoch)

    def release(self) -> None:
        """Free the memory that only training needs."""
        self._trainer = self._ahead = None

    def holds(self, epoch: int) -> bool:
        return self._store.storage.exists(self._name(epoch, "safetensors"))

    def load(self, epoch: int) -> None:
        """Give the prepared network a stored epoch's weights."""
        load_tensors(self._module, self._weights(epoch))

    def measured(self, epoch: int, what: str, kind: type[R], measure: Callable[[], R]) -> R:
        """Return a measurement of an epoch, which is made once and shared by all trials. Training never reads these."""
        name = self._name(epoch, f"{what}.json")
        try:
            if known := self._store.read(kind, name):
                return known
        except DamagedFileError:
            self._store.storage.remove(name)
        measured = measure()
        return measured if self._store.create(name, measured) else self._store.read(kind, name) or measured

    def _name(self, epoch: int, suffix: str) -> str:
        return layout.prior_file(self._key, epoch, suffix)

    def _record(self, epoch: int) -> PriorEpoch | None:
        with suppress(DamagedFileError):
            if record := self._store.read(PriorEpoch, self._name(epoch, "json")):
                return record
        stored = read_noted_tensors(self._store, self._name(epoch, "safetensors"), PriorEpoch)
        return stored[1] if stored else None

    def _weights(self, epoch: int) -> Tensors:
        record, name = self._record(epoch), self._name(epoch, "safetensors")
        if record is None:
            raise DamagedFileError(name, "it is missing")
        with suppress(DamagedFileError):
            if (stored := read_tensors(self._store, name)) and tensor_digest(stored) == record.sha256:
                return stored
        self.release()
        replayed = tensors_of(self._replay(epoch).network.module)
        if tensor_digest(replayed) != record.sha256:
            remedy = "restore it from a copy, or resume with the hardware and the resources.cpus that trained it"
            raise DamagedFileError(name, "and training it again does not give the same bits", remedy)
        write_tensors(self._store, name, replayed, record)
        self._notify(f"{name} was damaged or missing; it was trained again and has the same hash as before")
        return replayed

    def _train(self, epoch: int) -> _Trained:
        if epoch == 0:
            return _Trained(0, tensors_of(self._context.network(self._settings).module), None, 0.0, {})
        trainer = self._trainer_at(epoch - 1)
        loss = trainer.train_epoch(epoch)
        self._trained_to = epoch
        optimizer = trainer.loop.state() if epoch < self._settings.epochs else None
        return _Trained(epoch, tensors_of(trainer.network.module), optimizer, loss, trainer.own_metrics)

    def _store_epoch(self, trained: _Trained) -> PriorEpoch | None:
        """Store an epoch, and return its record. Return None if another worker has stored that epoch first."""
        epoch, weights = trained.epoch, trained.weights
        if trained.optimizer is not None:
            write_tensors(self._store, self._name(epoch, "optimizer"), trained.optimizer)
        loss = trained.loss if math.isfinite(trained.loss) else None
        record = PriorEpoch(sha256=tensor_digest(weights), loss=loss, own_metrics=trained.own_metrics)
        elsewhere = self._context.frozen.places_of(self._frozen_among(weights))
        if not create_tensors(self._store, self._name(epoch, "safetensors"), weights, record, elsewhere=elsewhere):
            return None
        self._store.write(self._name(epoch, "json"), record)
        self._store.storage.remove(self._name(epoch - 1, "optimizer"))
        return record

    def _adopt_stored(self, epoch: int) -> PriorEpoch:
        """Adopt the epoch that another worker stored first. That one is the prior, and training goes on from it."""
        self.release()
        if (record := self._record(epoch)) is None:
            raise DamagedFileError(self._name(epoch, "safetensors"), "it is there, and cannot be read")
        return record

    def _trainer_at(self, epoch: int) -> PriorTrainer:
        if self._trainer is not None and self._trained_to == epoch:
            return self._as_if_resumed(self._trainer, epoch)
        if training_references(self._settings):
            self._trainer = None
        if epoch == 0:
            return self._replay(0)
        try:
            weights = read_tensors(self._store, self._name(epoch, "safetensors"))
            optimizer = read_tensors(self._store, self._name(epoch, "optimizer"))
        except DamagedFileError as error:
            self._notify(f"{error.path} is damaged ({error.reason}); its {epoch} epochs are trained again")
            return self._replay(epoch)
        if weights is None or optimizer is None:
            return self._replay(epoch)
        return self._restored(weights, optimizer, epoch)

    def _restored(self, weights: Tensors, optimizer: Tensors, epoch: int) -> PriorTrainer:
        trainer = self._trainer or self._replay(0)
        load_tensors(trainer.network.module, weights)
        trainer.loop.restore(optimizer, epoch)
        self._trained_to = epoch
        return trainer

    def _replay(self, epochs: int) -> PriorTrainer:
        """Return a trainer that has been taken through its first epochs without storing any."""
        if self._trainer is None or self._trained_to >= epochs:
            self._trainer, self._trained_to = self._new_trainer(), 0
        trainer, done = self._trainer, self._trained_to
        trainer = self._as_if_resumed(trainer, done) if done else trainer
        for epoch in range(done + 1, epochs + 1):
            trainer.train_epoch(epoch)
            trainer = self._as_if_resumed(trainer, epoch)
        self._trained_to = epochs
        return trainer

    def _as_if_resumed(self, trainer: PriorTrainer, epoch: int) -> PriorTrainer:
        """Build the trainer anew from its tensors, if it runs a user's code.

        Such code may keep state outside the tensors. Bound rows decide where training stops, so every epoch starts
        as a resumed one does.
        """
        if not training_references(self._settings):
            return trainer
        self._trainer = None
        return self._restored(tensors_of(trainer.network.module), trainer.loop.state(), epoch)

    def _new_trainer(self) -> PriorTrainer:
        context, spec, rebuilt = self._context, self._context.spec, training_references(self._settings)
        return PriorTrainer(
            context.network(self._settings),
            self._rows,
            self._settings,
            spec.certified_loss,
            context.sources,
            seed=spec.seed,
            class_weights=prior_class_weights(self._settings, context.terms.claims, self._rows),
            compile=spec.resources.compile and not rebuilt,  # or it would be compiled for every epoch
        )

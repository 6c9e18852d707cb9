"""One setting's stored priors: each epoch is trained once, by whichever trial needs it first."""

import math
from collections.abc import Callable
from contextlib import suppress

from torch import Tensor

from pbtune.errors import DamagedFileError, StorageError
from pbtune.gaussian.weights import load_tensors, tensor_digest, tensors_of
from pbtune.learning.materials import code_references
from pbtune.learning.optimizers import optimizer_tensors, restore_optimizer
from pbtune.learning.prior import PriorTrainer
from pbtune.trial.shelf import Note
from pbtune.trial.workbench import Stage, Workbench


class StoredPriors:
    """An epoch's hash is kept both with its weights and in a note, so that losing either cannot replace it.

    Training has a network of its own, which no bound row ever passes through.
    """

    def __init__(self, bench: Workbench, stage: Stage, notify: Callable[[str], None]) -> None:
        self._bench, self._shelf, self._notify = bench, bench.shelf, notify
        self._settings, self._rows = stage.settings, stage.prior_rows
        self._folder = f"priors/{stage.settings.training_key}"
        self._trainer: PriorTrainer | None = None
        self._trained_to = 0

    def ensure(self, epoch: int) -> Note:
        """Trains the epoch unless it is stored. The one before must be. `loss` is None if it diverged."""
        if note := self._note(epoch):
            return note
        with self._shelf.lock(self._folder):
            return self._note(epoch) or self._store(epoch)

    def weights(self, epoch: int) -> dict[str, Tensor]:
        note, name = self._note(epoch), self._name(epoch, "safetensors")
        if note is None:
            raise StorageError(f"{name} is missing; restore it from a copy of the study")
        with suppress(DamagedFileError):
            if (stored := self._shelf.read_tensors(name)) and tensor_digest(stored[0]) == note["sha256"]:
                return stored[0]
        with self._shelf.lock(self._folder):
            replayed = tensors_of(self._replay(epoch).network.module)
            if tensor_digest(replayed) != note["sha256"]:
                raise DamagedFileError(name, "and training it again does not give the same bits")
            self._shelf.write_tensors(name, replayed, note)
        self._notify(f"{name} was damaged; it was trained again and has the same hash as before")
        return replayed

    def remember(self, epoch: int, what: str, measure: Callable[[], Note]) -> Note:
        """A measurement of an epoch, which all trials share. Training never reads these."""
        name = self._name(epoch, f"{what}.json")
        with self._shelf.lock(f"{self._folder}/measuring"):
            with suppress(DamagedFileError):
                if known := self._shelf.read_note(name):
                    return known
            measured = measure()
            self._shelf.write_note(name, measured)
        return measured

    def _name(self, epoch: int, suffix: str) -> str:
        return f"{self._folder}/epoch-{epoch:04d}.{suffix}"

    def _note(self, epoch: int) -> Note | None:
        with suppress(DamagedFileError):
            if note := self._shelf.read_note(self._name(epoch, "json")):
                return note
        stored = self._shelf.read_tensors(self._name(epoch, "safetensors"))
        return stored[1] if stored else None

    def _store(self, epoch: int) -> Note:
        if epoch == 0:
            weights, loss = tensors_of(self._bench.network(self._settings).module), 0.0
        else:
            trainer = self._trainer_at(epoch - 1)
            loss = trainer.train_epoch(epoch)
            self._trained_to, weights = epoch, tensors_of(trainer.network.module)
            if epoch < self._settings.epochs:
                self._shelf.write_tensors(self._name(epoch, "optimizer"), optimizer_tensors(trainer.optimizer))
        note = {"sha256": tensor_digest(weights), "loss": loss if math.isfinite(loss) else None}
        self._shelf.write_tensors(self._name(epoch, "safetensors"), weights, note)
        self._shelf.write_note(self._name(epoch, "json"), note)
        self._shelf.remove(self._name(epoch - 1, "optimizer"))
        return note

    def _trainer_at(self, epoch: int) -> PriorTrainer:
        if code_references(self._settings):
            # A user's module may keep state outside its tensors. Bound rows decide where training is cut, so
            # every epoch starts as one does after a cut.
            self._trainer = None
        if self._trainer is not None and self._trained_to == epoch:
            return self._trainer
        if epoch == 0:
            return self._replay(0)
        try:
            weights = self._shelf.read_tensors(self._name(epoch, "safetensors"))
            optimizer = self._shelf.read_tensors(self._name(epoch, "optimizer"))
        except DamagedFileError as error:
            self._notify(f"{error.path} is damaged ({error.reason}); its {epoch} epochs are trained again")
            return self._replay(epoch)
        if weights is None or optimizer is None:
            return self._replay(epoch)
        return self._restored(weights[0], optimizer[0])

    def _restored(self, weights: dict[str, Tensor], optimizer: dict[str, Tensor]) -> PriorTrainer:
        trainer = self._trainer or self._replay(0)
        load_tensors(trainer.network.module, weights)
        restore_optimizer(trainer.optimizer, optimizer)
        return trainer

    def _replay(self, epochs: int) -> PriorTrainer:
        """A new trainer, taken through its first epochs without storing any."""
        spec, network = self._bench.spec, self._bench.network(self._settings)
        # A user's module is built anew for every epoch, and would be compiled as often.
        compile = spec.resources.compile and not code_references(self._settings)
        trainer = self._trainer = PriorTrainer(
            network, self._rows, self._settings, spec.certified_loss, seed=spec.seed, compile=compile
        )
        for epoch in range(1, epochs + 1):
            trainer.train_epoch(epoch)
            if code_references(self._settings):
                self._trainer = None
                trainer = self._restored(tensors_of(trainer.network.module), optimizer_tensors(trainer.optimizer))
        self._trained_to = epochs
        return trainer

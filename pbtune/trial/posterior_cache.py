"""One trial's stored posterior: a checkpoint after each epoch, and the result once it is scored."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from torch import Tensor

from pbtune.errors import DamagedFileError
from pbtune.gaussian.posterior import Posterior
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.codec import R
from pbtune.store.records import Checkpoint, Epoch, FinishedPosterior, Outcome
from pbtune.store.tensors import Tensors, read_noted_tensors, read_tensors, write_tensors
from pbtune.training.posterior_trainer import PosteriorTrainer

_BEST_MEAN, _BEST_STD = "best.w", "best.s"


class PosteriorCache:
    def __init__(self, store: ArtifactStore, number: int, notify: Callable[[str], None], *, keeps_best: bool) -> None:
        self._store, self._notify, self._keeps_best = store, notify, keeps_best
        self._result, self._checkpoint = layout.posterior_file(number), layout.checkpoint_file(number)
        self._curve: list[Epoch] = []
        self._best: Posterior | None = None  # on the curve so far
        self._writing: Future[None] | None = None

    def finished(self) -> FinishedPosterior | None:
        stored = self._read(self._result, FinishedPosterior)
        return stored[1] if stored else None

    def restore(self, trainer: PosteriorTrainer) -> list[Epoch]:
        """Take the trainer to its last checkpoint, if it has one. Return the epochs that are done."""
        if stored := self._read(self._checkpoint, Checkpoint):
            tensors, self._curve = dict(stored[0]), list(stored[1].curve)
            mean, std = tensors.pop(_BEST_MEAN, None), tensors.pop(_BEST_STD, None)
            trainer.restore(tensors, len(self._curve))
            last = trainer.posterior()
            if mean is not None and std is not None:
                self._best = replace(last, mean=mean.to(last.mean.device), std=std.to(last.mean.device))
            elif self._keeps_best and self._best_epoch() == len(self._curve):
                self._best = last
        return list(self._curve)

    def save_epoch(self, trainer: PosteriorTrainer, point: Epoch, posterior: Posterior) -> Epoch:
        """Begin to write a checkpoint, while training goes on."""
        self.close()
        self._curve.append(point)
        tensors = trainer.state()
        if self._keeps_best and self._best_epoch() == point.epoch:
            self._best = posterior
        elif self._best is not None:  # the trainer has moved on from it
            tensors |= {_BEST_MEAN: self._best.mean.cpu(), _BEST_STD: self._best.std.cpu()}
        writer, note = ThreadPoolExecutor(1), Checkpoint(curve=list(self._curve))
        self._writing = writer.submit(write_tensors, self._store, self._checkpoint, tensors, note)
        writer.shutdown(wait=False)
        return point

    def close(self) -> None:
        """Wait until the last checkpoint is written, and raise any error of that."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def best_on_curve(self) -> dict[int, Posterior]:
        """Return the best posterior on the learning curve, by its epoch, if the trial keeps its best."""
        return {} if self._best is None else {self._best_epoch(): self._best}

    def _best_epoch(self) -> int:
        return min(reversed(self._curve), key=lambda point: point.score).epoch

    def save_result(self, posterior: Posterior, outcome: Outcome) -> Outcome:
        note = FinishedPosterior(curve=self._curve, outcome=outcome)
        write_tensors(self._store, self._result, {"w": posterior.mean.cpu(), "s": posterior.std.cpu()}, note)
        self._store.storage.remove(self._checkpoint)
        return outcome

    def _read(self, name: str, kind: type[R]) -> tuple[Tensors, R] | None:
        try:
            return read_noted_tensors(self._store, name, kind)
        except DamagedFileError as error:
            self._notify(f"{error.path} is damaged ({error.reason}); this trial's posterior starts again")
            self._store.storage.remove(name)
            return None


def read_mean_and_std(store: ArtifactStore, number: int, remedy: str) -> tuple[Tensor, Tensor]:
    """Read a complete trial's posterior. `remedy` is what to do if it is lost."""
    name = layout.posterior_file(number)
    try:
        stored = read_tensors(store, name)
    except DamagedFileError as error:
        raise DamagedFileError(error.path, error.reason, remedy) from error
    if stored is None:
        raise DamagedFileError(store.describe(name), "it is missing", remedy)
    return stored["w"], stored["s"]

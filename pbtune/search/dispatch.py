"""Hands out trials, unfinished ones first, and records what they report."""

from collections import deque
from collections.abc import Iterable
from typing import Protocol

from pbtune.config.spec import Spec
from pbtune.search.sampler import Sampler
from pbtune.store.folder import StudyFolder
from pbtune.store.records import TrialRecord
from pbtune.trial.events import Epoch, Event, Notice


class Observer(Protocol):
    def trial_changed(self, record: TrialRecord) -> None: ...

    def notice(self, text: str) -> None: ...


class Dispatcher:
    """A record is on the disk before anyone acts on it, so the driver may die at any line."""

    def __init__(self, folder: StudyFolder, spec: Spec, budget: int, observer: Observer) -> None:
        self._folder, self._observer = folder, observer
        self._prunes = spec.search.pruning != "none"
        self._sampler = Sampler(spec)
        self._open: dict[int, TrialRecord] = {}
        known = set()
        for record in folder.trials():
            spec.settings_at(record.params)
            self._sampler.restore(record)
            known.add(record.number)
            if not record.finished:
                self._open[record.number] = record
        self._queue = deque([*self._open, *(number for number in range(budget) if number not in known)])

    @property
    def remaining(self) -> int:
        return len(self._open.keys() | set(self._queue))

    def next_trial(self) -> TrialRecord | None:
        if not self._queue:
            return None
        number = self._queue.popleft()
        if number not in self._open:
            self._open[number] = TrialRecord(number, self._sampler.propose(number))
            self._folder.add_trial(self._open[number])
        return self._open[number]

    def started(self, number: int, now: float) -> None:
        if record := self._open.get(number):
            record.state, record.started = "running", record.started or now
            self._save(record)

    def report(self, number: int, events: Iterable[Event]) -> bool:
        """Returns whether the trial is over."""
        if (record := self._open.get(number)) is None:
            return True
        for event in events:
            if isinstance(event, Notice):
                self._observer.notice(f"trial {number}: {event.text}")
            elif record.apply(event) and isinstance(event, Epoch) and self._hopeless(record, event):
                record.finish("pruned", f"its bound lagged after {event.phase} epoch {event.epoch}")
                break
        self._save(record)
        if record.finished:
            self._sampler.finish(self._open.pop(number))
        return record.finished

    def _hopeless(self, record: TrialRecord, event: Epoch) -> bool:
        return self._prunes and self._sampler.should_prune(record.number, len(record.curve), event.metrics["bound"])

    def _save(self, record: TrialRecord) -> None:
        self._folder.save_trial(record)
        self._observer.trial_changed(record)

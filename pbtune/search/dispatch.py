"""Hands out trials, unfinished ones first, and records what they report."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Protocol

from pbtune.certification.holdout import PriorMean
from pbtune.config.spec import Spec
from pbtune.search.sampler import Sampler
from pbtune.store.records import Epoch, Outcome, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.trial.events import Event, Failure, Notice


class Observer(Protocol):
    def trial_changed(self, record: TrialRecord) -> None: ...

    def notice(self, text: str) -> None: ...


class Dispatcher:
    """The executors' queue of trials. A record is stored before anyone acts on it, so the driver may die anywhere."""

    def __init__(self, store: StudyStore, spec: Spec, budget: int, observer: Observer) -> None:
        self._store, self._observer = store, observer
        self._prunes = spec.search.pruning != "none"
        self._sampler = Sampler(spec)
        self._open: dict[int, TrialRecord] = {}
        known = set()
        for record in store.trials():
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
            self._open[number] = TrialRecord(number=number, params=self._sampler.propose(number))
            self._store.add_trial(self._open[number])
        return self._open[number]

    def started(self, number: int) -> None:
        if record := self._open.get(number):
            record.state, record.started = TrialState.RUNNING, record.started or time.time()
            self._save(record)

    def report(self, number: int, events: Iterable[Event]) -> bool:
        """Returns whether the trial is over."""
        if (record := self._open.get(number)) is None:
            return True
        for event in events:
            self._apply(record, event)
            if record.finished:
                break
        self._save(record)
        if record.finished:
            self._sampler.finish(self._open.pop(number))
        return record.finished

    def _apply(self, record: TrialRecord, event: Event) -> None:
        match event:
            case Notice(text):
                self._observer.notice(f"trial {record.number}: {text}")
            case PriorMean(score=score):
                if record.best_mean is None or score < record.best_mean.score:
                    record.best_mean = event
            case Epoch():
                self._add_point(record, event)
            case Outcome():
                record.metrics, record.prior_epoch, record.warnings = event.metrics, event.prior_epoch, event.warnings
                record.finish(TrialState.COMPLETE)
            case Failure(reason, traceback):
                record.traceback = traceback or None
                record.finish(TrialState.FAILED, reason)

    def _add_point(self, record: TrialRecord, point: Epoch) -> None:
        if any((known.phase, known.epoch) == (point.phase, point.epoch) for known in record.curve):
            return  # a restarted trial repeats its events
        record.curve.append(point.model_copy(update={"time": time.time()}))
        if self._prunes and self._sampler.should_prune(record.number, len(record.curve), point.score):
            record.finish(TrialState.PRUNED, f"its bound lagged after {point.phase} epoch {point.epoch}")

    def _save(self, record: TrialRecord) -> None:
        self._store.save_trial(record)
        self._observer.trial_changed(record)

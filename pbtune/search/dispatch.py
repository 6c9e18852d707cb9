"""Keeps the trials' records: it has new ones proposed, and stores what they report."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from pbtune.certification.undrawn import PriorMean
from pbtune.config.spec import Spec
from pbtune.search.sampler import Sampler
from pbtune.store import layout
from pbtune.store.records import Epoch, Fault, Outcome, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.training.model_sources import ModelSources
from pbtune.trial.events import Event, Failure, Notice, Output, ReadingBoundRows

_KEPT_FAULTS = 20


class Observer(Protocol):
    def trial_changed(self, record: TrialRecord) -> None: ...

    def notice(self, text: str) -> None: ...


class Dispatcher:
    """Keeps the trials' records. A record is stored before anyone acts on it, so the driver may die anywhere."""

    def __init__(self, store: StudyStore, spec: Spec, budget: int, observer: Observer) -> None:
        self._store, self._observer = store, observer
        self._bound_rows_read, records = store.progress().bound_rows_read, list(store.trials())
        self._sampler = Sampler(spec, store.progress().extensions, ModelSources(store.storage.local_root(layout.CODE)))
        self.unfinished: dict[int, TrialRecord] = {}
        self.any_complete = False
        known = set()
        for record in records:
            spec.settings_at(record.params)  # refuses a record whose prior the study does not pay for
            known.add(record.number)
            self.any_complete |= record.state is TrialState.COMPLETE
            if not record.finished:
                self.unfinished[record.number] = record
        self._sampler.restore(records)
        self._unproposed = deque(number for number in range(budget) if number not in known)

    @property
    def unproposed(self) -> int:
        return len(self._unproposed)

    @property
    def remaining(self) -> int:
        return len(self.unfinished) + self.unproposed

    def propose(self) -> TrialRecord:
        number = self._unproposed.popleft()
        record = self.unfinished[number] = TrialRecord(number=number, params=self._sampler.propose(number))
        self._store.add_trial(record)
        return record

    def started(self, number: int, node: str, device: str) -> None:
        record = self.unfinished[number]
        record.state, record.started = TrialState.RUNNING, record.started or time.time()
        record.node, record.device = node, device
        self._save(record)

    def stopped(self, number: int, fault: Fault | None = None) -> None:
        """Record that the trial has stopped, and waits for another attempt."""
        record = self.unfinished[number]
        record.state, record.faults = TrialState.WAITING, [*record.faults, *filter(None, [fault])][-_KEPT_FAULTS:]
        self._save(record)

    def report(self, number: int, events: Sequence[Event]) -> bool:
        """Record a trial's events, and return whether the trial is over."""
        record = self.unfinished[number]
        for event in events:
            self._apply(record, event)
            if record.finished:
                break
        if not all(isinstance(event, Output | Notice | ReadingBoundRows) for event in events):
            self._save(record)
        if record.finished:
            self.any_complete |= record.state is TrialState.COMPLETE
            self._sampler.finish(self.unfinished.pop(number))
        return record.finished

    def _apply(self, record: TrialRecord, event: Event) -> None:
        match event:
            case Notice(text):
                self._observer.notice(f"trial {record.number}: {text}")
            case Output(text):
                self._store.add_output(record.number, text)
            case ReadingBoundRows() if not self._bound_rows_read:
                self._store.update_progress(bound_rows_read=True)
                self._bound_rows_read = True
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
        if self._sampler.should_prune(record.number, len(record.curve), point.score):
            record.finish(TrialState.PRUNED, f"its bound lagged after {point.phase} epoch {point.epoch}")

    def _save(self, record: TrialRecord) -> None:
        self._store.save_trial(record)
        self._observer.trial_changed(record)

"""Decides which trials may run now, so that no slot is held by work that waits.

Of the trials that share a prior, one trains it. The others wait, without a slot, until all its epochs are stored or
that trial ends. The order changes no result: a prior depends on its settings alone.
"""

import math
import time
from collections.abc import Callable, Sequence

from pbtune.config.spec import Spec
from pbtune.search.dispatch import Dispatcher
from pbtune.store import layout
from pbtune.store.records import Fault, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.trial.events import Event, ends_prior

_LOOKAHEAD = 8  # waiting trials for each slot, where proposals do not depend on results
_NOTE_EVERY = 10.0  # seconds


class Scheduler:
    """The executors' queue of trials."""

    def __init__(
        self, dispatcher: Dispatcher, store: StudyStore, spec: Spec, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._dispatcher, self._store, self._spec, self._clock = dispatcher, store, spec, clock
        self._parallel, self._timeout = spec.search.parallel or math.inf, spec.search.seconds or math.inf
        self._priors: dict[int, str] = {}  # each unfinished trial's, by its key
        self._is_stored: dict[str, bool] = {}
        self._running: set[int] = set()
        self._put_back: set[int] = set()
        self._noted, self._slots = clock(), -1
        self._began = self._noted - store.progress().search_seconds
        for record in dispatcher.unfinished.values():
            self._add(record)

    @property
    def is_out_of_time(self) -> bool:
        """Tell whether the search has used up its time.

        A search goes on past its time until it has something to certify.
        """
        return self._clock() - self._began >= self._timeout and self._dispatcher.any_complete

    @property
    def finished(self) -> bool:
        return not self._dispatcher.remaining or self.is_out_of_time

    def runnable(self, slots: int) -> list[TrialRecord]:
        """Return the trials that could start now, the most urgent first.

        It has more proposed if slots would stay empty.
        """
        slots = int(min(slots, self._parallel))
        self._note(slots)
        if self.finished:
            return []
        slots = max(slots, 1)
        # Most samplers learn from results, so the driver proposes as late, and leaves as few waiting, as it can.
        is_adaptive = self._spec.search.sampler not in ("grid", "random") or slots == 1
        most_waiting = 2 * slots - len(self._running) if is_adaptive else _LOOKAHEAD * slots
        while self._dispatcher.unproposed and len(self._priors) - len(self._running) < most_waiting:
            if is_adaptive and len(self._running) + len(self._ready(priors_first=False)) >= slots:
                break
            self._add(self._dispatcher.propose())
        ready = self._ready(priors_first=slots > 1) if len(self._running) < self._parallel else []
        return [self._dispatcher.unfinished[number] for number in ready]

    def demand(self, slots: int, paused: int = 0) -> int:
        """Count the trials that could be running now, if there were nodes for them."""
        known, unproposed = len(self._running) + len(self.runnable(slots)), self._dispatcher.unproposed
        if self.finished:
            return 0
        if known < slots:  # the rest was not proposed because it would have waited
            unproposed = 0
        elif not any(self._is_stored.values()):
            unproposed = min(unproposed, self._spec.weights.distinct_means - len(self._is_stored))
        if paused:  # each holds a place among the proposed, so a worker for a further trial would find none
            return int(min(known - paused, self._parallel))
        return int(min(known + unproposed, self._parallel))

    def blame(self, task: TrialRecord) -> str:
        key = self._priors[task.number]
        return f"trial {task.number}" if self._is_stored[key] else f"prior {key}"

    def start(self, task: TrialRecord, node: str, device: str) -> None:
        self._running.add(task.number)
        self._dispatcher.started(task.number, node, device)

    def report(self, task: TrialRecord, events: Sequence[Event]) -> bool:
        if any(map(ends_prior, events)):
            self._is_stored[self._priors[task.number]] = True
        if is_over := self._dispatcher.report(task.number, events):
            self._running.discard(task.number)
            del self._priors[task.number]
        return is_over

    def put_back(self, task: TrialRecord, fault: Fault | None) -> None:
        self._running.discard(task.number)
        self._put_back.add(task.number)
        self._dispatcher.stopped(task.number, fault)

    def _add(self, record: TrialRecord) -> None:
        settings = self._spec.settings_at(record.params)[0]
        key = self._priors[record.number] = settings.training_key
        if key not in self._is_stored:
            last = layout.prior_file(key, settings.stored_epochs[-1], "json")
            self._is_stored[key] = self._store.storage.exists(last)
        if record.state is TrialState.RUNNING:  # under an earlier driver
            self._dispatcher.stopped(record.number)

    def _ready(self, *, priors_first: bool) -> list[int]:
        """Return the numbers of the trials that are ready to start, in order.

        A trial that was put back comes last, so that a bad node shows itself on other trials.
        """
        taken, ready = {self._priors[number] for number in self._running}, []
        for number in sorted(self._priors.keys() - self._running, key=lambda each: (each in self._put_back, each)):
            if self._is_stored[key := self._priors[number]] or key not in taken:
                ready.append(number)
                taken.add(key)
        if priors_first:  # others wait for these
            ready.sort(key=lambda each: (each in self._put_back, self._is_stored[self._priors[each]]))
        return ready

    def _note(self, slots: int) -> None:
        has_timed_out = self._noted - self._began < self._timeout <= self._clock() - self._began
        if slots != self._slots or has_timed_out or self._clock() > self._noted + _NOTE_EVERY:
            self._noted, self._slots = self._clock(), slots
            self._store.update_progress(slots=slots, search_seconds=self._noted - self._began)

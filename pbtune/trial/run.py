"""Runs a trial, or takes it up again, and turns the errors of its settings into events."""

import time
from bdb import BdbQuit
from collections.abc import Iterator, Mapping
from typing import Any

from pbtune.errors import StorageError
from pbtune.store.records import Outcome
from pbtune.trial.algorithm import train_and_score, train_prior
from pbtune.trial.context import TrialContext
from pbtune.trial.events import Event, Failure, Notice, ReadingBoundRows, ends_prior
from pbtune.trial.failures import failure_of, is_transient
from pbtune.trial.setup import Trial

_REPORT_EVERY = 0.5  # seconds; quicker epochs share one report


def run_trial(context: TrialContext, number: int, params: Mapping[str, Any]) -> Iterator[Event]:
    """Yield a trial's events, up to an Outcome or a Failure. Run again, it repeats them and redoes no stored work.

    Errors of the storage, and those that may pass, are raised: the trial can go on once the cause is gone.
    """
    notices: list[str] = []
    try:
        for event in _events(context, number, params, notices):
            while notices:
                yield Notice(notices.pop(0))
            yield event
    except BdbQuit as error:  # leaving a debugger stops the study, and is no fault of the trial
        raise KeyboardInterrupt from error
    except Exception as error:
        if isinstance(error, StorageError) or is_transient(error):
            raise
        yield failure_of(error)


def report_trial(context: TrialContext, number: int, params: Mapping[str, Any]) -> Iterator[list[Event]]:
    """Yield the events of `run_trial` in batches, each of which costs the driver one write.

    Pruning needs them singly.
    """
    batch: list[Event] = []
    pause = _REPORT_EVERY if context.spec.search.pruning == "none" else 0
    due = time.monotonic() + pause
    for event in run_trial(context, number, params):
        batch.append(event)
        if isinstance(event, Outcome | Failure | ReadingBoundRows) or ends_prior(event) or time.monotonic() >= due:
            yield batch
            batch, due = [], time.monotonic() + pause


def _events(context: TrialContext, number: int, params: Mapping[str, Any], notices: list[str]) -> Iterator[Event]:
    if context.spec.settings_at(params)[0].fixed_map:  # it runs on all rows before any training
        yield ReadingBoundRows()
    trial = Trial(context, number, params, notices)
    if finished := trial.posterior_cache.finished():
        yield from train_prior(trial)
        yield from finished.curve
        yield finished.outcome
    else:
        yield from train_and_score(trial)

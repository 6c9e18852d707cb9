"""Says how far a study is, for `status`, and what its trials printed and how they failed, for `logs`."""

import textwrap
import time
from collections.abc import Sequence
from statistics import median
from typing import Any, Self

from pbtune.certificate.wording import clipping_text, estimate_text, headline_text
from pbtune.common.spelling import printable
from pbtune.config.keys import seconds_of
from pbtune.errors import InputError
from pbtune.report.description import no_certificate_text
from pbtune.report.result_text import details_text
from pbtune.report.terminal import params_text, short, statement_text, table
from pbtune.report.view import StudyView
from pbtune.store.records import Params, Phase, Record, StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore


def logs_text(store: StudyStore, number: int | None) -> str:
    """Return the logs of one trial, or of all that have started."""
    if number is not None and number not in (numbers := store.trial_numbers()):
        known = f"its trials go up to {numbers[-1]}" if numbers else "it has none yet"
        raise InputError(f"{store.location} has no trial {number}; {known}")
    records = [each for each in store.trials() if each.started] if number is None else [store.trial(number)]
    state = store.state()
    texts = [_trial_text(record, state, store.output(record.number)) for record in records if record]
    return printable("\n\n".join(texts).expandtabs()) or "No trial has started."


def _trial_text(record: TrialRecord, study: StudyState, output: str) -> str:
    place = f" on {record.node}, device {record.device}" if record.node else ""
    lines = [f"trial {record.number}: {record.state_in(study)}{place}  {params_text(record.params)}".rstrip()]
    # A progress bar draws its line again and again.
    shown = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    lines += _section("It printed:", shown) if output else []
    for fault in record.faults:
        lines += _section(f"It was cut short on {fault.node}:", f"{fault.message}\n{fault.traceback}")
    if record.reason:
        lines += _section("It ended:", f"{record.reason}\n{record.traceback or ''}")
    return "\n".join(lines)


def _section(heading: str, text: str) -> list[str]:
    """Return a heading and its text, indented so that a trial's text cannot pass for a line of ours."""
    return [f"  {heading}", textwrap.indent(text.rstrip(), "    ")]


class TrialStatus(Record):
    number: int
    state: TrialState
    params: Params
    score: float | None
    reason: str | None
    node: str | None
    device: str | None
    phase: Phase | None  # of its last finished epoch
    epoch: int | None
    epochs: int | None
    restarts: int

    @classmethod
    def of(cls, record: TrialRecord, study: StudyState) -> Self:
        last = record.curve[-1] if record.curve else None
        return cls(
            **{name: getattr(record, name) for name in ("number", "params", "score", "reason", "node", "device")},
            state=record.state_in(study),
            phase=last.phase if last else None,
            epoch=last.epoch if last else None,
            epochs=last.epochs if last else None,
            restarts=len(record.faults),
        )


class StudyStatus(Record):
    name: str
    state: StudyState
    budget: int
    estimate: float | None  # the best network's measured risk
    certified_bound: float | None
    statement: str  # the bound or the estimate in words, or that there is none yet
    warnings: list[str]
    requirement_met: bool | None
    slots: int | None  # these three are for a running study
    slots_in_use: int
    seconds_left: float | None
    trials: list[TrialStatus]

    @classmethod
    def of(cls, store: StudyStore, view: StudyView | None = None) -> Self:
        """Read a study's status, unless its `view` has been read already."""
        view = view or StudyView.of(store)
        certificate, is_running = view.certificate, view.state is StudyState.RUNNING
        trials = [TrialStatus.of(record, view.state) for record in view.trials]
        return cls(
            name=view.manifest.name,
            state=view.state,
            budget=view.budget,
            estimate=view.estimated_risk,
            certified_bound=certificate.bound if certificate else None,
            statement=_statement(view),
            warnings=[each.text for each in view.warnings],
            requirement_met=certificate.networks[certificate.best].assessment.met if certificate else None,
            slots=store.progress().slots if is_running else None,
            slots_in_use=sum(trial.state is TrialState.RUNNING for trial in trials),
            seconds_left=_seconds_left(store, view.trials) if is_running else None,
            trials=trials,
        )


def _statement(view: StudyView) -> str:
    if view.certificate:
        return headline_text(view.certificate)
    if view.estimate:
        return estimate_text(view.estimate)
    return " ".join(
        filter(None, [no_certificate_text(view.manifest, view.state), clipping_text(view.manifest.settings)])
    )


def status_text(store: StudyStore) -> str:
    """List a study's trials, and then give its result in full."""
    view = StudyView.of(store)
    status = StudyStatus.of(store, view)
    finished = sum(trial.state.finished for trial in status.trials)
    rows: list[Sequence[Any]] = [("trial", "state", "score", "epoch", "node", "device", "settings")]
    for trial in status.trials:
        detail = params_text(trial.params) + (f"  ({' '.join(trial.reason.split())})" if trial.reason else "")
        epoch = f"{trial.phase} {trial.epoch}/{trial.epochs}" if trial.phase else "-"
        state = trial.state + (f" (restarts: {trial.restarts})" if trial.restarts else "")
        score = "-" if trial.score is None else short(trial.score)
        rows.append((trial.number, state, score, epoch, trial.node or "-", trial.device or "-", detail))
    ending = statement_text(f"A score ranks trials and is not a certificate. {status.statement}", status.warnings)
    heading = f"{status.name}: {status.state}, {finished} of {status.budget} trials finished"
    if status.slots is not None:
        left = "not known yet" if status.seconds_left is None else f"about {_duration(status.seconds_left)}"
        heading += f"\n{status.slots_in_use} of {status.slots} slots in use; time left: {left}"
    return printable("\n\n".join([heading, table(rows), ending, *details_text(view)]))


def _seconds_left(store: StudyStore, records: list[TrialRecord]) -> float | None:
    """Estimate the seconds that the search has left.

    The remaining trials are taken to last as long as the median trial has, unless the timeout comes sooner.
    """
    progress, estimates = store.progress(), list[float]()
    if timeout := seconds_of("search.timeout", store.settings()["search"].get("timeout")):
        estimates.append(max(0.0, timeout - progress.search_seconds))
    if lengths := [each.ended - each.started for each in records if each.ended and each.started]:
        usual, running = median(lengths), [each for each in records if each.state is TrialState.RUNNING]
        rests = [max(0.0, usual - (time.time() - (each.started or 0))) for each in running]
        to_come = progress.budget - len(running) - sum(each.finished for each in records)
        estimates.append(max([*rests, (sum(rests) + to_come * usual) / (progress.slots or 1), usual * bool(to_come)]))
    return min(estimates, default=None)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{seconds / 3600:.1f} h"

"""Makes an MLflow experiment equal to a study folder, from whatever state it is in."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from mlflow.entities import Metric, Param, RunTag

from pbtune.bundle.shown import shown_of_study, study_warnings
from pbtune.hashing import digest
from pbtune.store import layout
from pbtune.store.records import StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.experiment import open_experiment
from pbtune.tracking.runs import (
    COPIED_TAG,
    KIND_TAG,
    NOTE_TAG,
    TRIAL_TAG,
    RunContent,
    certificate_content,
    trial_content,
)
from pbtune.tracking.transfers import patiently, upload

_STATUSES = {
    TrialState.WAITING: "RUNNING",  # for another attempt
    TrialState.RUNNING: "RUNNING",
    TrialState.COMPLETE: "FINISHED",
    TrialState.PRUNED: "KILLED",
    TrialState.INTERRUPTED: "KILLED",
    TrialState.FAILED: "FAILED",
}
_CERTIFICATE = "certificate"
_STARTED_TAG = "pbtune.started"
_METRICS_PER_CALL = 800  # a call takes 1,000 entries, params and tags among them
_PARAMS_PER_CALL = 100
_FETCH_SECONDS = 900.0  # for the bundle to come from a bucket


@dataclass
class _Run:
    id: str
    started: str | None
    copied: str | None = None
    logged: set[tuple[str, int]] | None = None  # None until MLflow has been asked


class Mirror:
    def __init__(self, store: StudyStore, uri: str | None) -> None:
        self._store = store
        self._client, self._experiment = open_experiment(store, uri)
        self._runs: dict[str, _Run] = {}
        self._settled: set[int] = set()
        self._warnings = study_warnings(store)
        self._find_runs()

    def update(self) -> Iterator[None]:
        """One pass. It yields after each run and during long transfers, as a sign of life."""
        state = self._store.state()
        yield
        for number in self._store.trial_numbers():
            record = None if number in self._settled else self._store.trial(number)
            if record is not None and record.started is not None:
                self._copy_trial(record, record.state_in(state))
                yield
        if state is StudyState.COMPLETE:
            yield from self._copy_certificate()

    def _find_runs(self) -> None:
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment], max_results=500, order_by=["start_time"], page_token=token
            )
            for run in page:
                tags = run.data.tags
                key = _CERTIFICATE if tags.get(KIND_TAG) == _CERTIFICATE else tags.get(TRIAL_TAG)
                if key in self._runs:  # a call that timed out went through after all
                    self._client.delete_run(run.info.run_id)
                elif key is not None:
                    self._runs[key] = _Run(run.info.run_id, tags.get(_STARTED_TAG), tags.get(COPIED_TAG))
            if not (token := page.token):
                return

    def _copy_trial(self, record: TrialRecord, state: TrialState) -> None:
        status = _STATUSES[state]
        key, version, started = (
            str(record.number),
            f"{status} {record.state} {len(record.curve)}",
            repr(record.started),
        )
        if key in self._runs and self._runs[key].started != started:  # its record was deleted, and it ran anew
            self._client.delete_run(self._runs.pop(key).id)
        if key not in self._runs or self._runs[key].copied != version:
            content = trial_content(self._store.manifest, record, state, self._warnings)
            content.tags[_STARTED_TAG] = started
            self._close(self._log(key, content), status, record.ended, version)
        if record.finished:
            self._settled.add(record.number)
            self._runs[key].logged = None

    def _copy_certificate(self) -> Iterator[None]:
        certificate, _ = yield from patiently(lambda: shown_of_study(self._store), _FETCH_SECONDS)
        if certificate is None:
            return
        content = certificate_content(self._store.manifest, certificate, now := time.time())
        version = f"round {certificate.rounds} {digest(content.tags[NOTE_TAG], certificate.files)[:16]}"
        if known := self._runs.get(_CERTIFICATE):
            if known.copied == version:
                return
            if self._holds_withdrawn_metric(known, content):  # MLflow can delete a run, but no metric
                self._client.delete_run(self._runs.pop(_CERTIFICATE).id)
        run = self._log(_CERTIFICATE, content)
        names = (layout.SETTINGS, layout.BUNDLE, layout.FIGURES)
        root = yield from patiently(lambda: self._store.storage.local_root(*names), _FETCH_SECONDS)
        for name in names:
            yield from upload(self._client, run.id, root, name)
        self._close(run, "FINISHED", now, version)

    def _holds_withdrawn_metric(self, run: _Run, content: RunContent) -> bool:
        """Such as an unclipped bound that a later round withholds, or a damaged one that an earlier release copied."""
        points = {name: (value, step) for name, value, step, _ in content.points}
        for name, logged in self._client.get_run(run.id).data.metrics.items():
            if name not in points:
                return True
            value, step = points[name]
            if logged != value and any(each.step == step for each in self._client.get_metric_history(run.id, name)):
                return True
        return False

    def _log(self, key: str, content: RunContent) -> _Run:
        client, tags = self._client, [RunTag(*tag) for tag in content.tags.items()]
        if key not in self._runs:
            created = client.create_run(self._experiment, int(content.started * 1000), content.tags, content.name)
            self._runs[key], tags = (
                _Run(created.info.run_id, content.tags.get(_STARTED_TAG), logged=set()),
                [],
            )
        run = self._runs[key]
        if run.logged is None:
            keys = client.get_run(run.id).data.metrics
            run.logged = {(name, point.step) for name in keys for point in client.get_metric_history(run.id, name)}
        params = [] if run.copied else [Param(*param) for param in content.params.items()]
        metrics = [
            Metric(name, value, int(when * 1000), step)
            for name, value, step, when in content.points
            if (name, step) not in run.logged
        ]
        while metrics or params or tags:
            client.log_batch(run.id, metrics[:_METRICS_PER_CALL], params[:_PARAMS_PER_CALL], tags)
            run.logged |= {(metric.key, metric.step) for metric in metrics[:_METRICS_PER_CALL]}
            metrics, params, tags = metrics[_METRICS_PER_CALL:], params[_PARAMS_PER_CALL:], []
        return run

    def _close(self, run: _Run, status: str, ended: float | None, version: str) -> None:
        if status == "RUNNING":
            if not (run.copied or "").startswith(status):
                self._client.update_run(run.id, status)
        else:
            self._client.set_terminated(run.id, status, int((ended or time.time()) * 1000))
        self._client.set_tag(run.id, COPIED_TAG, version)
        run.copied = version

"""Makes an MLflow experiment equal to a study folder, from whatever state it is in. What users added to it stays."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from pbtune.bundle.shown import shown_of_study, study_warnings
from pbtune.hashing import digest, file_digest
from pbtune.store.disk import scratch_folder
from pbtune.store.records import StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import is_managed
from pbtune.tracking.certificate_files import SOURCES, artifacts_of, lacking, report_in
from pbtune.tracking.changes import Change, Changes
from pbtune.tracking.descriptions import NOTE_TAG, described
from pbtune.tracking.experiment import open_experiment, update_experiment
from pbtune.tracking.notes import keep_notes, latest_notes, notes_of_run
from pbtune.tracking.runs import (
    CERTIFICATE,
    COPIED_TAG,
    NAME_TAG,
    RunContent,
    certificate_content,
    experiment_description,
    key_of,
    own_names,
    param_key,
    trial_content,
)
from pbtune.tracking.saved_view import links, saved_view, searched_keys
from pbtune.tracking.transfers import patiently, upload

_STATUSES = {
    TrialState.WAITING: "RUNNING",  # for another attempt
    TrialState.RUNNING: "RUNNING",
    TrialState.COMPLETE: "FINISHED",
    TrialState.PRUNED: "KILLED",
    TrialState.INTERRUPTED: "KILLED",
    TrialState.FAILED: "FAILED",
}
_STARTED_TAG = "pbtune.started"
_METRICS_PER_CALL = 800  # a call takes 1,000 entries, params and tags among them
_PARAMS_PER_CALL = 100
_FETCH_SECONDS = 900.0  # for the bundle to come from a bucket


@dataclass
class _Run:
    """What MLflow holds of a run, as far as this process knows."""

    id: str
    tags: dict[str, str]
    params: set[str]
    metrics: set[str]
    logged: set[tuple[str, int]] | None = None  # None until MLflow has been asked
    is_deleted: bool = False
    is_checked: bool = False  # against the version in its COPIED_TAG, by this process
    is_counted: bool = False  # among the changes

    @classmethod
    def of(cls, run: Run) -> "_Run":
        data, is_deleted = run.data, run.info.lifecycle_stage != "active"
        return cls(run.info.run_id, dict(data.tags), set(data.params), set(data.metrics), is_deleted=is_deleted)

    def holds(self, version: str) -> bool:
        return self.tags.get(COPIED_TAG) == version


class Mirror:
    """`changes` gains what it does."""

    def __init__(self, store: StudyStore, uri: str | None, changes: Changes | None = None) -> None:
        self._store, self._changes = store, Changes() if changes is None else changes
        self._client, self.experiment = open_experiment(store, uri, self._changes)
        self._has_links = not (uri and is_managed(uri))  # a service's pages have other addresses
        self._runs: dict[str, _Run] = {}
        self._settled: set[int] = set()
        self._warnings = study_warnings(store)
        self._columns = dict.fromkeys(searched_keys(store.manifest.settings))
        self._shown: tuple[list[str], str] | None = None
        self._find_runs()
        self._notes = latest_notes(store)

    def update(self) -> Iterator[None]:
        """One pass. It yields after each run and during long transfers, as a sign of life."""
        state = self._store.state()
        yield
        for number in self._store.trial_numbers():
            record = None if number in self._settled else self._store.trial(number)
            if record is not None and record.started is not None:
                self._copy_trial(record, record.state_in(state))
                yield
        self._describe_experiment()
        if state is StudyState.COMPLETE:
            yield from self._copy_certificate()
            self._describe_experiment()

    def _find_runs(self) -> None:
        """Takes the newest run of each trial, and keeps the user's notes before anything is changed."""
        found: list[Run] = []
        token = None
        while True:
            page = self._client.search_runs([self.experiment], "", ViewType.ALL, 500, ["start_time"], token)
            found += page
            if not (token := page.token):
                break
        active = [run for run in reversed(found) if run.info.lifecycle_stage == "active"]
        deleted = [run for run in reversed(found) if run.info.lifecycle_stage != "active"]
        chosen: dict[str, Run] = {}
        for run in (*active, *deleted):
            if (key := key_of(run.data.tags)) is not None:
                chosen.setdefault(key, run)
        # A call that timed out may have gone through after all, and a restored experiment brings back every run.
        doubled = [run for run in active if chosen.get(key_of(run.data.tags) or "", run) is not run]
        self._keep_notes([*doubled, *chosen.values()])
        for run in doubled:
            self._client.delete_run(run.info.run_id)
            self._changes[Change.RUN_DELETED] += 1
        self._runs = {key: _Run.of(run) for key, run in chosen.items()}

    def _keep_notes(self, runs: list[Run]) -> None:
        keep_notes(self._store, [notes for run in runs if (notes := notes_of_run(self._store, run))])

    def _describe_experiment(self) -> None:
        certificate = run.id if (run := self._runs.get(CERTIFICATE)) and not run.is_deleted else None
        paragraphs = experiment_description(self._store.manifest, self._warnings, self._links(certificate))
        if (shown := (paragraphs, saved_view([param_key(key) for key in self._columns]))) != self._shown:
            if update_experiment(self._client, self.experiment, *shown) and not self._changes[Change.EXPERIMENT_MADE]:
                self._changes[Change.EXPERIMENT_DESCRIBED] += 1
            self._shown = shown

    def _links(self, certificate_run: str | None = None) -> list[str]:
        return [links(self.experiment, certificate_run)] if self._has_links else []

    def _copy_trial(self, record: TrialRecord, state: TrialState) -> None:
        key, status, started = str(record.number), _STATUSES[state], repr(record.started)
        version = f"{status} {record.state} {len(record.curve)}"
        self._columns |= dict.fromkeys(record.params)  # an extension may search more
        if key in self._runs and self._runs[key].tags.get(_STARTED_TAG) != started:
            self._retire(key)  # its record was deleted, and it ran anew
        if not ((known := self._runs.get(key)) and known.is_checked and known.holds(version)):
            content = trial_content(self._store, record, state, self._warnings)
            content.tags[_STARTED_TAG] = started
            self._close(self._log(key, content, version), status, record.ended, version)
        if record.finished:
            self._settled.add(record.number)
            self._runs[key].logged = None

    def _copy_certificate(self) -> Iterator[None]:
        certificate, _ = yield from patiently(lambda: shown_of_study(self._store), _FETCH_SECONDS)
        if certificate is None:
            return
        root = yield from patiently(lambda: self._store.storage.local_root(*SOURCES), _FETCH_SECONDS)
        content = certificate_content(self._store, certificate, now := time.time())
        report = file_digest(file) if (file := report_in(root)) else None
        version = f"round {certificate.rounds} {digest(content.description, certificate.files, report)[:16]}"
        if known := self._runs.get(CERTIFICATE):
            if known.is_checked and known.holds(version):
                return
            if not known.holds(version) and self._holds_withdrawn_metric(known, content):
                self._retire(CERTIFICATE)  # MLflow can delete a run, but no metric
        run = self._log(CERTIFICATE, content, version)
        with scratch_folder() as scratch:
            files = yield from patiently(lambda: artifacts_of(root, certificate, scratch), _FETCH_SECONDS)
            for name, path in (lacking(self._client, run.id, files) if run.holds(version) else files).items():
                yield from upload(self._client, run.id, path, name)
                self._changes[Change.UPLOADED] += 1
        self._close(run, "FINISHED", now, version)

    def _holds_withdrawn_metric(self, run: _Run, content: RunContent) -> bool:
        """Such as an unclipped bound that a later round withholds, or a damaged one that an earlier release copied."""
        points = {name: (value, step) for name, value, step, _ in content.points}
        for name, logged in self._client.get_run(run.id).data.metrics.items():
            if name not in points:
                if name.startswith(f"{CERTIFICATE}/"):  # any other is the user's
                    return True
                continue
            value, step = points[name]
            if logged != value and any(each.step == step for each in self._client.get_metric_history(run.id, name)):
                return True
        return False

    def _retire(self, key: str) -> None:
        """Deletes a run, and leaves its notes to the one that follows it."""
        run = self._runs.pop(key)
        self._keep_notes([self._client.get_run(run.id)])
        self._notes = latest_notes(self._store)
        if not run.is_deleted:
            self._client.delete_run(run.id)
            self._changes[Change.RUN_DELETED] += 1

    def _create(self, key: str, content: RunContent, paragraphs: list[str]) -> _Run:
        notes = self._notes.get(key)
        tags = {NAME_TAG: content.name} | (notes.tags if notes else {}) | content.tags
        tags[NOTE_TAG] = described(paragraphs, tags.get(NOTE_TAG, ""))
        created = self._client.create_run(self.experiment, int(content.started * 1000), tags, tags[NAME_TAG])
        if notes:
            keep_notes(self._store, [notes.model_copy(update={"holder": created.info.run_id})], in_place_of=notes)
            self._changes[Change.NOTES_RESTORED] += 1
        self._changes[Change.RUN_ADDED] += 1
        return _Run(created.info.run_id, tags, set(), set(), logged=set(), is_counted=True)

    def _log(self, key: str, content: RunContent, version: str) -> _Run:
        """Sends what the run lacks. A param that it has stays, since MLflow refuses another spelling of it."""
        client, paragraphs = self._client, [*content.description, *self._links()]
        if key not in self._runs:
            self._runs[key] = self._create(key, content, paragraphs)
        if (run := self._runs[key]).is_deleted:
            client.restore_run(run.id)
            run.is_deleted = False
            self._count(run, Change.RUN_RESTORED)
        if described(paragraphs, held := run.tags.get(NOTE_TAG, "")) != held:
            run.tags = dict(client.get_run(run.id).data.tags)  # the user may have written meanwhile
        wanted = content.tags | {NOTE_TAG: described(paragraphs, run.tags.get(NOTE_TAG, ""))}
        if run.tags.get(NAME_TAG) in own_names(self._store, key, run.tags):
            wanted[NAME_TAG] = content.name
        tags = [RunTag(name, value) for name, value in wanted.items() if run.tags.get(name) != value]
        params = [Param(name, value) for name, value in content.params.items() if name not in run.params]
        metrics = [] if run.holds(version) else self._new_points(run, content)
        if metrics or params or tags:
            self._count(run, Change.RUN_UPDATED)
        while metrics or params or tags:
            client.log_batch(run.id, metrics[:_METRICS_PER_CALL], params[:_PARAMS_PER_CALL], tags)
            metrics, params, tags = metrics[_METRICS_PER_CALL:], params[_PARAMS_PER_CALL:], []
        run.tags, run.params = run.tags | wanted, run.params | set(content.params)
        run.logged = {(name, step) for name, _, step, _ in content.points} | (run.logged or set())
        return run

    def _new_points(self, run: _Run, content: RunContent) -> list[Metric]:
        if run.logged is None:
            histories = (self._client.get_metric_history(run.id, name) for name in run.metrics)
            run.logged = {(point.key, point.step) for history in histories for point in history}
        return [
            Metric(name, value, int(when * 1000), step)
            for name, value, step, when in content.points
            if (name, step) not in run.logged
        ]

    def _close(self, run: _Run, status: str, ended: float | None, version: str) -> None:
        if not run.holds(version):
            if status != "RUNNING":
                self._client.set_terminated(run.id, status, int((ended or time.time()) * 1000))
            elif not run.tags.get(COPIED_TAG, "").startswith(status):
                self._client.update_run(run.id, status)
            self._client.set_tag(run.id, COPIED_TAG, version)
            self._count(run, Change.RUN_UPDATED)
        run.tags[COPIED_TAG], run.is_checked = version, True

    def _count(self, run: _Run, change: Change) -> None:
        self._changes[change] += not run.is_counted
        run.is_counted = True

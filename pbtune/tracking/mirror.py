"""Makes an MLflow experiment equal to a study folder, from whatever state it is in. What users added to it stays."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from pbtune.certificate.archive import REPORT
from pbtune.certificate.current import current_certificate, study_warnings
from pbtune.common.caveats import WarningId
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.disk import scratch_folder
from pbtune.store.records import StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import is_managed, longest_tag
from pbtune.tracking.artifacts import missing_artifacts, patiently, upload
from pbtune.tracking.certificates import certificate_id, identifying_tags, report_artifacts, report_id, staged_artifacts
from pbtune.tracking.descriptions import WARNING_TAG, description_tags, fitted, later_warning_tags
from pbtune.tracking.experiment import Change, Changes, experiment_links, open_experiment, update_experiment
from pbtune.tracking.model_registry import describe_versions
from pbtune.tracking.notes import all_runs, keep_notes, latest_notes, notes_of_runs
from pbtune.tracking.runs import (
    CERTIFICATE,
    CERTIFICATE_TAG,
    COPIED_TAG,
    EARLIER_CERTIFICATE,
    ESTIMATE,
    KIND_TAG,
    NAME_TAG,
    RunContent,
    certificate_content,
    certificate_key,
    estimate_content,
    experiment_description,
    is_renamed,
    key_of,
    param_key,
    run_name,
    trial_content,
)
from pbtune.tracking.saved_view import saved_view, searched_keys

_STATUSES = {
    TrialState.WAITING: "RUNNING",  # for another attempt
    TrialState.RUNNING: "RUNNING",
    TrialState.COMPLETE: "FINISHED",
    TrialState.PRUNED: "KILLED",
    TrialState.INTERRUPTED: "KILLED",
    TrialState.FAILED: "FAILED",
}
_STARTED_TAG = "pbtune.started"
_VALUES_PER_CALL = 250  # as many as Azure ML takes; params and tags count too
_PARAMS_PER_CALL = 100
_FETCH_SECONDS = 900.0  # for the certificate folder to come from a bucket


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

    def new_tags(self, wanted: dict[str, str]) -> list[RunTag]:
        return [RunTag(name, value) for name, value in wanted.items() if self.tags.get(name) != value]


class Mirror:
    """Copies one study to its experiment, pass after pass, and counts what it had to do in `changes`."""

    def __init__(self, store: StudyStore, uri: str | None, changes: Changes | None = None) -> None:
        self._store, self._changes = store, Changes() if changes is None else changes
        self._client, self.experiment = open_experiment(store, uri, self._changes)
        self._links = experiment_links(self._client, self.experiment)
        self._longest = longest_tag(self._client.tracking_uri)
        self._runs: dict[str, _Run] = {}
        self._settled: set[int] = set()
        self._warnings = study_warnings(store)
        self._columns = dict.fromkeys(searched_keys(store.manifest.settings))
        self._shown: tuple[list[str], str] | None = None
        self._find_runs()
        self._notes = latest_notes(store, self._client.tracking_uri)

    def update(self) -> Iterator[None]:
        """Make one pass. It yields after each run and during long transfers, as a sign of life."""
        state = self._store.state()
        yield
        for number in self._store.trial_numbers():
            record = None if number in self._settled else self._store.trial(number)
            if record is not None and record.started is not None:
                self._copy_trial(record, record.state_in(state))
                yield
        self._describe_experiment()
        if state is StudyState.COMPLETE:
            yield from self._copy_certificate() if self._store.manifest.is_certified else self._copy_estimate()

    def _find_runs(self) -> None:
        """Take the newest run of each trial and certificate, and keep the user's notes before anything is changed."""
        found = all_runs(self._client, self.experiment, ViewType.ALL)
        for position, run in enumerate(found):
            if key_of(run.data.tags) == CERTIFICATE:
                found[position] = self._identified(run)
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

    def _identified(self, run: Run) -> Run:
        """Tag a certificate's run of formats 1 or 2 with the certificate that it holds. A deleted run takes no tags."""
        if run.info.lifecycle_stage != "active":
            return run
        for name, value in reversed(identifying_tags(self._client, run).items()):
            self._client.set_tag(run.info.run_id, name, value)
        return self._client.get_run(run.info.run_id)

    def _keep_notes(self, runs: list[Run]) -> None:
        keep_notes(self._store, notes_of_runs(self._store, runs))

    def _describe_experiment(self) -> None:
        paragraphs = experiment_description(self._store.manifest, self._warnings, self._links)
        if (shown := (paragraphs, saved_view([param_key(key) for key in self._columns]))) != self._shown:
            if update_experiment(self._client, self.experiment, *shown) and not self._changes[Change.EXPERIMENT_MADE]:
                self._changes[Change.EXPERIMENT_DESCRIBED] += 1
            self._shown = shown

    def _copy_trial(self, record: TrialRecord, state: TrialState) -> None:
        key, status, started = str(record.number), _STATUSES[state], repr(record.started)
        version = f"{status} {record.state} {len(record.curve)}"
        self._columns |= dict.fromkeys(record.params)  # an extension may search more
        if key in self._runs and self._runs[key].tags.get(_STARTED_TAG) != started:
            self._retire(key)  # its record was deleted, and it ran anew
        if not ((known := self._runs.get(key)) and known.is_checked and known.holds(version)):
            content = trial_content(self._store, record, state, self._warnings)
            content.tags[_STARTED_TAG] = started
            run = self._open(key, content)
            if run.new_tags(self._description(content, run.tags)):
                self._reread(run)
            self._log(run, content, content.tags | self._description(content, run.tags), version)
            self._close(run, status, record.ended, version)
        if record.finished:
            self._settled.add(record.number)
            self._runs[key].logged = None

    def _copy_estimate(self) -> Iterator[None]:
        """Give the study's estimate a run, with its report. An extension adds a step to it."""
        if (estimate := self._store.estimate()) is None:
            return
        root = yield from patiently(lambda: self._store.storage.local_root(layout.FIGURES), _FETCH_SECONDS)
        version = f"round {estimate.rounds}, report {report_id(root)}"
        if (known := self._runs.get(ESTIMATE)) and known.is_checked and known.holds(version):
            return
        content = estimate_content(self._store, estimate, now := time.time())
        run = self._open(ESTIMATE, content)
        self._reread(run)
        self._log(run, content, content.tags | self._description(content, run.tags), version)
        if not run.holds(version) and (report := root / layout.FIGURES / REPORT).is_file():
            yield from upload(self._client, run.id, report, REPORT)
        self._close(run, "FINISHED", now, version)

    def _copy_certificate(self) -> Iterator[None]:
        """Give the study's certificate a run of its own. Its folder and its description are written there once."""
        sources = (layout.CERTIFICATE_FOLDER, layout.FIGURES)
        certificate, _ = yield from patiently(lambda: current_certificate(self._store), _FETCH_SECONDS)
        if certificate is None:
            return
        root = yield from patiently(lambda: self._store.storage.local_root(*sources), _FETCH_SECONDS)
        identity = certificate_id(root)
        key, version = certificate_key(identity), f"report {report_id(root)}"
        if (known := self._runs.get(key)) and known.is_checked and known.holds(version):
            return
        content = certificate_content(self._store, certificate, identity, now := time.time())
        with scratch_folder() as scratch:
            files = yield from patiently(lambda: staged_artifacts(root, certificate, identity, scratch), _FETCH_SECONDS)
            if known and certificate.unclipped_bound is None and "certificate/unclipped_bound" in known.metrics:
                self._retire(key)  # format 1 copied a bound that is refuted, and MLflow cannot delete a metric
            run = self._open(key, content)
            self._reread(run)
            tags = {name: value for name, value in content.tags.items() if name != WARNING_TAG}
            self._log(run, content, tags | later_warning_tags(certificate.warnings, run.tags, self._longest), version)
            self._mark_earlier_certificates(run, certificate)
            needed = missing_artifacts(self._client, run.id, files)
            has_older_report = run.tags.get(COPIED_TAG, "").startswith("report ") and not run.holds(version)
            if has_older_report:
                needed |= report_artifacts(files)
            for name, path in needed.items():
                yield from upload(self._client, run.id, path, name)
                self._changes[Change.UPLOADED] += 1
        self._describe_versions()
        self._close(run, "FINISHED", now, version)

    def _mark_earlier_certificates(self, latest: _Run, certificate: Certificate) -> None:
        """Leave one run of the kind `certificate`. The others keep their files, and get the warnings that apply."""
        refuted = [each for each in certificate.caveats if each.id is WarningId.SECOND_MOMENT_REFUTED]
        warnings = [each.text for each in (*self._warnings, *refuted)]
        for run in self._runs.values():
            if CERTIFICATE_TAG not in run.tags or run is latest or run.is_deleted:
                continue
            self._reread(run)
            self._changes[Change.CERTIFICATE_KEPT] += run.tags[KIND_TAG] == CERTIFICATE
            wanted = later_warning_tags(warnings, run.tags, self._longest) | {KIND_TAG: EARLIER_CERTIFICATE}
            if not is_renamed(self._store, run.tags):
                wanted[NAME_TAG] = run_name(self._store, EARLIER_CERTIFICATE)
            if tags := run.new_tags(wanted):
                self._client.log_batch(run.id, tags=tags)
            if COPIED_TAG not in run.tags:
                self._close(run, "KILLED", None, "in part")  # the study went on before its upload was complete
            run.tags, run.is_checked = run.tags | wanted, False

    def _describe_versions(self) -> None:
        if is_managed(self._client.tracking_uri):  # their registries cannot all be searched by run
            return
        for run in self._runs.values():
            if CERTIFICATE_TAG in run.tags:
                self._changes[Change.VERSION_DESCRIBED] += describe_versions(self._client, run.id)

    def _retire(self, key: str) -> None:
        """Delete a run, and leave its notes to the one that follows it."""
        run = self._runs.pop(key)
        self._keep_notes([self._client.get_run(run.id)])
        self._notes = latest_notes(self._store, self._client.tracking_uri)
        if not run.is_deleted:
            self._client.delete_run(run.id)
            self._changes[Change.RUN_DELETED] += 1

    def _paragraphs(self, content: RunContent) -> list[str]:
        return [*content.description, *self._links]

    def _description(self, content: RunContent, held: dict[str, str]) -> dict[str, str]:
        return description_tags(self._paragraphs(content), held, self._longest)

    def _open(self, key: str, content: RunContent) -> _Run:
        """Return the run for this key, after making or restoring it if need be."""
        if key not in self._runs:
            self._runs[key] = self._create(key, content)
        run = self._runs[key]
        if run.is_deleted:
            self._client.restore_run(run.id)
            run.is_deleted = False
            self._count(run, Change.RUN_RESTORED)
        return run

    def _create(self, key: str, content: RunContent) -> _Run:
        notes = self._notes.pop(key, None)
        unidentified = self._notes.get(CERTIFICATE)  # format 2 did not say which certificate notes were about
        if notes is None and CERTIFICATE_TAG in content.tags and unidentified and not unidentified.description:
            notes = self._notes.pop(CERTIFICATE)
        tags = {NAME_TAG: content.name} | fitted(content.tags, self._longest) | self._description(content, {})
        if notes:
            tags |= notes.restored(self._paragraphs(content), self.experiment, self._longest)
            tags.pop(WARNING_TAG, None)  # so that a warning which their description lacks is added to it
        created = self._client.create_run(self.experiment, int(content.started * 1000), tags, tags[NAME_TAG])
        if notes:
            keep_notes(self._store, notes_of_runs(self._store, [created]), in_place_of=notes)
            self._changes[Change.NOTES_RESTORED] += 1
        self._changes[Change.RUN_ADDED] += 1
        return _Run(created.info.run_id, tags, set(), set(), logged=set(), is_counted=True)

    def _reread(self, run: _Run) -> None:
        """Fetch the run's tags again before a description is changed, since the user may have written meanwhile."""
        run.tags = dict(self._client.get_run(run.id).data.tags)

    def _log(self, run: _Run, content: RunContent, wanted: dict[str, str], version: str) -> None:
        """Send the `wanted` tags and all else that the run lacks. A param stays, as MLflow refuses another spelling."""
        wanted = fitted(wanted, self._longest)
        if not is_renamed(self._store, run.tags):
            wanted[NAME_TAG] = content.name
        tags = run.new_tags(wanted)
        params = [Param(name, value) for name, value in content.params.items() if name not in run.params]
        metrics = [] if run.holds(version) else self._new_points(run, content)
        if metrics or params or tags:
            self._count(run, Change.RUN_UPDATED)
        while metrics or params or tags:
            room = _VALUES_PER_CALL - len(params[:_PARAMS_PER_CALL]) - len(tags)
            self._client.log_batch(run.id, metrics[:room], params[:_PARAMS_PER_CALL], tags)
            metrics, params, tags = metrics[room:], params[_PARAMS_PER_CALL:], []
        run.tags, run.params = run.tags | wanted, run.params | set(content.params)
        run.logged = {(name, step) for name, _, step, _ in content.points} | (run.logged or set())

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

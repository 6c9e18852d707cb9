"""Makes an MLflow experiment equal to a study folder, from whatever state it is in. What users added to it stays."""

import time
from collections.abc import Iterator
from dataclasses import replace

from mlflow.entities import ViewType

from pbtune.certificate.archive import REPORT
from pbtune.certificate.current import study_warnings
from pbtune.certificate.overview import current_result, is_empty
from pbtune.common.caveats import WarningId
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.disk import scratch_folder
from pbtune.store.estimates import Estimate
from pbtune.store.records import StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import is_managed, longest_tag
from pbtune.tracking.artifacts import missing_artifacts, patiently, upload
from pbtune.tracking.certificates import certificate_id, report_artifacts, report_id, staged_artifacts
from pbtune.tracking.descriptions import WARNING_TAG, later_warning_tags
from pbtune.tracking.experiment import (
    Change,
    Changes,
    experiment_links,
    open_experiment,
    restore_notes,
    update_experiment,
)
from pbtune.tracking.kept_versions import review_versions
from pbtune.tracking.model_registry import describe_versions
from pbtune.tracking.notes import all_runs
from pbtune.tracking.overview import open_overview, write_row
from pbtune.tracking.run_writer import HeldRun, RunWriter
from pbtune.tracking.runs import (
    CERTIFICATE,
    CERTIFICATE_RUN_TAG,
    CERTIFICATE_TAG,
    CERTIFIED_TAG,
    COPIED_TAG,
    EARLIER_CERTIFICATE,
    ESTIMATE,
    KIND_TAG,
    NAME_TAG,
    ORDER_TAG,
    TRIAL_RUN_TAG,
    TRIAL_TAG,
    RunContent,
    as_certified,
    certificate_content,
    certificate_key,
    estimate_content,
    experiment_description,
    is_renamed,
    param_key,
    run_name,
    trial_content,
)
from pbtune.tracking.saved_view import run_route, trials_view

_STATUSES = {
    TrialState.WAITING: "RUNNING",  # for another attempt
    TrialState.RUNNING: "RUNNING",
    TrialState.COMPLETE: "FINISHED",
    TrialState.PRUNED: "KILLED",
    TrialState.INTERRUPTED: "KILLED",
    TrialState.FAILED: "FAILED",
}
_STARTED_TAG = "pbtune.started"
_MARKS = (CERTIFICATE_RUN_TAG, CERTIFIED_TAG)
_FETCH_SECONDS = 900.0  # for the certificate folder to come from a bucket


class Mirror:
    """Copies one study to its experiment, pass after pass, and counts what it had to do in `changes`."""

    def __init__(self, store: StudyStore, uri: str | None, changes: Changes | None = None) -> None:
        self._store, self._changes = store, Changes() if changes is None else changes
        self._client, self.experiment = open_experiment(store, uri, self._changes)
        self._longest = longest_tag(self._client.tracking_uri)
        self._overview = open_overview(self._client, store)
        self._links = experiment_links(self._client, self.experiment, self._overview)
        found = all_runs(self._client, self.experiment, ViewType.ALL)
        self._runs = RunWriter(self._client, store, self.experiment, found, self._links, self._changes)
        self._settled: set[int] = set()
        self._warnings = study_warnings(store)
        self._columns: dict[str, None] = {}
        self._shown: tuple[list[str], str] | None = None
        self._state: StudyState | None = None  # in which the study was when its result was last read
        self._result: Certificate | Estimate | None = None
        self.notices: list[str] = []  # for the user, who has not been told yet

    def update(self) -> Iterator[None]:
        """Make one pass. It yields after each run and during long transfers, as a sign of life."""
        state = self._store.state()
        yield
        for number in self._store.trial_numbers():
            record = None if number in self._settled else self._store.trial(number)
            if record is not None and record.started is not None:
                self._copy_trial(record, record.state_in(state))
                yield
        has_news = state is StudyState.COMPLETE or state is not self._state
        if has_news:
            self._result = yield from patiently(lambda: current_result(self._store), _FETCH_SECONDS)
        self._describe_experiment(state)
        if state is StudyState.COMPLETE and isinstance(self._result, Certificate):
            yield from self._copy_certificate(self._result)
        elif state is StudyState.COMPLETE and isinstance(self._result, Estimate):
            yield from self._copy_estimate(self._result)
        if has_news:
            self._tend_versions()
        if has_news and self._overview:
            is_changed = write_row(self._client, self._overview, self.experiment, self._store, state, self._result)
            self._changes[Change.ROW_UPDATED] += is_changed
        self._state = state

    def _describe_experiment(self, state: StudyState) -> None:
        paragraphs = experiment_description(self._store.manifest, state, self._result, self._warnings, self._links)
        if self._shown is None:
            self._changes[Change.NOTES_RESTORED] += restore_notes(
                self._client, self._store, self.experiment, paragraphs
            )
        if (shown := (paragraphs, trials_view(list(self._columns)))) != self._shown:
            if update_experiment(self._client, self.experiment, *shown) and not self._changes[Change.EXPERIMENT_MADE]:
                self._changes[Change.EXPERIMENT_DESCRIBED] += 1
            self._shown = shown

    def _copy_trial(self, record: TrialRecord, state: TrialState) -> None:
        key, status, started = str(record.number), _STATUSES[state], repr(record.started)
        version = f"{status} {record.state} {len(record.curve)}"
        self._columns |= {param_key(name): None for name, value in record.params.items() if not is_empty(value)}
        if key in self._runs.held and self._runs.held[key].tags.get(_STARTED_TAG) != started:
            self._runs.retire(key)  # its record was deleted, and it ran anew
        if not self._runs.is_current(key, version):
            content = trial_content(self._store, record, state, self._warnings)
            content.tags[_STARTED_TAG] = started
            if (known := self._runs.held.get(key)) and CERTIFIED_TAG in known.tags:
                link = self._link("Its certificate", known.tags.get(CERTIFICATE_RUN_TAG))
                content = as_certified(content, known.tags[CERTIFIED_TAG], link)
            self._runs.close(self._runs.write(key, content, version), status, record.ended, version)
        if record.finished:
            self._settled.add(record.number)
            self._runs.held[key].logged = None

    def _mark_certified_trials(self, certificate: Certificate, its_run: str) -> None:
        """Tag the trials that gave the certificate's networks and no others, and then name and describe them so."""
        for key, run in list(self._runs.held.items()):
            if TRIAL_TAG not in run.tags or run.is_deleted:
                continue
            kinds = ", ".join(kind for kind, each in certificate.networks.items() if str(each.trial) == key)
            wanted = {CERTIFICATE_RUN_TAG: its_run, CERTIFIED_TAG: kinds} if kinds else {}
            if wanted == {name: run.tags[name] for name in _MARKS if name in run.tags}:
                continue
            for name in _MARKS:
                if wanted:
                    self._client.set_tag(run.id, name, wanted[name])
                elif name in run.tags:
                    self._client.delete_tag(run.id, name)
            self._runs.reread(run)
            run.is_checked = False
            if record := self._store.trial(int(key)):
                self._copy_trial(record, record.state)

    def _link(self, words: str, run: str | None) -> list[str]:
        """Return a link to one of the study's runs, or none where there are no links."""
        return [f"[{words}]({run_route(self.experiment, run)})"] if run and self._links else []

    def _with_its_trials(self, content: RunContent, result: Certificate | Estimate) -> RunContent:
        """Return a result's content with the runs of the trials that gave its networks."""
        runs = {kind: self._runs.held.get(str(each.trial)) for kind, each in result.networks.items()}
        tags = {TRIAL_RUN_TAG: best.id} if (best := runs[result.best]) else {}
        links = []
        for kind, run in runs.items():
            links += self._link(f"Trial {result.networks[kind].trial}, which gave '{kind}'", run.id if run else None)
        description = [*content.description, " · ".join(links)] if links else content.description
        return replace(content, tags=content.tags | tags, description=description)

    def _copy_estimate(self, estimate: Estimate) -> Iterator[None]:
        """Give the study's estimate a run, with its report. An extension adds a step to it."""
        root = yield from patiently(lambda: self._store.storage.local_root(layout.FIGURES), _FETCH_SECONDS)
        version = f"round {estimate.rounds}, report {report_id(root)}"
        if self._runs.is_current(ESTIMATE, version):
            return
        content = self._with_its_trials(estimate_content(self._store, estimate, now := time.time()), estimate)
        run = self._runs.write(ESTIMATE, content, version)
        if not run.holds(version) and (report := root / layout.FIGURES / REPORT).is_file():
            yield from upload(self._client, run.id, report, REPORT)
        self._runs.close(run, "FINISHED", now, version)

    def _copy_certificate(self, certificate: Certificate) -> Iterator[None]:
        """Give the study's certificate a run of its own. Its folder and its description are written there once."""
        sources = (layout.CERTIFICATE_FOLDER, layout.FIGURES)
        root = yield from patiently(lambda: self._store.storage.local_root(*sources), _FETCH_SECONDS)
        identity = certificate_id(root)
        key, version = certificate_key(identity), f"report {report_id(root)}"
        if self._runs.is_current(key, version):
            return
        content = certificate_content(self._store, certificate, identity, now := time.time())
        content, known = self._with_its_trials(content, certificate), self._runs.held.get(key)
        with scratch_folder() as scratch:
            files = yield from patiently(lambda: staged_artifacts(root, certificate, identity, scratch), _FETCH_SECONDS)
            if known and certificate.unclipped_bound is None and "certificate/unclipped_bound" in known.metrics:
                self._runs.retire(key)  # format 1 copied a bound that is refuted, and MLflow cannot delete a metric
            run = self._runs.open(key, content)
            self._runs.reread(run)
            tags = {name: value for name, value in content.tags.items() if name != WARNING_TAG}
            self._runs.log(
                run, content, tags | later_warning_tags(certificate.warnings, run.tags, self._longest), version
            )
            self._mark_earlier_certificates(run, certificate)
            needed = missing_artifacts(self._client, run.id, files)
            has_older_report = run.tags.get(COPIED_TAG, "").startswith("report ") and not run.holds(version)
            if has_older_report:
                needed |= report_artifacts(files)
            for name, path in needed.items():
                yield from upload(self._client, run.id, path, name)
                self._changes[Change.UPLOADED] += 1
        self._mark_certified_trials(certificate, run.id)
        self._runs.close(run, "FINISHED", now, version)

    def _mark_earlier_certificates(self, latest: HeldRun, certificate: Certificate) -> None:
        """Leave one run of the kind `certificate`. The others keep their files, and get the warnings that apply."""
        refuted = [each for each in certificate.caveats if each.id is WarningId.SECOND_MOMENT_REFUTED]
        warnings = [each.text for each in (*self._warnings, *refuted)]
        for run in self._runs.held.values():
            if CERTIFICATE_TAG not in run.tags or run is latest or run.is_deleted:
                continue
            self._runs.reread(run)
            self._changes[Change.CERTIFICATE_KEPT] += run.tags[KIND_TAG] == CERTIFICATE
            wanted = later_warning_tags(warnings, run.tags, self._longest)
            wanted |= {KIND_TAG: EARLIER_CERTIFICATE, ORDER_TAG: "3"}
            if not is_renamed(self._store, run.tags):
                wanted[NAME_TAG] = run_name(self._store, EARLIER_CERTIFICATE)
            if tags := run.new_tags(wanted):
                self._client.log_batch(run.id, tags=tags)
            if COPIED_TAG not in run.tags:
                self._runs.close(run, "KILLED", None, "in part")  # the study went on before its upload was complete
            run.tags, run.is_checked = run.tags | wanted, False

    def _tend_versions(self) -> None:
        """Put the bounds on the versions that users have registered, and say which ones this MLflow has lost."""
        if is_managed(self._client.tracking_uri):  # their registries cannot all be searched by run
            return
        runs = [run.id for run in self._runs.held.values() if CERTIFICATE_TAG in run.tags]
        self._changes[Change.VERSION_DESCRIBED] += sum(describe_versions(self._client, run) for run in runs)
        self.notices += review_versions(self._client, self._store, self._client.get_experiment(self.experiment), runs)

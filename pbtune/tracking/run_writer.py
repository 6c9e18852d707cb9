"""Writes a study's runs to one experiment, so that each is there once and what users added to it stays."""

import time
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import longest_tag
from pbtune.tracking.certificates import identifying_tags
from pbtune.tracking.descriptions import WARNING_TAG, description_tags, fitted
from pbtune.tracking.experiment import Change, Changes
from pbtune.tracking.notes import keep_notes, latest_notes, notes_of_runs
from pbtune.tracking.runs import CERTIFICATE, CERTIFICATE_TAG, COPIED_TAG, NAME_TAG, RunContent, is_renamed, key_of

_VALUES_PER_CALL = 250  # as many as Azure ML takes; params and tags count too
_PARAMS_PER_CALL = 100


@dataclass
class HeldRun:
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
    def of(cls, run: Run) -> "HeldRun":
        data, is_deleted = run.data, run.info.lifecycle_stage != "active"
        return cls(run.info.run_id, dict(data.tags), set(data.params), set(data.metrics), is_deleted=is_deleted)

    def holds(self, version: str) -> bool:
        return self.tags.get(COPIED_TAG) == version

    def new_tags(self, wanted: dict[str, str]) -> list[RunTag]:
        return [RunTag(name, value) for name, value in wanted.items() if self.tags.get(name) != value]


class RunWriter:
    """Keeps a study's runs, by their keys, in `held`. `found` are those that the experiment has, the oldest first.

    `links` end each description, and `changes` counts what had to be done.
    """

    def __init__(
        self,
        client: MlflowClient,
        store: StudyStore,
        experiment: str,
        found: list[Run],
        links: list[str],
        changes: Changes,
    ) -> None:
        self._client, self._store, self._experiment = client, store, experiment
        self._links, self._changes = links, changes
        self._longest = longest_tag(client.tracking_uri)
        self.held: dict[str, HeldRun] = {}
        self._take(found)
        self._notes = latest_notes(store, client.tracking_uri)

    def write(self, key: str, content: RunContent, version: str) -> HeldRun:
        """Give the run for this key its content, and its description unless the user has edited that."""
        run = self.open(key, content)
        if run.new_tags(self.description(content, run.tags)):
            self.reread(run)
        self.log(run, content, content.tags | self.description(content, run.tags), version)
        return run

    def is_current(self, key: str, version: str) -> bool:
        """Tell whether this process has already made the run equal to that version."""
        return key in self.held and self.held[key].is_checked and self.held[key].holds(version)

    def _take(self, found: list[Run]) -> None:
        """Take the newest run for each key, and keep the user's notes before anything is changed."""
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
        self.held = {key: HeldRun.of(run) for key, run in chosen.items()}

    def _identified(self, run: Run) -> Run:
        """Tag a certificate's run of formats 1 or 2 with the certificate that it holds. A deleted run takes no tags."""
        if run.info.lifecycle_stage != "active":
            return run
        for name, value in reversed(identifying_tags(self._client, run).items()):
            self._client.set_tag(run.info.run_id, name, value)
        return self._client.get_run(run.info.run_id)

    def _keep_notes(self, runs: list[Run]) -> None:
        keep_notes(self._store, notes_of_runs(self._store, runs))

    def retire(self, key: str) -> None:
        """Delete a run, and leave its notes to the one that follows it."""
        run = self.held.pop(key)
        self._keep_notes([self._client.get_run(run.id)])
        self._notes = latest_notes(self._store, self._client.tracking_uri)
        if not run.is_deleted:
            self._client.delete_run(run.id)
            self._changes[Change.RUN_DELETED] += 1

    def _paragraphs(self, content: RunContent) -> list[str]:
        return [*content.description, *self._links]

    def description(self, content: RunContent, held: dict[str, str]) -> dict[str, str]:
        return description_tags(self._paragraphs(content), held, self._longest)

    def open(self, key: str, content: RunContent) -> HeldRun:
        """Return the run for this key, after making or restoring it if need be."""
        if key not in self.held:
            self.held[key] = self._create(key, content)
        run = self.held[key]
        if run.is_deleted:
            self._client.restore_run(run.id)
            run.is_deleted = False
            self._count(run, Change.RUN_RESTORED)
        return run

    def _create(self, key: str, content: RunContent) -> HeldRun:
        notes = self._notes.pop(key, None)
        unidentified = self._notes.get(CERTIFICATE)  # format 2 did not say which certificate notes were about
        if notes is None and CERTIFICATE_TAG in content.tags and unidentified and not unidentified.description:
            notes = self._notes.pop(CERTIFICATE)
        tags = {NAME_TAG: content.name} | fitted(content.tags, self._longest) | self.description(content, {})
        if notes:
            tags |= notes.restored(self._paragraphs(content), self._longest)
            tags.pop(WARNING_TAG, None)  # so that a warning which their description lacks is added to it
        created = self._client.create_run(self._experiment, int(content.started * 1000), tags, tags[NAME_TAG])
        if notes:
            keep_notes(self._store, notes_of_runs(self._store, [created]), in_place_of=notes)
            self._changes[Change.NOTES_RESTORED] += 1
        self._changes[Change.RUN_ADDED] += 1
        return HeldRun(created.info.run_id, tags, set(), set(), logged=set(), is_counted=True)

    def reread(self, run: HeldRun) -> None:
        """Fetch the run's tags again before a description is changed, since the user may have written meanwhile."""
        run.tags = dict(self._client.get_run(run.id).data.tags)

    def log(self, run: HeldRun, content: RunContent, wanted: dict[str, str], version: str) -> None:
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

    def _new_points(self, run: HeldRun, content: RunContent) -> list[Metric]:
        if run.logged is None:
            histories = (self._client.get_metric_history(run.id, name) for name in run.metrics)
            run.logged = {(point.key, point.step) for history in histories for point in history}
        return [
            Metric(name, value, int(when * 1000), step)
            for name, value, step, when in content.points
            if (name, step) not in run.logged
        ]

    def close(self, run: HeldRun, status: str, ended: float | None, version: str) -> None:
        if not run.holds(version):
            if status != "RUNNING":
                self._client.set_terminated(run.id, status, int((ended or time.time()) * 1000))
            elif not run.tags.get(COPIED_TAG, "").startswith(status):
                self._client.update_run(run.id, status)
            self._client.set_tag(run.id, COPIED_TAG, version)
            self._count(run, Change.RUN_UPDATED)
        run.tags[COPIED_TAG], run.is_checked = version, True

    def _count(self, run: HeldRun, change: Change) -> None:
        self._changes[change] += not run.is_counted
        run.is_counted = True

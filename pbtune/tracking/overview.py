"""The table of all studies in MLflow: an experiment for the workspace, with one run as the row of each study."""

import time
from contextlib import suppress
from pathlib import PurePath

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType

from pbtune.certificate.current import study_warnings
from pbtune.certificate.overview import compared_settings, differing_keys, loss_text, standing_text
from pbtune.common.spelling import counted
from pbtune.errors import InputError
from pbtune.store.certificates import Certificate
from pbtune.store.estimates import Estimate
from pbtune.store.ledger import Ledger
from pbtune.store.records import Manifest, StudyState
from pbtune.store.study_store import StudyStore, studies_in
from pbtune.tracking.address import ARTIFACTS, embedded_uri, is_database, is_managed
from pbtune.tracking.experiment import TRAINING_TAGS, Changes, experiment_links, experiment_name, update_experiment
from pbtune.tracking.notes import all_runs
from pbtune.tracking.problems import passing_over
from pbtune.tracking.run_writer import RunWriter
from pbtune.tracking.runs import (
    ESTIMATE,
    FOLDER_TAG,
    KIND_TAG,
    LONGEST_NAME,
    STUDY,
    STUDY_TAG,
    RunContent,
    as_params,
    certificate_description,
    result_statement,
    study_tags,
    with_warnings,
)
from pbtune.tracking.saved_view import saved_view, view_route

_NAME = "All studies"
_WORKSPACE_TAG = "pbtune.workspace"
_OWN_STORE = "own"
_STANDING_TAG = "pbtune.standing"
_PROBLEM_TAG = "pbtune.problem"
_OPENING_TAG = "pbtune.opening"
_STATUSES = {
    StudyState.RUNNING: "RUNNING",
    StudyState.COMPLETE: "FINISHED",
    StudyState.FAILED: "FAILED",
    StudyState.INTERRUPTED: "KILLED",
}
_LEAD = "One row for each study. Only a certified bound is a guarantee."
_DESCRIPTION = (
    "An `estimate` is the best network's measured error or clipped loss, and ranks the studies of one "
    "`pbtune.problem`. The metrics under `trial/` are of the study's best trial, and are no certificate. Open a row "
    "for its statement, its warnings and its trials."
)


def find_overview(client: MlflowClient, store: StudyStore) -> Experiment | None:
    """Find the table of the study's workspace, even if it is deleted, or the user has renamed it."""
    workspace = _workspace_id(client, store)
    for name in _names(client, workspace):
        if (found := client.get_experiment_by_name(name)) and found.tags.get(_WORKSPACE_TAG) == workspace:
            return found
    if is_managed(client.tracking_uri):  # not every one searches by tags
        return None
    return next(iter(client.search_experiments(filter_string=f"tags.`{_WORKSPACE_TAG}` = '{workspace}'")), None)


def open_overview(client: MlflowClient, store: StudyStore) -> str | None:
    """Find or make the table of the study's workspace. Return None if it is another user's, and closed to this one."""
    with passing_over("PERMISSION_DENIED"):
        if found := find_overview(client, store) or _make(client, store):
            if found.lifecycle_stage != "active":
                client.restore_experiment(found.experiment_id)
            return str(found.experiment_id)
    return None


def rows_of(store: StudyStore, rows: list[Run]) -> list[Run]:
    """Select the rows that are about this study. There is one, unless a call went through twice."""
    own = (store.manifest.id, store.folder_name)
    return [each for each in rows if (each.data.tags.get(STUDY_TAG), each.data.tags.get(FOLDER_TAG)) == own]


def write_row(
    client: MlflowClient,
    overview: str,
    experiment: str,
    store: StudyStore,
    state: StudyState,
    result: Certificate | Estimate | None,
) -> bool:
    """Bring a study's row up to date, and the table's columns. Return whether the row had to change."""
    own, changes = rows_of(store, all_runs(client, overview, ViewType.ALL)), Changes()
    writer = RunWriter(client, store, overview, own, experiment_links(client, experiment, overview), changes)
    version = f"{_STATUSES[state]} {result.rounds if result else 0}"
    writer.close(writer.write(STUDY, _row_content(store, state, result), version), _STATUSES[state], None, version)
    describe_overview(client, overview)
    return any(changes.values())


def describe_overview(client: MlflowClient, overview: str) -> None:
    """Give the table its description, and a view with the lowest estimate first and the settings that differ."""
    rows = [each.data for each in all_runs(client, overview, ViewType.ACTIVE_ONLY) if STUDY_TAG in each.data.tags]
    params = sorted(differing_keys([each.params for each in rows if _OPENING_TAG not in each.tags]))
    before = [("metrics", ESTIMATE), ("metrics", "certified_bound"), ("tags", _STANDING_TAG)]
    problems = {each.tags.get(_PROBLEM_TAG, "") for each in rows}
    if len(problems) > 1 or any("clipped" in each for each in problems):
        before.append(("tags", _PROBLEM_TAG))
    before += [("metrics", f"trial/{name}") for name in ("bound", "risk", "kl")]
    link = [] if is_managed(client.tracking_uri) else [f"[**Studies, best first**]({view_route(overview)})"]
    update_experiment(client, overview, [" ".join([_LEAD, *link]), _DESCRIPTION], saved_view(before, params, [], {}))


def _workspace_id(client: MlflowClient, store: StudyStore) -> str:
    """Identify the workspace among those that share an MLflow: by its first study, which the ledger never forgets."""
    if client.tracking_uri == embedded_uri(store.storage.local_root().parent):
        return _OWN_STORE
    with suppress(InputError):  # a damaged ledger stops the next study, but no copy
        for entry in Ledger(store.workspace).entries:
            if entry.kind == "study":
                return entry.id[:8]
    return min((each.manifest for each in studies_in(store.workspace)), key=lambda each: each.created).id[:8]


def _names(client: MlflowClient, workspace: str) -> list[str]:
    """Return the table's name, and another in case a study has that."""
    name = _NAME if workspace == _OWN_STORE else f"{_NAME} {workspace}"
    return [experiment_name(client.tracking_uri, each) for each in (name, f"{name} of pbtune")]


def _make(client: MlflowClient, store: StudyStore) -> Experiment | None:
    workspace, folder = _workspace_id(client, store), store.storage.local_root().parent / ARTIFACTS / "all-studies"
    artifacts = folder.as_uri() if is_database(client.tracking_uri) else None
    for name in _names(client, workspace):
        with passing_over("RESOURCE_ALREADY_EXISTS"):  # as when another sync has just made it
            client.create_experiment(name, artifacts, {_WORKSPACE_TAG: workspace, **TRAINING_TAGS})
        if found := find_overview(client, store):
            return found
    return None


def _row_content(store: StudyStore, state: StudyState, result: Certificate | Estimate | None) -> RunContent:
    """Return what a study's row in the table of all studies holds. Its metrics' step is the round."""
    manifest, points = store.manifest, []
    warnings = result.caveats if isinstance(result, Certificate) else study_warnings(store)
    standing = standing_text(manifest, state, result)
    tags = study_tags(manifest, warnings) | {
        KIND_TAG: STUDY,
        STUDY_TAG: manifest.id,
        FOLDER_TAG: store.folder_name,
        _STANDING_TAG: f"{counted(len(warnings), 'warning')} · {standing}" if warnings else standing,
        _PROBLEM_TAG: _problem_text(manifest),
    }
    if opening := manifest.standing.get("opening"):
        tags[_OPENING_TAG] = str(opening)
    statement = result_statement(result) if result else f"{standing}."
    description = with_warnings(statement, warnings)
    if result:
        points = [(key, value, result.rounds, time.time()) for key, value in _row_metrics(store, result).items()]
    if isinstance(result, Certificate):
        description = certificate_description(result)
    params = as_params(compared_settings(manifest))
    return RunContent(store.folder_name[:LONGEST_NAME], manifest.created, description, tags, params, points)


def _row_metrics(store: StudyStore, result: Certificate | Estimate) -> dict[str, float]:
    """Return the result's figures, and under `trial/` those of the trial from which a network was drawn."""
    best, trial = result.networks[result.best], store.trial(result.drawn.trial)
    measured, method = trial.metrics if trial else {}, store.manifest.settings["certificate"]["bound"]
    metrics = {
        ESTIMATE: best.empirical_risk,
        "certified_bound": result.bound if isinstance(result, Certificate) else None,
        "test_risk": best.test_risk,
        "trial/bound": measured.get(f"bound/{method}"),
        "trial/risk": measured.get("risk/bound_rows"),
        "trial/kl": measured.get("divergence/kl"),
    }
    return {key: value for key, value in metrics.items() if value is not None}


def _problem_text(manifest: Manifest) -> str:
    """Say what a row's figures are of. Only those of one problem compare."""
    source = PurePath(str(manifest.settings["data"]["source"])).name
    return "; ".join(filter(None, [loss_text(manifest), manifest.data.row_schema.target, source]))

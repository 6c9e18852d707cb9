"""Remembers a study's registered versions in its folder, to say which ones a rebuilt MLflow store lacks.

It cannot restore them: MLflow numbers versions itself, so `models:/NAME/3` could come to mean another network.
"""

from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from pbtune.common.spelling import counted, listed, one_line, quoted
from pbtune.store.records import Record
from pbtune.store.study_store import StudyStore
from pbtune.tracking.notes import identity_of
from pbtune.tracking.problems import passing_over

VERSIONS = "mlflow-versions.json"
NO_REGISTRY = ("PERMISSION_DENIED", "FEATURE_DISABLED", "ENDPOINT_NOT_FOUND")  # for this user, at least


class KeptVersion(Record):
    model: str
    version: str
    created: int  # which tells it from the version of that number in another store
    aliases: list[str]
    holder: str | None  # the study's experiment in the store where it was last seen, if that is known
    missed_in: list[str]  # the study's experiments in the stores of which the user was told that they lack it

    @property
    def key(self) -> tuple[str, str, int]:
        return self.model, self.version, self.created


class KeptVersions(Record):
    versions: list[KeptVersion]


def keep_version(store: StudyStore, version: ModelVersion) -> None:
    """Remember a version that has just been registered from the study."""
    store.write(VERSIONS, KeptVersions(versions=[*_read(store), _kept(version, None)]), durable=True)


def review_versions(client: MlflowClient, store: StudyStore, experiment: Experiment, runs: Sequence[str]) -> list[str]:
    """Remember the versions that come from these runs, and forget those that the user has deleted.

    Return a notice that names the versions which only another store had. Each store gives it once.
    """
    before, holder = _read(store), identity_of(experiment)
    try:
        registered = [each for run in runs for each in client.search_model_versions(f"run_id = '{run}'")]
        names = [(each.model, each.version) for each in before]
        names += [(each.name, str(each.version)) for each in registered]
        found = [_kept(each, holder) for name in dict.fromkeys(names) if (each := _fetched(client, *name))]
    except MlflowException as error:
        if error.error_code not in NO_REGISTRY:
            raise
        return []
    own = {each.key for each in before} | {_kept(each, holder).key for each in registered}
    present = {each.key: each for each in found if each.key in own}
    absent = [each for each in before if each.key not in present and each.holder != holder]
    untold = [each for each in absent if holder not in each.missed_in]
    after = [each.model_copy(update={"missed_in": sorted({*each.missed_in, holder})}) for each in absent]
    after += present.values()
    if after != before:
        store.write(VERSIONS, KeptVersions(versions=after), durable=True)
    return [_notice(untold)] if untold else []


def _notice(lost: list[KeptVersion]) -> str:
    names = [
        f"version {each.version} of {quoted(each.model)}" + (f" (alias {listed(each.aliases)})" if each.aliases else "")
        for each in lost
    ]
    return one_line(
        f"{counted(len(lost), 'registered version')} of this study could not be restored in this MLflow: "
        f"{', '.join(names)}. `pbtune register` makes a new version from the study's latest certificate."
    )


def _fetched(client: MlflowClient, model: str, version: str) -> ModelVersion | None:
    with passing_over("RESOURCE_DOES_NOT_EXIST"):
        return client.get_model_version(model, version)
    return None


def _kept(version: ModelVersion, holder: str | None) -> KeptVersion:
    return KeptVersion(
        model=version.name,
        version=str(version.version),
        created=version.creation_timestamp,
        aliases=sorted(version.aliases),
        holder=holder,
        missed_in=[],
    )


def _read(store: StudyStore) -> list[KeptVersion]:
    kept = store.read_or_advise(KeptVersions, VERSIONS, "delete it; it only lists registered versions", checked=False)
    return kept.versions if kept else []

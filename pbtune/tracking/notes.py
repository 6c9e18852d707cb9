"""What users write in MLflow, kept in the study's folder, so that a run or a store that is made anew gets it again."""

from collections.abc import Mapping

from mlflow.entities import Experiment, Run

from pbtune.errors import DamagedFileError
from pbtune.store.records import Record
from pbtune.store.study_store import StudyStore
from pbtune.tracking.descriptions import NOTE_TAG, users_part
from pbtune.tracking.runs import NAME_TAG, key_of, own_names
from pbtune.tracking.saved_view import VIEW_PREFIX, VIEW_TAG

NOTES = "mlflow-notes.json"
EXPERIMENT = "experiment"


class Notes(Record):
    """A user's tags, description and name for one run, or for the experiment."""

    about: str  # `experiment`, `certificate` or a trial's number
    holder: str  # the run or the experiment in which they were last seen
    tags: dict[str, str]


class KeptNotes(Record):
    notes: list[Notes]  # the latest last; a study may be in several stores


def notes_of_run(store: StudyStore, run: Run) -> Notes | None:
    """None for a run of the user's own."""
    if (key := key_of(run.data.tags)) is None:
        return None
    tags = _users_tags(run.data.tags)
    if run.info.run_name and run.info.run_name not in own_names(store, key, run.data.tags):
        tags[NAME_TAG] = run.info.run_name
    return Notes(about=key, holder=run.info.run_id, tags=tags)


def notes_of_experiment(experiment: Experiment) -> Notes:
    holder = f"{experiment.experiment_id} {experiment.creation_time}"  # a new store counts from 1 again
    return Notes(about=EXPERIMENT, holder=holder, tags=_users_tags(experiment.tags))


def keep_notes(store: StudyStore, seen: list[Notes], *, in_place_of: Notes | None = None) -> None:
    """Stores what these holders now have, so that a note which the user has removed is forgotten."""
    kept = _read(store)
    holders = {each.holder for each in seen}
    notes = [each for each in kept if each != in_place_of and each.holder not in holders]
    notes += [each for each in seen if each.tags]
    if _by_subject(notes) != _by_subject(kept):
        store.write(NOTES, KeptNotes(notes=notes), durable=True)


def latest_notes(store: StudyStore) -> dict[str, Notes]:
    """By what they are about."""
    return {each.about: each for each in _read(store)}


def _by_subject(notes: list[Notes]) -> list[Notes]:
    return sorted(notes, key=lambda each: each.about)


def _read(store: StudyStore) -> list[Notes]:
    try:
        kept = store.read(KeptNotes, NOTES, checked=False)
    except DamagedFileError as error:
        remedy = "mend it, or delete it if MLflow still has your notes"
        raise DamagedFileError(error.path, error.reason, remedy) from error
    return kept.notes if kept else []


def _users_tags(tags: Mapping[str, str]) -> dict[str, str]:
    theirs = {
        key: value
        for key, value in tags.items()
        if not key.startswith(("pbtune.", "mlflow.")) or (key.startswith(VIEW_PREFIX) and key != VIEW_TAG)
    }
    return theirs | ({NOTE_TAG: text} if (text := users_part(tags.get(NOTE_TAG, ""))) else {})

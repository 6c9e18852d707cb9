"""What users write in MLflow, kept in the study's folder, so that a run or a store that is made anew gets it again."""

import re
from collections.abc import Mapping, Sequence

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run

from pbtune.store.records import Record
from pbtune.store.study_store import StudyStore
from pbtune.tracking.address import LONGEST_TAG, longest_tag
from pbtune.tracking.descriptions import NOTE_TAG, description_tags, is_edited, shortened
from pbtune.tracking.runs import NAME_TAG, is_renamed, key_of
from pbtune.tracking.saved_view import VIEW_PREFIX, VIEW_TAG

NOTES = "mlflow-notes.json"
EXPERIMENT = "experiment"

_LINK = re.compile(r"(\[[^][]+\])(\(#/experiments/[^()\s]+\))")


class Notes(Record):
    """A user's tags, description and name for one run, or for the experiment."""

    about: str  # `experiment`, or a run's key
    holder: str  # the run or the experiment in which they were last seen
    tags: dict[str, str]  # in format 2, also the lines that the user added to the description
    description: str | None = None  # all of it, if the user has edited it

    @property
    def length(self) -> int:
        """Return the length of the longest text among them."""
        return max(map(len, [self.description or "", *self.tags.values()]))

    def restored(self, paragraphs: Sequence[str], longest: int) -> dict[str, str]:
        """Return the tags for a new run or experiment, whose description would otherwise be `paragraphs`.

        A link in the user's description gets the address that the link with the same words has in those.
        """
        if self.description:
            fresh = dict(_LINK.findall(" ".join(paragraphs)))
            relinked = _LINK.sub(lambda link: f"{link[1]}{fresh.get(link[1], link[2])}", self.description)
            return self.tags | description_tags(paragraphs, {}, longest) | {NOTE_TAG: relinked}
        tags = self.tags | description_tags(paragraphs, {}, longest)
        if added := self.tags.get(NOTE_TAG):
            tags[NOTE_TAG] = shortened(f"{tags[NOTE_TAG]}\n\n{added}", longest)
        return tags


class KeptNotes(Record):
    notes: list[Notes]  # the latest last; a study may be in several stores


def notes_of_runs(store: StudyStore, runs: Sequence[Run]) -> list[Notes]:
    """Return the notes on each of these runs that pbtune made."""
    found = []
    for run in runs:
        if (key := key_of(run.data.tags)) is not None:
            notes = _notes(key, run.info.run_id, run.data.tags)
            if is_renamed(store, run.data.tags):
                notes.tags[NAME_TAG] = run.data.tags[NAME_TAG]
            found.append(notes)
    return found


def notes_of_experiment(experiment: Experiment) -> Notes:
    return _notes(EXPERIMENT, identity_of(experiment), experiment.tags)


def identity_of(experiment: Experiment) -> str:
    """Tell an experiment from those of other stores, which count from 1 too."""
    return f"{experiment.experiment_id} {experiment.creation_time}"


def all_runs(client: MlflowClient, experiment: str, view: int) -> list[Run]:
    """Return the experiment's runs, the oldest first."""
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs([experiment], "", view, 500, ["start_time"], token)
        runs += page
        if not (token := page.token):
            return runs


def keep_notes(store: StudyStore, seen: list[Notes], *, in_place_of: Notes | None = None) -> None:
    """Store what these holders now have, so that a note which the user has removed is forgotten."""
    kept = _read(store)
    holders = {each.holder for each in seen}
    notes = [each for each in kept if each != in_place_of and each.holder not in holders]
    notes += [each for each in seen if each.tags or each.description]
    if _by_subject(notes) != _by_subject(kept):
        store.write(NOTES, KeptNotes(notes=notes), durable=True)


def latest_notes(store: StudyStore, uri: str) -> dict[str, Notes]:
    """Return the latest notes on each run and on the experiment, by what they are about.

    Notes that the service at `uri` is too narrow for stay in the file alone, since cutting them would lose words.
    """
    longest = longest_tag(uri)
    return {each.about: each for each in _read(store) if longest == LONGEST_TAG or each.length <= longest}


def _by_subject(notes: list[Notes]) -> list[Notes]:
    return sorted(notes, key=lambda each: each.about)


def _read(store: StudyStore) -> list[Notes]:
    kept = store.read_or_advise(KeptNotes, NOTES, "mend it, or delete it if MLflow still has your notes", checked=False)
    return kept.notes if kept else []


def _notes(about: str, holder: str, tags: Mapping[str, str]) -> Notes:
    theirs = {
        key: value
        for key, value in tags.items()
        if not key.startswith(("pbtune.", "mlflow.")) or (key.startswith(VIEW_PREFIX) and key != VIEW_TAG)
    }
    description = tags[NOTE_TAG] if is_edited(tags) else None
    return Notes(about=about, holder=holder, tags=theirs, description=description)

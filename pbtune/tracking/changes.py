"""What a copy to MLflow has had to do, for `sync` to tell."""

from collections import Counter
from enum import Enum

from pbtune.data.spelling import counted


class Change(Enum):
    EXPERIMENT_MADE = "Made the experiment."
    EXPERIMENT_RESTORED = "Restored the experiment, which had been deleted."
    EXPERIMENT_DESCRIBED = "Updated the experiment's description and saved view."
    MOVED = "The study has moved: told MLflow where its artifacts are now."
    RUN_ADDED = "Added {runs}."
    RUN_RESTORED = "Restored {runs} that had been deleted."
    RUN_UPDATED = "Updated {runs}."
    RUN_DELETED = "Moved {runs} that no longer matched the study to MLflow's deleted runs."
    CERTIFICATE_KEPT = "Kept {runs} of an earlier certificate, with the files as they were."
    VERSION_DESCRIBED = "Put the bound and its warnings on {versions} in the model registry."
    NOTES_RESTORED = "Put your notes and tags back in {places}."
    UPLOADED = "Uploaded {files} of the certificate's run."


Changes = Counter[Change]


def sentences(changes: Changes) -> list[str]:
    return [
        each.value.format(**{f"{noun}s": counted(changes[each], noun) for noun in ("run", "place", "file", "version")})
        for each in Change
        if changes[each]
    ]

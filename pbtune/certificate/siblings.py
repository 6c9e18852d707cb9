"""Finds the other studies of a workspace that have read the same rows. They give a warning, and change no bound."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from pbtune.certificate.seed_warning import warning_of_seeds
from pbtune.common.caveats import ANOTHER_STUDY, Caveat, WarningId
from pbtune.common.spelling import listed
from pbtune.data.dataset import Schema
from pbtune.errors import PbtuneError
from pbtune.store import layout
from pbtune.store.locations import open_storage
from pbtune.store.records import Document, Manifest, StudyData
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore


def expected_siblings(workspace: Storage, data: Callable[[], StudyData], settings: Document) -> list[Caveat]:
    """Return the warning of siblings that a new study would get. Its data is hashed only if there is a workspace."""
    with suppress(PbtuneError):
        if workspace.exists(""):
            found = (each for each in _studies_on(workspace, data(), settings) if each.manifest.settings != settings)
            return _warnings(sorted({each.folder_name for each in found}), settings)
    return []


def current_siblings(store: StudyStore) -> list[Caveat]:
    """Return the warning of a study's siblings, if it has any."""
    return _warnings(sibling_names(store), store.manifest.settings, _seed_studies(store))


def record_siblings(store: StudyStore) -> list[Caveat]:
    """Record a study's siblings in it, and return the warning of them, if it has any."""
    store.update_progress(siblings=(names := sibling_names(store)))
    return _warnings(names, store.manifest.settings, _seed_studies(store))


def _studies_on(workspace: Storage, data: StudyData, settings: Document) -> Iterator[StudyStore]:
    """Yield the studies that share this data and have read bound rows. A folder that cannot be read is passed over."""
    with suppress(PbtuneError):
        for name in workspace.children(""):
            with suppress(PbtuneError, LookupError):
                other = StudyStore(workspace.below(name))
                if not name.startswith(".") and shares_rows(other.manifest, data, settings) and _may_have_read(other):
                    yield other


def sibling_names(store: StudyStore) -> list[str]:
    """Name the siblings that are there now, and those that the study has recorded: deleting one undoes nothing."""
    return sorted({*store.progress().siblings, *(other.folder_name for other in _siblings(store))})


def _siblings(store: StudyStore) -> Iterator[StudyStore]:
    with suppress(PbtuneError):  # a study may fill a whole bucket, which nothing lies beside
        workspace = open_storage(store.location.rpartition("/")[0] or "/")
        found = _studies_on(workspace, store.manifest.data, store.manifest.settings)
        yield from (other for other in found if not _is_same_study(store, other))


def _seed_studies(store: StudyStore) -> list[str]:
    """Name the seeds' studies that were declared with this one.

    Return none if a later command, with any settings, has taken such a name.
    """
    with suppress(PbtuneError):
        names = store.progress().seed_studies
        if names and all(set(other.progress().seed_studies) == set(names) for other in _siblings(store)):
            return names
    return []


def _warnings(names: Sequence[str], settings: Document, seed_studies: Sequence[str] = ()) -> list[Caveat]:
    if not names:
        return []
    if set(names) <= set(seed_studies):
        return [warning_of_seeds(seed_studies, settings)]
    others = "another study" if len(names) == 1 else f"{len(names):,} other studies"
    text = f"These rows, or many of them, seem to have been used by {others} of this workspace: {listed(names)}. "
    text += ANOTHER_STUDY
    if bits := settings["certificate"]["extra_bits"]:
        enough = math.log2(len(names) + 1) <= bits
        paid = "only if all of them were fixed before any was run" if enough else "and there are more"
        text += f" With extra_bits, this one pays for a choice among 2^{bits:g} studies, {paid}."
    return [Caveat(WarningId.SIBLING_STUDIES, text)]


def shares_rows(other: Manifest, data: StudyData, settings: Document) -> bool:
    """Tell whether another study has many of the rows of one with this data and these settings."""
    theirs = other.data
    if theirs.sha256 == data.sha256 or (theirs.sketch and data.sketch and theirs.sketch.overlaps(data.sketch)):
        return True
    first, second = other.settings["data"], settings["data"]
    if first["source"] != second["source"] or first["source"].startswith(f"{layout.GIVEN}/"):
        return False
    if _is_read_otherwise(theirs.row_schema, data.row_schema):  # no sketch matches then, once rows are added too
        return True
    if theirs.sketch and data.sketch and not theirs.sketch.columns.shared(data.sketch.columns):
        return False
    # The sketches cannot tell, or format 1 has none: one file of one length, whose columns were given other roles.
    return theirs.training_rows + theirs.test_rows == data.training_rows + data.test_rows and any(
        (first.get(key) or None) != (second.get(key) or None) for key in ("target", "ignore", "group")
    )


def _is_read_otherwise(first: Schema, second: Schema) -> bool:
    """Tell whether these may be one table with some other columns, or one set of images at another size."""
    if first.columns and second.columns:
        ours, theirs = set(first.columns), set(second.columns)
        return ours != theirs and 2 * len(ours & theirs) > min(len(ours), len(theirs))
    return first.kind == second.kind and first.shape != second.shape


def _may_have_read(other: StudyStore) -> bool:
    with suppress(PbtuneError):
        return other.has_read_bound_rows()
    return True


def _is_same_study(store: StudyStore, other: StudyStore) -> bool:
    """Tell whether two folders hold the same study. A copy does, unless the two were extended in different ways."""
    if other.location == store.location:
        return True
    with suppress(PbtuneError):
        return other.manifest.id == store.manifest.id and all(
            (ours.drawn, ours.holdout) == (theirs.drawn, theirs.holdout)
            for ours, theirs in zip(store.rounds(), other.rounds(), strict=False)
        )
    return True

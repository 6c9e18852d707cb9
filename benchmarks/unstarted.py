"""Makes a study whose trials have not begun, for measuring or disturbing single trials."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pbtune.store.disk import scratch_folder, staging
from pbtune.store.locations import open_storage
from pbtune.store.study_store import StudyStore
from pbtune.study.admission import enter
from pbtune.study.beginning import plan_new_study
from pbtune.study.freeze import Draft, copy_files, freeze
from pbtune.study.inline import with_inline_objects
from pbtune.study.known_rows import open_ledger
from pbtune.study.plan import StudyFile
from pbtune.trial.cached_data import cache_dataset


def unstarted_study(study: Path | Mapping[str, Any], workspace: Path, data: Any = None) -> StudyStore:
    file, place = StudyFile.read(study, {}), open_storage(workspace)
    with staging(place.local_root()) as staged, scratch_folder() as scratch:
        file = with_inline_objects(file, staged, data, None)
        plan, admission = plan_new_study(file, open_ledger(place), scratch, break_seal=False)
        store = freeze(place, staged, Draft(file, plan, admission, copy_files(staged, file, plan), ""), None)
        enter(store, admission.sides.source)
        cache_dataset(store, plan.dataset)
    return store

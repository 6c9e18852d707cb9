"""Makes a study whose trials have not begun, for measuring or disturbing single trials."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pbtune.store.locations import open_storage
from pbtune.store.study_store import StudyStore
from pbtune.study.freeze import freeze, staging
from pbtune.study.inline import with_inline_objects
from pbtune.study.plan import StudyFile, make_plan
from pbtune.trial.cached_data import cache_dataset


def unstarted_study(study: Path | Mapping[str, Any], workspace: Path, data: Any = None) -> StudyStore:
    file, place = StudyFile.read(study, {}), open_storage(workspace)
    with staging(place, file.name) as staged:
        file = with_inline_objects(file, staged, data, None)
        plan = make_plan(file, staged / "cache")
        store = freeze(place, staged, file, plan, None)
    cache_dataset(store, plan.dataset)
    return store

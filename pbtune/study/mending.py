"""Puts mended code in place of a study's copy. Nothing has been measured on the bound rows, so it starts anew."""

import shutil
from pathlib import Path

from pbtune.atomic import writing
from pbtune.config.spec import Spec
from pbtune.errors import StorageError
from pbtune.store import layout
from pbtune.store.array_cache import ArrayCache
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.disk import staging
from pbtune.store.storage import open_storage
from pbtune.store.study_store import StudyStore
from pbtune.study.freeze import copy_code, hashes_of_copies
from pbtune.study.plan import StudyFile, make_plan
from pbtune.study.resume_guard import check_data


def take_mended_code(store: StudyStore, spec: Spec, base: Path) -> None:
    """Checks the code as `run` would. The manifest changes last, so after a crash all of this is done again."""
    file, manifest, root = StudyFile(store.location, base, spec.written()), store.manifest, store.storage.local_root()
    with ArrayCache(store.storage).scratch(keep=True) as scratch, staging(root) as staged:
        plan = make_plan(file, scratch)
        check_data(store, spec, plan.dataset)
        with writing(staged):
            (staged / layout.CODE).mkdir()
            if (weights := store.storage.local_root(layout.WEIGHTS) / layout.WEIGHTS).is_dir():
                shutil.copytree(weights, staged / layout.WEIGHTS)
        code = copy_code(ArtifactStore(open_storage(staged)), file, plan)
        copies = {name: each for name, each in hashes_of_copies(staged).items() if not _is_weights(name)}
        for folder in (layout.TRIALS, layout.PRIORS):
            _remove_whole(store, folder)
        store.storage.publish(staged / layout.CODE, layout.CODE)
    mended = {
        "files": copies | {name: each for name, each in manifest.files.items() if _is_weights(name)},
        "originals": code.originals | {n: each for n, each in manifest.originals.items() if not n.endswith(".py")},
        "installed": code.installed,
        "pretrained": manifest.pretrained or plan.pretrained,
    }
    store.replace_manifest(manifest.model_copy(update=mended))


def mending_notice(spec: Spec) -> str:
    text = "The code has changed before any bound row was read: the study starts anew."
    if len(set(spec.prior.values("split"))) > 1:
        text += (
            " A larger split's prior rows are bound rows of a smaller one, so an edit that was guided by their values "
            "voids the certificate."
        )
    return text


def _is_weights(name: str) -> bool:
    return name.startswith(f"{layout.WEIGHTS}/")


def _remove_whole(store: StudyStore, folder: str) -> None:
    store.storage.remove(folder)
    if store.storage.exists(folder):
        raise StorageError(f"{store.describe(folder)} is of the earlier code, and cannot be removed; remove it")

"""Refuses a resume in which anything that the certificate paid for differs: settings, code, weights or data."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.config.document import Difference, differences, overridden, read_document
from pbtune.config.spec import Spec, read_spec
from pbtune.data.dataset import Dataset
from pbtune.data.sources import is_at_hand
from pbtune.errors import InputError, with_error_prefix
from pbtune.hashing import file_digest
from pbtune.store import layout
from pbtune.store.array_cache import ArrayCache
from pbtune.store.disk import writing
from pbtune.store.migrations import migrated_settings
from pbtune.store.records import Manifest, Params, StudyData
from pbtune.store.study_store import StudyStore, bases_for
from pbtune.study.plan import DATA_PATHS, StudyFile, resolve_settings, with_absolute_paths
from pbtune.trial.context import cache_dataset
from pbtune.usercode import UserCallable

_UNCHANGEABLE = "The certificate pays only for what the study began with: undo the change, or run a new study."


def check_unchanged(store: StudyStore) -> None:
    """Checks the settings, and the study's own copies of code and weights."""
    manifest, origin = store.manifest, store.describe(layout.SETTINGS)
    root = store.storage.local_root(layout.SETTINGS, layout.CODE, layout.WEIGHTS)
    with with_error_prefix(origin):
        changed = differences(manifest.settings, migrated_settings(read_document(root / layout.SETTINGS)))
    if changed:
        raise InputError(f"{origin}: {'; '.join(map(str, changed))}. {_UNCHANGEABLE}")
    store.read(Manifest, layout.MANIFEST)  # for its checksum, which comes second because it cannot name a change
    for name, expected in manifest.files.items():
        if not (root / name).is_file() or file_digest(root / name) != expected:
            raise InputError(f"{store.describe(name)} is missing or has changed since the study began. {_UNCHANGEABLE}")


def with_moves(store: StudyStore, overrides: Mapping[str, Any]) -> tuple[Spec, Params]:
    """The settings with a resume's overrides, and all the keys that have moved so far."""
    before = store.settings()
    with with_error_prefix(store.location):
        spec = read_spec(overridden(before, with_absolute_paths(overrides)))
    moved = dict(store.progress().moved)
    for change in differences(read_spec(before).written(), spec.written()):
        if not _is_movable(change):
            raise InputError(f"{change}. {_UNCHANGEABLE}")
        moved[change.key] = change.after
    return spec, moved


def check_same_study(store: StudyStore, file: StudyFile) -> Params:
    """Refuses a study file that does not describe this study, data and code. Returns what it moves."""
    frozen = read_spec(store.manifest.settings).written()
    with tempfile.TemporaryDirectory(prefix="pbtune-resume-") as scratch:
        restated = replace(file, document={"versions": frozen["versions"]} | file.document)
        spec, dataset, _ = resolve_settings(restated, Path(scratch))
        with with_error_prefix(f"{store.location} exists, and is not the study of {file.label}"):
            _check_data(store, spec, dataset)
            changes = differences(frozen, spec.written())
            if fixed := [each for each in changes if not _is_movable(each)]:
                raise InputError(f"{'; '.join(map(str, fixed))}. {_UNCHANGEABLE}")
            _check_originals(store.manifest, file.base)
    return {each.key: each.after for each in changes}


def reload_data(store: StudyStore, spec: Spec) -> None:
    """Finds the user's files, checks that they are unchanged, and caches the data."""
    bases, cache = [*store.data_bases(), Path.cwd()], ArrayCache(store.storage).folder
    base = next((each for each in bases if each.is_dir() and is_at_hand(spec.data, each)), bases[0])
    _check_originals(store.manifest, base)
    with writing(cache):
        cache.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        try:
            dataset = spec.load_dataset(base, Path(scratch))
        except InputError as error:
            raise InputError(f"{error}\nIf the data has moved, say where with --set data.source=PATH") from error
        _check_data(store, spec, dataset)
        cache_dataset(store, dataset)
    store.update_progress(bases=bases_for(base, store.storage.local_root()))


def _is_movable(change: Difference) -> bool:
    """Whether the key says only where, or on what, a study runs. The data's hash is checked wherever it lies."""
    if change.key == "data.test":  # a fraction decides which rows are held back
        return isinstance(change.before, str) and isinstance(change.after, str)
    return change.key in (*DATA_PATHS, "search.parallel") or change.key.partition(".")[0] == "resources"


def _check_originals(manifest: Manifest, base: Path) -> None:
    """Checks the user's own files. One that is gone is no obstacle, since trials run the study's copy."""
    if (origin := manifest.study_file) and (path := base / origin.name).is_file():
        with with_error_prefix(str(path)):
            changed = [each for each in differences(origin.content, read_document(path)) if not _is_movable(each)]
        # With a new name, the file is about another study.
        if changed and not any(each.key == "name" for each in changed):
            raise InputError(
                f"{path}: {'; '.join(map(str, changed))}. A study keeps the settings that it began with, but for "
                "resume's --trials and --set. Undo the edit, or give the file a new `name` and run it as a new study."
            )
    for name, expected in manifest.originals.items():
        path = base / Path(name).expanduser()
        if path.is_file() and file_digest(path) != expected:
            raise InputError(f"{path} has changed since the study began; the study folder has a copy. {_UNCHANGEABLE}")
    for name, hashes in manifest.installed.items():
        if [file_digest(path) for path in UserCallable(name, base).files] != hashes:
            raise InputError(f"the installed code of {name} has changed since the study began. {_UNCHANGEABLE}")


def _check_data(store: StudyStore, spec: Spec, dataset: Dataset) -> None:
    if dataset.fingerprint() != store.manifest.data.sha256:
        change = _data_change(store.manifest.data, dataset)
        raise InputError(f"data.source = {spec.data.source!r}: the data has changed: {change}. {_UNCHANGEABLE}")


def _data_change(facts: StudyData, dataset: Dataset) -> str:
    rows = facts.training_rows + facts.test_rows
    if rows != len(dataset.targets):
        return f"it had {rows:,} rows and now has {len(dataset.targets):,}"
    changed = [name for name, value in vars(facts.row_schema).items() if getattr(dataset.schema, name) != value]
    return (
        f"it differs in its {' and '.join(changed)}" if changed else "some values or groups, or the rows' order, differ"
    )

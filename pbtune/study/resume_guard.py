"""Refuses a resume in which anything that the certificate paid for differs: settings, code, weights or data."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.checks.findings import examine
from pbtune.common.caveats import ANOTHER_STUDY, new_kinds
from pbtune.common.hashing import file_digest
from pbtune.common.logs import note_once
from pbtune.common.usercode import UserCallable
from pbtune.config.document import Difference, differences, overridden, read_document
from pbtune.config.spec import Spec, read_spec
from pbtune.data.dataset import Dataset
from pbtune.data.sources import is_at_hand
from pbtune.errors import DamagedFileError, InputError, StorageError, with_error_prefix
from pbtune.store import layout
from pbtune.store.array_cache import ArrayCache
from pbtune.store.disk import staging
from pbtune.store.migrations import migrated_settings
from pbtune.store.records import Manifest, Params, StudyData
from pbtune.store.study_store import StudyStore, bases_for, studies_in
from pbtune.study.admission import enter
from pbtune.study.paths import DATA_PATHS, with_absolute_paths
from pbtune.study.plan import StudyFile, resolve_settings, with_reading_defaults
from pbtune.trial.cached_data import cache_dataset, cached_dataset, pull_dataset

_UNCHANGEABLE = (
    f"The certificate pays only for what the study began with: undo the change, or run a new study. {ANOTHER_STUDY}"
)
_SEARCH_LIMITS = ("search.parallel", "search.timeout", "search.trial_timeout")


def check_settings(store: StudyStore) -> None:
    origin, root = store.describe(layout.SETTINGS), store.storage.local_root(layout.SETTINGS)
    with with_error_prefix(origin):
        changed = differences(store.manifest.settings, migrated_settings(read_document(root / layout.SETTINGS)))
    if changed:
        raise InputError(f"{origin}: {'; '.join(map(str, changed))}. {_UNCHANGEABLE}")
    store.read(Manifest, layout.MANIFEST)  # for its checksum, which comes second because it cannot name a change


def check_copies(store: StudyStore) -> None:
    """Check the study's own copies of code and weights."""
    root = store.storage.local_root(layout.CODE, layout.WEIGHTS)
    for name, expected in store.manifest.files.items():
        if not (root / name).is_file() or file_digest(root / name) != expected:
            raise InputError(f"{store.describe(name)} is missing or has changed since the study began. {_UNCHANGEABLE}")


def with_moves(store: StudyStore, overrides: Mapping[str, Any]) -> tuple[Spec, Params]:
    """Return the settings with a resume's overrides, and all the keys that have moved so far."""
    before = store.settings()
    with with_error_prefix(store.location):
        spec = read_spec(overridden(before, with_absolute_paths(overrides)))
    moved = dict(store.progress().moved)
    for change in differences(read_spec(before).written(), spec.written()):
        if not _is_movable(change):
            raise InputError(f"{change}. {_UNCHANGEABLE}")
        moved[change.key] = change.after
    return spec, moved


def check_same_study(store: StudyStore, file: StudyFile) -> Spec:
    """Refuse a study file that describes neither this study, data and code nor an extension of it."""
    frozen = read_spec(store.manifest.settings)
    file, stored = _with_own_defaults(store, frozen, file), store.manifest.data
    with reading_folder(store, keep=False) as scratch:
        file.spec()  # which names the file in its errors
        with with_error_prefix(file.label):
            file = with_reading_defaults(file)
            dataset = read_spec(file.document).reread(file.base, scratch, stored.sha256, stored.row_schema).rows
        spec, _ = resolve_settings(file, dataset)
        with with_error_prefix(f"{store.location} exists, and is not the study of {file.label}"):
            changes = differences(frozen.written(), spec.written())
            fixed = [each for each in changes if not (_is_movable(each) or _extends(each, frozen.budget))]
            if not any(each.key == "data.sealed" for each in fixed):
                check_data(store, spec, dataset)
            if fixed:
                raise InputError(f"{'; '.join(map(str, fixed))}. {_UNCHANGEABLE}")
            check_originals(store, file.base)
    return spec


def _with_own_defaults(store: StudyStore, frozen: Spec, file: StudyFile) -> StudyFile:
    """Fill in what the file leaves open as the study has it: its versions, and the GPUs that a study on text found."""
    kept = {"versions": frozen.written()["versions"]}
    if frozen.standing.rows is None:  # it began before rows were sealed
        kept["data"] = {"sealed": 0.0}
        file = replace(file, document=file.document | {"prior": _with_four_points(file.document.get("prior"))})
    if frozen.data.text:
        found = read_spec(store.settings()).resources
        kept["resources"] = {"gpus": found.gpus, "encoder_gpus": found.encoder_gpus}
    given = {section: file.document.get(section) or {} for section in kept}
    merged = {section: kept[section] | each for section, each in given.items() if isinstance(each, dict)}
    return replace(file, document=file.document | merged | {"standing": store.manifest.standing})


def _with_four_points(given: Any) -> Any:
    """Spell out the points that formats 1 and 2 gave a prior's range."""
    if not isinstance(given, dict):
        return given
    if {"min", "max"} <= given.keys():
        return {"points": 4} | given
    return {key: _with_four_points(each) for key, each in given.items()}


def moves_to(store: StudyStore, spec: Spec) -> Params:
    """Return the paths, resources and limits in which `spec` differs from the study as it last ran."""
    changes = differences(read_spec(store.settings()).written(), spec.written())
    return {each.key: each.after for each in changes if _is_movable(each)}


def find_base(store: StudyStore, spec: Spec) -> Path:
    """Find where the study file's relative paths start now."""
    bases = [*store.data_bases(), Path.cwd()]
    return next((each for each in bases if each.is_dir() and is_at_hand(spec.data, each)), bases[0])


def reading_folder(store: StudyStore, *, keep: bool) -> AbstractContextManager[Path]:
    """Return a folder in which to read a study's source. It lies outside the study if any row may be sealed."""
    if store.manifest.standing.get("salt"):
        return staging(store.storage.local_root().parent)
    return ArrayCache(store.storage).scratch(keep=keep)


def check_other_copies(store: StudyStore) -> None:
    """Refuse a round that a copy of the study has had already, since both would spend the same share of delta."""
    for other in studies_in(store.workspace):
        with suppress(StorageError):
            if other.manifest.id == store.manifest.id and len(other.rounds()) > len(store.rounds()):
                raise InputError(f"{other.location} is a copy of this study that has gone further; go on with that one")


def reload_data(store: StudyStore, spec: Spec, base: Path) -> None:
    """Check that the data is unchanged, and cache it. Where it is gone, an unfinished study has its own copy."""
    if not is_at_hand(spec.data, base) and spec.data == read_spec(store.settings()).data:
        pull_dataset(store)
        with suppress(DamagedFileError):
            if cached_dataset(store).fingerprint() == store.manifest.data.sha256:
                return
    with reading_folder(store, keep=True) as scratch:
        try:
            stored = store.manifest.data
            sides = spec.reread(base, scratch, stored.sha256, stored.row_schema)
            dataset = sides.rows
        except InputError as error:
            raise InputError(f"{error}\nIf the data has moved, say where with --set data.source=PATH") from error
        check_data(store, spec, dataset)
        if appended := sides.source.whole.given_training_rows - len(sides.source):
            note_once(f"this study goes on with the rows that it began with, and not the {appended:,} appended since")
        if not store.progress().entered:
            enter(store, sides.source)
        cache_dataset(store, dataset)
        # A stored study resumes whatever is found, but it is then certified only for what that leaves true.
        findings = examine(sides.open_rows, spec.data)
    store.update_progress(
        bases=bases_for(base, store.storage.local_root()),
        later_warnings=new_kinds(findings.warnings, store.manifest.warnings),
        later_population=findings.population,
    )


def _is_movable(change: Difference) -> bool:
    """Tell whether the key says only where, on what, or for how long a study runs.

    The data's hash is checked anyway.
    """
    if change.key == "data.test":  # a fraction decides which rows are held back
        return isinstance(change.before, str) and isinstance(change.after, str)
    return change.key in (*DATA_PATHS, *_SEARCH_LIMITS) or change.key.partition(".")[0] == "resources"


def _extends(change: Difference, budget: int) -> bool:
    if change.key == "search.trials":
        return isinstance(change.after, int) and change.after >= budget
    return change.key.startswith("posterior.")


def check_study_file(store: StudyStore, base: Path) -> None:
    """Refuse to pass over an edit of the study file, which the user may expect to take effect."""
    if (origin := store.manifest.study_file) is None or not (path := base / origin.name).is_file():
        return
    with with_error_prefix(str(path)):
        content = read_document(path)
    first, changed = (
        [each for each in differences(known.content, content) if not _is_movable(each)]
        for known in (origin, store.progress().edited_file or origin)
    )
    if not (first and changed) or any(each.key == "name" for each in changed):  # then it is about another study
        return
    if all(_extends(each, store.progress().budget) for each in changed):
        remedy = "`pbtune run` with this file and --resume extends the study so; or undo the edit."
    else:
        remedy = (
            "A study keeps the settings that it began with, but for resume's --trials and --set. Undo the edit, or "
            f"give the file a new `name` and run it as a new study. {ANOTHER_STUDY}"
        )
    raise InputError(f"{path}: {'; '.join(map(str, changed))}. {remedy}")


def check_originals(store: StudyStore, base: Path) -> bool:
    """Check the user's code and weights. A file that is gone is no obstacle, since trials run the study's copy.

    Return whether code was mended, which it may be while nothing has been measured on the bound rows.
    """
    manifest = store.manifest
    paths = {base / Path(name).expanduser(): expected for name, expected in manifest.originals.items()}
    edited = [path for path, expected in paths.items() if path.is_file() and file_digest(path) != expected]
    upgraded = [name for name, hashes in manifest.installed.items() if set(hashes) - _digests_of(name, base)]
    may_mend = bool(edited or upgraded) and not store.has_read_bound_rows()
    for path in edited:
        if not (may_mend and path.suffix == ".py"):
            raise InputError(f"{path} has changed since the study began; the study folder has a copy. {_UNCHANGEABLE}")
    if upgraded and not may_mend:
        raise InputError(f"the installed code of {upgraded[0]} has changed since the study began. {_UNCHANGEABLE}")
    return may_mend


def check_data(store: StudyStore, spec: Spec, dataset: Dataset) -> None:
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


def _digests_of(reference: str, base: Path) -> set[str]:
    """Hash the files of some code. A stored study may have taken the user's own for installed, and hashed fewer."""
    code = UserCallable(reference, base)
    return {file_digest(path) for path in (*code.files, code.home) if path}

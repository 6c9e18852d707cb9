"""Makes a study's folder, with all that its priors depend on; and refuses a resume in which any of it differs."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import Timeout

from pbtune import __version__
from pbtune.config.document import differences, read_document, to_yaml
from pbtune.errors import InputError
from pbtune.hashing import file_digest
from pbtune.learning.materials import Materials, code_references, frozen_code, frozen_weights, weights_name
from pbtune.store.files import locked, read_json, write_bytes, write_json, writing
from pbtune.store.folder import MANIFEST, SETTINGS, StudyFolder
from pbtune.store.shelf import write_tensors
from pbtune.study.code import source_files
from pbtune.study.plan import DATA_PATHS, Plan, StudyFile, naming, structures
from pbtune.study.rehearsal import rehearse
from pbtune.usercode import UserFactory

# Keys that say where and on what a study runs. The data's hash is checked wherever it lies.
MOVABLE = (*DATA_PATHS, "resources.", "search.parallel")
UNCHANGEABLE = "The certificate pays only for what the study began with: undo the change, or run a new study."


@contextmanager
def staging(workspace: Path, name: str) -> Iterator[StudyFolder]:
    """A hidden folder to build a study in. It becomes the study at once, or leaves no trace."""
    final, hidden = workspace / name, workspace / f".{name}.new"
    if workspace.exists() and not workspace.is_dir():
        raise InputError(f"the workspace {workspace} is a file; give a folder")
    lock, is_new = workspace / f".{name}.lock", not workspace.exists()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, timeout=0))
        except Timeout:
            raise InputError(f"another pbtune is starting {final}; choose another name with --set name=NAME") from None
        try:
            if final.exists():
                raise InputError(
                    f"name = {name!r}: {final} exists already, and is never overwritten. Go on with it by "
                    f"`pbtune resume {final}`, or start another with --set name=NAME or --workspace DIR"
                )
            shutil.rmtree(hidden, ignore_errors=True)
            with writing(hidden):
                (hidden / "cache").mkdir(parents=True)
            yield StudyFolder(hidden)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
            lock.unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    workspace.rmdir()


def freeze(staged: StudyFolder, file: StudyFile, plan: Plan) -> StudyFolder:
    spec, dataset, final = plan.spec, plan.dataset, staged.path.with_name(plan.spec.name)
    own_base = final if file.base == staged.path else file.base
    originals, installed = _copy_materials(staged.path, file, plan)
    copies = (path for part in ("code", "weights") for path in sorted((staged.path / part).rglob("*")))
    manifest = {
        "id": uuid.uuid4().hex,
        "created": time.time(),
        "pbtune": __version__,
        "settings": spec.written(),
        "priors": spec.priors,
        "data": {
            "sha256": dataset.fingerprint(),
            "schema": asdict(dataset.schema),
            "given_test_rows": dataset.given_test_rows,
            "training_rows": len(plan.rows.training),
            "test_rows": len(plan.rows.test),
            "baseline": plan.baseline,
        },
        "pretrained": plan.pretrained,
        "warnings": dataset.warnings,
        "files": {path.relative_to(staged.path).as_posix(): file_digest(path) for path in copies if path.is_file()},
        "study_file": file.origin,
        "originals": originals,
        "installed": installed,
    }
    write_json(staged.path / MANIFEST, manifest)
    write_bytes(staged.path / SETTINGS, to_yaml(spec.written()).encode())
    staged.update_progress(budget=spec.budget, state="running")
    staged.remember_base(own_base, final)
    with writing(final):
        staged.path.rename(final)
    return StudyFolder(final)


def _copy_materials(target: Path, file: StudyFile, plan: Plan) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Returns the hashes of the copied files by their original paths, and those of installed modules."""
    originals, installed, kinds = {}, {}, structures(plan.spec)
    unfrozen = Materials(file.base, frozen=False)
    references = {reference for settings in kinds for reference in code_references(settings)}
    for reference in sorted(references):
        factory = UserFactory(reference, file.base)
        if factory.root is None:
            installed[reference] = [file_digest(path) for path in factory.files]
            continue
        for place, path in source_files(factory, factory.root).items():
            write_bytes(target / frozen_code(reference) / place, path.read_bytes())
            originals[os.path.relpath(path, file.base)] = file_digest(path)
    for name, settings in {weights_name(settings): settings for settings in kinds}.items():
        if name is not None:
            write_tensors(target / frozen_weights(name), unfrozen.starting_weights(settings))
            if settings.weights:
                originals[name] = file_digest(file.base / Path(name).expanduser())
    if references:
        with naming(f"{file.label}: a model travels with the .py files that it imports, and no other files"):
            rehearse(plan.spec, plan.dataset, plan.rows, kinds, Materials(target))
    return originals, installed


def check_unchanged(folder: StudyFolder) -> None:
    """The settings, and the folder's own copies of code and weights."""
    manifest = folder.manifest
    with naming(str(folder.path / SETTINGS)):
        changed = differences(manifest["settings"], read_document(folder.path / SETTINGS))
    if changed:
        raise InputError(f"{folder.path / SETTINGS}: {'; '.join(changed)}. {UNCHANGEABLE}")
    read_json(folder.path / MANIFEST)
    for name, expected in manifest["files"].items():
        if not (folder.path / name).is_file() or file_digest(folder.path / name) != expected:
            raise InputError(f"{folder.path / name} is missing or has changed since the study began. {UNCHANGEABLE}")


def check_originals(manifest: dict[str, Any], base: Path) -> None:
    """The user's own files. One that is gone is no obstacle, since trials run the folder's copy."""
    if (origin := manifest["study_file"]) and (path := base / origin["name"]).is_file():
        with naming(str(path)):
            changed = differences(origin["content"], read_document(path))
        changed = [line for line in changed if not line.startswith((*MOVABLE, "resources "))]
        # With a new name, the file is about another study.
        if changed and not any(line.startswith("name ") for line in changed):
            raise InputError(
                f"{path}: {'; '.join(changed)}. A study keeps the settings that it began with, but for resume's "
                "--trials and --set. Undo the edit, or give the file a new `name` and run it as a new study."
            )
    for name, expected in manifest["originals"].items():
        path = base / Path(name).expanduser()
        if path.is_file() and file_digest(path) != expected:
            raise InputError(f"{path} has changed since the study began; the study folder has a copy. {UNCHANGEABLE}")
    for name, expected in manifest["installed"].items():
        if [file_digest(path) for path in UserFactory(name, base).files] != expected:
            raise InputError(f"the installed code of {name} has changed since the study began. {UNCHANGEABLE}")

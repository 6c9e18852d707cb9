"""Makes a new study, with copies and hashes of all that its priors depend on."""

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

from pbtune import __version__
from pbtune.common.caveats import ANOTHER_STUDY
from pbtune.common.hashing import file_digest
from pbtune.common.usercode import is_reference
from pbtune.config.document import to_yaml
from pbtune.config.spec import Spec
from pbtune.data.sources import locate
from pbtune.errors import InputError, SettingError, with_error_prefix
from pbtune.models.hub_files import HubFiles, is_on_hub
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.code_files import CodeHashes, copy_references, listed_files
from pbtune.store.disk import scratch_folder
from pbtune.store.locations import open_storage
from pbtune.store.records import Manifest, StudyProgress, StudyState
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore, bases_for
from pbtune.store.tensors import write_tensors
from pbtune.study.admission import Admission
from pbtune.study.dry_run import dry_run
from pbtune.study.known_rows import hashes_of
from pbtune.study.plan import Plan, StudyFile, structures
from pbtune.training.model_sources import ModelSources, code_references, frozen_card, frozen_weights, weights_name

_TRAVELS = (
    "your code travels with the .py files that it imports and with those listed under `files`, which it must open by "
    "Path(__file__).parent"
)


@dataclass(frozen=True)
class Draft:
    """A study that is ready to be frozen. Its code and weights are in its staged folder already.

    Attributes:
        summary: What the user is told before it trains.
        seed_studies: The names of all the seeds that were declared with it.
        parent: For an opening, the id of the study whose winner it certifies.
    """

    file: StudyFile
    plan: Plan
    admission: Admission
    code: CodeHashes
    summary: str
    seed_studies: Sequence[str] = ()
    parent: str | None = None


def require_free(workspace: Storage, name: str) -> None:
    if workspace.is_taken(name):
        raise _exists_already(workspace, name)


def copy_files(staged: Path, file: StudyFile, plan: Plan) -> CodeHashes:
    """Copy the user's weights and code to the folder that becomes the study."""
    folder = ArtifactStore(open_storage(staged))
    weights, code = _copy_weights(folder, file, plan), copy_code(folder, file, plan)
    return replace(code, originals=code.originals | weights)


def freeze(workspace: Storage, staged: Path, draft: Draft, tracking_uri: str | None) -> StudyStore:
    """Publish the staged folder as a study, which has yet to enter the ledger. `tracking_uri` has no credentials."""
    file, plan, code, spec = draft.file, draft.plan, draft.code, draft.plan.spec
    manifest = Manifest(
        id=uuid.uuid4().hex,
        created=time.time(),
        pbtune=__version__,
        settings=spec.written(),
        priors=spec.num_priors,
        data=plan.study_data(),
        pretrained=plan.pretrained,
        warnings=plan.findings.warnings,
        population=plan.findings.population,
        files=hashes_of_copies(staged),
        study_file=file.origin,
        originals=code.originals,
        installed=code.installed,
        parent=draft.parent,
    )
    study = workspace.below(spec.name)
    bases = bases_for(file.base, staged if file.base == staged else study.local_root())
    progress = StudyProgress(
        budget=spec.budget,
        state=StudyState.RUNNING,
        bases=bases,
        tracking_uri=tracking_uri,
        bound_rows_read=False,
        entered=False,
        seed_studies=list(draft.seed_studies),
    )
    folder = ArtifactStore(open_storage(staged))
    folder.write(layout.MANIFEST, manifest)
    folder.write(layout.PROGRESS, progress)
    folder.write(layout.ENTRY, draft.admission.entry.model_copy(update={"id": manifest.id, "name": spec.name}))
    folder.write(layout.ROW_HASHES, hashes_of(draft.admission.sides, spec.standing.salt))
    folder.storage.write(layout.SETTINGS, to_yaml(spec.written()).encode())
    if not workspace.publish_new(staged, spec.name):
        raise _exists_already(workspace, spec.name)
    return StudyStore(study)


def copy_code(draft: ArtifactStore, file: StudyFile, plan: Plan) -> CodeHashes:
    """Copy the user's code to a local folder that holds the starting weights, and see that the copy works."""
    kinds = structures(plan.spec)
    references = {reference for settings in kinds for reference in code_references(settings)}
    references.update(*plan.spec.user_functions.values())
    references.update(filter(is_reference, (plan.spec.search.sampler, plan.spec.search.pruning)))
    files = listed_files(plan.spec.files, file.base)
    with with_error_prefix(file.label):
        _refuse_data(files, plan.spec, file.base)
        hashes = copy_references(draft, references, file.base, files)
        for path in files:
            if hashes.files and os.path.relpath(path, file.base) not in hashes.originals:
                raise SettingError("files", str(path), "it must lie in the folder of your code, or below it")
    if references:
        sources = ModelSources(draft.storage.local_root().resolve())
        # A worker has the copy alone, and its current folder is none of the user's.
        with with_error_prefix(f"{file.label}: {_TRAVELS}"), scratch_folder() as elsewhere, chdir(elsewhere):
            dry_run(plan.spec, plan.dataset, plan.rows, kinds, sources)
    return hashes


def _refuse_data(files: list[Path], spec: Spec, base: Path) -> None:
    """Refuse the data among the files of the code, where it could reach a prior, and would be handed on."""
    sources = [locate(each, base).resolve() for each in (spec.data.source, spec.data.test) if isinstance(each, str)]
    for path in files:
        if any(path.is_relative_to(each) for each in sources):
            raise SettingError("files", str(path), "it is the study's data, which your code must not read")


def hashes_of_copies(staged: Path) -> dict[str, str]:
    copies = (path for part in (layout.CODE, layout.WEIGHTS) for path in sorted((staged / part).rglob("*")))
    return {path.relative_to(staged).as_posix(): file_digest(path) for path in copies if path.is_file()}


def _copy_weights(draft: ArtifactStore, file: StudyFile, plan: Plan) -> dict[str, str]:
    """Copy the starting weights and model cards. Return the hashes of the user's own files, by their paths."""
    originals, unfrozen = {}, ModelSources(file.base, frozen=False)
    for name, settings in {weights_name(settings): settings for settings in structures(plan.spec)}.items():
        if name is not None:
            write_tensors(draft, frozen_weights(name), unfrozen.starting_weights(settings))
            if settings.weights:
                originals[name] = file_digest(file.base / Path(name).expanduser())
    for name in {each for each in plan.spec.prior.values("backbone") if is_on_hub(each)}:
        draft.storage.write(frozen_card(name), unfrozen.card(name, for_text=bool(plan.spec.data.text)).as_json())
        for path in HubFiles(name, file.base).local_files():
            originals[os.path.relpath(path, file.base)] = file_digest(path)
    return originals


def _exists_already(workspace: Storage, name: str) -> InputError:
    final = workspace.below(name).location
    return InputError(
        f"name = {name!r}: {final} exists already, and is never overwritten. Go on with it by "
        f"`pbtune resume {final}`, or start another with --set name=NAME. {ANOTHER_STUDY}"
    )

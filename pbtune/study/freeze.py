"""Makes a new study, with copies and hashes of all that its priors depend on."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pbtune import __version__
from pbtune.config.document import to_yaml
from pbtune.errors import InputError, LockedError, with_error_prefix
from pbtune.hashing import file_digest
from pbtune.learning.model_sources import ModelSources, code_references, frozen_weights, weights_name
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.records import Manifest, StudyData, StudyProgress, StudyState
from pbtune.store.storage import Storage, open_storage
from pbtune.store.study_store import StudyStore, bases_for
from pbtune.store.tensors import write_tensors
from pbtune.study.code_files import source_files
from pbtune.study.dry_run import dry_run
from pbtune.study.plan import Plan, StudyFile, structures
from pbtune.usercode import UserCallable, frozen_code


@contextmanager
def staging(workspace: Storage, name: str) -> Iterator[Path]:
    """A local folder to build a study in. `freeze` makes it the study at once; otherwise it leaves no trace."""
    final = workspace.below(name).location
    with ExitStack() as stack:
        try:
            staged = stack.enter_context(workspace.staging(name))
        except LockedError:
            raise InputError(f"another pbtune is starting {final}; choose another name with --set name=NAME") from None
        if workspace.exists(name):
            raise InputError(
                f"name = {name!r}: {final} exists already, and is never overwritten. Go on with it by "
                f"`pbtune resume {final}`, or start another with --set name=NAME or --workspace DIR"
            )
        yield staged


def freeze(workspace: Storage, staged: Path, file: StudyFile, plan: Plan, tracking_uri: str | None) -> StudyStore:
    """Publishes the staged folder as a study. `tracking_uri` must hold no credentials."""
    spec, dataset, draft = plan.spec, plan.dataset, ArtifactStore(open_storage(staged))
    originals, installed = _copy_sources(draft, file, plan)
    copies = (path for part in (layout.CODE, layout.WEIGHTS) for path in sorted((staged / part).rglob("*")))
    manifest = Manifest(
        id=uuid.uuid4().hex,
        created=time.time(),
        pbtune=__version__,
        settings=spec.written(),
        priors=spec.num_priors,
        data=StudyData(
            sha256=dataset.fingerprint(),
            row_schema=dataset.schema,
            given_test_rows=dataset.given_test_rows,
            training_rows=len(plan.rows.training),
            training_groups=plan.rows.units if dataset.groups else None,
            subgroups=spec.vocabulary(dataset).subgroups,
            test_rows=len(plan.rows.test),
            baseline=plan.baseline,
        ),
        pretrained=plan.pretrained,
        warnings=dataset.warnings,
        files={path.relative_to(staged).as_posix(): file_digest(path) for path in copies if path.is_file()},
        study_file=file.origin,
        originals=originals,
        installed=installed,
    )
    study = workspace.below(spec.name)
    bases = bases_for(file.base, staged if file.base == staged else study.local_root())
    progress = StudyProgress(budget=spec.budget, state=StudyState.RUNNING, bases=bases, tracking_uri=tracking_uri)
    draft.write(layout.MANIFEST, manifest)
    draft.write(layout.PROGRESS, progress)
    draft.storage.write(layout.SETTINGS, to_yaml(spec.written()).encode())
    workspace.publish(staged, spec.name)
    return StudyStore(study)


def _copy_sources(draft: ArtifactStore, file: StudyFile, plan: Plan) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Copies code and weights. Returns their hashes by their original paths, and those of installed modules."""
    originals, installed, kinds = {}, {}, structures(plan.spec)
    unfrozen = ModelSources(file.base, frozen=False)
    references = {reference for settings in kinds for reference in code_references(settings)}
    references.update(*plan.spec.user_functions.values())
    for reference in sorted(references):
        code = UserCallable(reference, file.base)
        if code.root is None:
            installed[reference] = [file_digest(path) for path in code.files]
            continue
        for place, path in source_files(code, code.root).items():
            draft.storage.write(f"{frozen_code(reference)}/{place.as_posix()}", path.read_bytes())
            originals[os.path.relpath(path, file.base)] = file_digest(path)
    for name, settings in {weights_name(settings): settings for settings in kinds}.items():
        if name is not None:
            write_tensors(draft, frozen_weights(name), unfrozen.starting_weights(settings))
            if settings.weights:
                originals[name] = file_digest(file.base / Path(name).expanduser())
    if references:
        with with_error_prefix(f"{file.label}: your code travels with the .py files that it imports, and no others"):
            dry_run(plan.spec, plan.dataset, plan.rows, kinds, ModelSources(draft.storage.local_root()))
    return originals, installed

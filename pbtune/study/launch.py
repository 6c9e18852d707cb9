"""`run` and `resume`."""

import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pbtune.config.document import differences, overridden
from pbtune.config.sections import MAX_TRIALS
from pbtune.config.spec import Spec, read_spec
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.sources import is_at_hand, load_dataset
from pbtune.errors import InputError, InterruptedWorkError, StorageError
from pbtune.report.progress import Progress
from pbtune.report.terminal import plan_summary
from pbtune.search.cluster import Cluster
from pbtune.store.bench import publish_data
from pbtune.store.files import writing
from pbtune.store.folder import StudyFolder
from pbtune.store.records import TrialRecord
from pbtune.study.drive import Session, drive
from pbtune.study.freeze import MOVABLE, UNCHANGEABLE, check_originals, check_unchanged, freeze, staging
from pbtune.study.inline import with_inline_objects
from pbtune.study.interrupts import Interrupts
from pbtune.study.plan import StudyFile, make_plan, naming, with_absolute_paths
from pbtune.study.results import Study, remembered_uri


def run(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    model: Any = None,
    workspace: str | Path = "runs",
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
) -> Study:
    """Runs a study in `workspace`/NAME, and certifies its best network.

    `study` is a study file, or its content as a mapping. `overrides` maps dotted keys to values. `data` (a
    DataFrame, or a pair of arrays) and `model` (a factory) take the place of `data.source` and `prior.model`,
    and are stored in the study's folder.
    """
    file = StudyFile.read({} if study is None else study, overrides or {})
    name = replace(file, document={"name": file.document["name"], "data": {"source": "digits"}}).spec().name
    place = Path(workspace).expanduser().resolve()
    if "runtime_resources" in place.parts and "working_dir_files" in place.parts:
        raise InputError("Ray deletes a job's working folder, and the study with it; give an absolute --workspace")
    with _session(address, wait, verbose) as session, ExitStack() as held:
        with staging(place, name) as staged:
            file = with_inline_objects(file, staged.path, data, model)
            with naming(file.label):
                session.cluster.check(file.spec().resources, place)
            uri = remembered_uri(staged, tracking_uri)
            plan = make_plan(file, staged.cache)
            folder = freeze(staged, file, plan)
            held.enter_context(folder.driving())
        spec = plan.spec
        session.progress.notice(plan_summary(spec, len(plan.rows.training), plan.dataset.warnings, folder.path))
        with _resumable(folder, session):
            publish_data(folder, plan.dataset)
            del plan
            drive(folder, spec, replace(session, tracking_uri=uri), spec.budget)
    return Study(folder.path)


def resume(
    path: str | Path,
    *,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
) -> Study:
    """Finishes a study, or extends it to `trials` trials and certifies a new round.

    `overrides` may say where the data is now, and what resources a trial gets. Nothing else can change.
    """
    folder = StudyFolder.open(path)
    with _session(address, wait, verbose) as session, folder.driving():
        check_unchanged(folder)
        spec, moved = _with_moves(folder, overrides or {})
        budget, progress = _budget(folder, spec, trials), folder.progress()
        session = replace(session, tracking_uri=remembered_uri(folder, tracking_uri))
        if progress["state"] == "complete" and budget == progress["budget"] and folder.certificate():
            Study(folder.path)._mirror(session.tracking_uri, session.progress.notice)
            return Study(folder.path)
        with naming(str(path)):
            session.cluster.check(spec.resources, folder.path.parent)
        with _resumable(folder, session, *([f"--trials={trials}"] if trials else [])):
            _reload_data(folder, spec)
            folder.update_progress(moved=moved)
            if progress["state"] == "failed":  # the cause may be gone, as with a larger share of a GPU
                for record in folder.trials():
                    folder.add_trial(TrialRecord(record.number, record.params))
            drive(folder, spec, session, budget)
    return Study(folder.path)


@contextmanager
def _session(address: str | None, wait: bool, verbose: bool) -> Iterator[Session]:
    with Interrupts() as interrupts, Cluster(address, wait=wait, verbose=verbose) as cluster:
        yield Session(cluster, interrupts, Progress(), None, verbose)


@contextmanager
def _resumable(folder: StudyFolder, session: Session, *options: str) -> Iterator[None]:
    """Adds the command that resumes to whatever stops the study short."""
    try:
        with session.interrupts.insisting():
            yield
    except (KeyboardInterrupt, StorageError, InterruptedWorkError) as error:
        command = shlex.join(["pbtune", "resume", str(folder.path), *options, *session.cluster.options])
        error.add_note(f"To go on: {command}")
        raise


def _with_moves(folder: StudyFolder, overrides: Mapping[str, Any]) -> tuple[Spec, dict[str, Any]]:
    before = folder.settings()
    with naming(str(folder.path)):
        spec = read_spec(overridden(before, with_absolute_paths(overrides)))
    after, moved = spec.written(), dict(folder.progress().get("moved", {}))
    fixed_test = not (isinstance(before["data"]["test"], str) and isinstance(spec.data.test, str))
    for line in differences(read_spec(before).written(), after):
        key = line.partition(" ")[0]
        if not key.startswith(MOVABLE) or (key == "data.test" and fixed_test):
            raise InputError(f"{line}. {UNCHANGEABLE}")
        section, name = key.split(".")
        moved[key] = after[section][name]
    return spec, moved


def _budget(folder: StudyFolder, spec: Spec, trials: int | None) -> int:
    budget = int(folder.progress()["budget"])
    most = int(spec.points) if spec.search.sampler == "grid" else MAX_TRIALS
    if trials is not None and not budget <= trials <= most:
        limit = "the size of its grid" if spec.search.sampler == "grid" else "the limit"
        raise InputError(f"--trials {trials}: give the total, from the study's {budget} up to {limit}, {most}")
    return trials or budget


def _reload_data(folder: StudyFolder, spec: Spec) -> None:
    bases = [*folder.data_bases(), Path.cwd()]
    base = next((each for each in bases if each.is_dir() and is_at_hand(spec.data, each)), bases[0])
    check_originals(folder.manifest, base)
    with writing(folder.cache):
        folder.cache.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.cache) as scratch:
        try:
            dataset = load_dataset(spec.data, base, Path(scratch), regression=spec.loss is not None)
        except InputError as error:
            raise InputError(f"{error}\nIf the data has moved, say where with --set data.source=PATH") from error
        if dataset.fingerprint() != folder.manifest["data"]["sha256"]:
            change = _data_change(folder.manifest["data"], dataset)
            raise InputError(f"data.source = {spec.data.source!r}: the data has changed: {change}. {UNCHANGEABLE}")
        publish_data(folder, dataset)
    folder.remember_base(base)


def _data_change(facts: dict[str, Any], dataset: Dataset) -> str:
    rows, schema = facts["training_rows"] + facts["test_rows"], Schema.from_json(facts["schema"])
    if rows != len(dataset.targets):
        return f"it had {rows:,} rows and now has {len(dataset.targets):,}"
    changed = [name for name, value in vars(schema).items() if getattr(dataset.schema, name) != value]
    return f"it differs in its {' and '.join(changed)}" if changed else "some values, or the rows' order, differ"

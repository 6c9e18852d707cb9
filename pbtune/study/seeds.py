"""`run --seeds`: one study file, run once for each seed."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from pbtune.config.keys import read_section
from pbtune.config.sections import Heading
from pbtune.errors import InputError, InterruptedWorkError, PbtuneError, StorageError
from pbtune.store import layout
from pbtune.store.ledger import Entry
from pbtune.store.storage import Storage
from pbtune.store.study_store import StudyStore
from pbtune.study.admission import Company
from pbtune.study.launch import start
from pbtune.study.plan import StudyFile
from pbtune.study.results import Study
from pbtune.study.resume_guard import check_originals
from pbtune.study.sessions import open_session, open_workspace


def run_seeds(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    seeds: Iterable[int],
    resume: bool = False,
    data: Any = None,
    model: Any = None,
    workspace: str | Path = "runs",
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    wait: bool = False,
    verbose: bool = False,
    in_process: bool = False,
    mlflow: bool = True,
    break_seal: bool = False,
) -> list[Study]:
    """Run one study for each seed, in `workspace`/NAME-seed0 and so on, one after another on one Ray.

    They are fixed together, so they count as one study and divide its share of delta. You may then pick any of them.

    Args:
        seeds: Different whole numbers. Each seeds its study's split, priors, sampler and draws.
        resume: Whether to go on with those of the studies that exist.
        study, data, model, workspace, overrides, address, tracking_uri, wait, verbose, in_process, mlflow,
            break_seal: As for `run`.

    Returns:
        The finished studies, in the order of the seeds.

    Example:
        >>> studies = pbtune.run_seeds("study.yaml", seeds=[0, 1, 2])
        >>> pbtune.write_summary(studies, "results.tex")
    """
    if "seed" in (overrides or {}):
        raise InputError("--seeds gives each study its seed, so it takes no --set seed")
    file, place = StudyFile.read(study, overrides), open_workspace(workspace)
    files = _files_by_name(file, seeds)
    taken = [name for name in files if place.is_taken(name)]
    if taken and not resume:
        raise InputError(
            f"{place.below(taken[0]).location} exists already, and is never overwritten. Add --resume to go on with "
            "these seeds, or start others with --set name=NAME"
        )
    company, done = _company(place, list(files), taken), dict[str, Study]()
    with open_session(address, tracking_uri, wait, verbose, in_process, mlflow, several_studies=True) as session:
        # Those that exist come first, so that a changed file is refused before it starts a new one.
        for name in dict.fromkeys([*taken, *files]):
            try:
                if done and name not in taken:  # all seeds run the same code
                    check_originals(first := StudyStore.open(next(iter(done.values())).path), first.data_bases()[0])
                done[name] = start(
                    files[name],
                    place,
                    session,
                    data=data,
                    model=model,
                    company=company,
                    resume=resume,
                    break_seal=break_seal,
                )
            except (KeyboardInterrupt, PbtuneError) as error:
                if isinstance(error, KeyboardInterrupt | StorageError | InterruptedWorkError):
                    error.__notes__ = ["To go on with all seeds: the same command, with --resume."]
                error.add_note(f"It stopped at {name}, with {len(done)} of {len(files)} seeds finished.")
                raise
    return [done[name] for name in files]


def parse_seeds(text: str) -> list[int]:
    parts = [each.strip() for each in text.split(",")]
    if not all(each.isascii() and each.isdecimal() and len(each) < 20 for each in parts):
        raise InputError(f"--seeds {text}: give whole numbers with commas between them, such as 0,1,2")
    return list(map(int, parts))


def _files_by_name(file: StudyFile, seeds: Iterable[int]) -> dict[str, StudyFile]:
    given = list(seeds) if isinstance(seeds, Iterable) else []
    if not given or not all(isinstance(each, Integral) and not isinstance(each, bool) for each in given):
        raise InputError("seeds must be a list of whole numbers, such as [0, 1, 2]")
    if len(set(given)) < len(given):
        raise InputError("a seed is listed twice, and would give the same study again; remove one")
    files = [
        replace(file, document=file.document | {"name": f"{file.name}-seed{seed}", "seed": int(seed)}) for seed in given
    ]
    for each in files:  # a seed or a name that is out of range stops them all, before any runs
        read_section(Heading, "", {"name": each.name, "seed": each.document["seed"]})
    return {each.name: each for each in files}


def _company(workspace: Storage, names: list[str], taken: list[str]) -> Company:
    """Return the company of these seeds. Those that join studies which began in another were not fixed with them."""
    earlier = [StudyStore.open(workspace.below(name).location) for name in taken]
    if earlier and all(set(each.progress().seed_studies) == set(names) for each in earlier):
        entry = earlier[0].read(Entry, layout.ENTRY)
        if entry and entry.company:
            return Company(entry.company, names)
    return Company(uuid.uuid4().hex, names)

"""`export --best`: the certified trial's settings, as a study file for other data."""

from dataclasses import asdict, replace
from pathlib import Path

from pbtune.certificate.current import intact_result
from pbtune.certification.statements import NetworkKind
from pbtune.common.spelling import one_line
from pbtune.config.chosen_on import ChosenOn, footprint_text
from pbtune.config.document import Document, overridden, to_yaml
from pbtune.config.spec import Spec, read_spec
from pbtune.errors import InputError
from pbtune.store.certificates import Certificate
from pbtune.store.disk import scratch_folder, write_bytes
from pbtune.store.estimates import Estimate
from pbtune.store.records import Params
from pbtune.store.study_store import StudyStore
from pbtune.study.paths import with_absolute_files
from pbtune.study.resume_guard import find_base
from pbtune.study.seen_rows import hashes_of_study

_HEADING = """\
# The settings of trial {trial} of {study}, the best of those that give its best ({kind}) network.
# They are for OTHER rows: `pbtune run` this file with --set data.source=PATH.
# The rows that chose them are refused. Keep `chosen_on`: without it, a certificate on those rows could be false.
"""


def write_best_trial(store: StudyStore, path: Path) -> None:
    """Write the best trial's settings as a study file.

    It never overwrites a file, which may well be the study's own.
    """
    if (result := intact_result(store)) is None:
        raise InputError(f"{store.location} has not finished, and so has no best trial; resume it")
    if path.exists():
        raise InputError(f"{path} exists already, and is not overwritten; give another file")
    spec = read_spec(store.settings())
    number, params = best_trial(store, spec, result)
    heading = _HEADING.format(trial=number, study=one_line(store.folder_name), kind=result.best)
    write_bytes(path, (heading + to_yaml(_study_file(store, spec, params, path.resolve().parent))).encode())


def best_trial(store: StudyStore, spec: Spec, result: Certificate | Estimate) -> tuple[int, Params]:
    """Return the number and the params of the trial behind the best network.

    The hold-out network is of all the trials that share its prior, so the one with the best score stands for it.
    """
    best = result.networks[result.best]
    # The certificate names the user's files without their folders, and the rounds as the study does.
    chosen = (choice for each in store.rounds() for choice in (each.drawn, each.holdout))
    params = next(each.params for each in chosen if each.trial == best.trial)
    prior = spec.settings_at(params)[0].training_key
    sharing = [
        (each.score, each.number, each.params)
        for each in store.trials()
        if each.score is not None and spec.settings_at(each.params)[0].training_key == prior
    ]
    return min(sharing)[1:] if sharing and result.best is NetworkKind.HOLDOUT else (best.trial, params)


def _study_file(store: StudyStore, spec: Spec, params: Params, folder: Path) -> Document:
    """Return a study file that fixes these params. It has no name, so that it is called after its file."""
    fixed = replace(spec, prior=spec.prior.fixing(params), posterior=spec.posterior.fixing(params))
    changes = {
        "search": {"trials": 1},
        "versions": {},  # a new study follows today's rules
        "standing": {},
        "prior.weights_never_saw_data": False,  # a statement about rows, to be made again
        "chosen_on": [asdict(each) for each in (*spec.chosen_on, _origin(store))],
    }
    document = overridden(fixed.written(), changes)
    if isinstance(spec.data.test, str):
        document["data"]["test"] = None
    if spec.loss:
        document["loss"]["second_moment"] = None  # another such statement
    for section in ("data", "loss", "certificate"):
        document[section] = {key: each for key, each in (document[section] or {}).items() if each is not None}
    document = {key: value for key, value in document.items() if key != "name" and value not in ({}, [])}
    return document if (base := find_base(store, spec)) == folder else with_absolute_files(document, base)


def _origin(store: StudyStore) -> ChosenOn:
    data = store.manifest.data
    with scratch_folder() as scratch:
        hashes = hashes_of_study(store, scratch)
    rows = hashes.whole.rows if hashes else data.training_rows + data.test_rows - data.given_test_rows
    footprint = footprint_text(hashes.whole) if hashes else None
    return ChosenOn(study=store.location, sha256=data.sha256, rows=rows, footprint=footprint)

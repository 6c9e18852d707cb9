"""Extends a study: to more trials, to other posterior-side settings for new ones, and to new tries of failed ones.

The bounds hold for every posterior, however it was found, so that costs nothing. The frozen settings stay as they
are: they alone give K and the priors' weights, and each trial's record holds whatever it has in their place.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pbtune.common.spelling import counted
from pbtune.common.usercode import frozen_code
from pbtune.config.document import Document, overridden
from pbtune.config.sections import MAX_TRIALS
from pbtune.config.spec import Spec, read_spec
from pbtune.errors import InputError, with_error_prefix
from pbtune.search.sampler import Sampler
from pbtune.search.trial_spaces import TrialSpaces
from pbtune.store.code_files import copy_references, listed_files
from pbtune.store.records import Extension, Params, Phase, StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.study.dry_run import dry_run
from pbtune.study.plan import structures
from pbtune.trial.context import TrialContext


@dataclass(frozen=True)
class Outlook:
    """The trials that a study will have. `changes` are the keys in which the last extension is new."""

    budget: int
    extensions: list[Extension]
    changes: Params

    @property
    def notice(self) -> str:
        changes = ", ".join(f"{key}={json.dumps(value)}" for key, value in self.changes.items())
        return f"From trial {self.extensions[-1].first_trial} on: {changes}. Earlier trials keep their settings."


def is_posterior_side(key: str) -> bool:
    return key.partition(".")[0] == "posterior"


def plan_extension(store: StudyStore, spec: Spec, overrides: Mapping[str, Any], trials: int | None) -> Outlook:
    """Check a resume's posterior-side `overrides` and its total of `trials`. It stores nothing."""
    extensions, changes = _with_overrides(store, spec, overrides)
    most = _most_trials(spec, extensions)
    budget = min(store.progress().budget, most)
    if changes and most <= extensions[-1].first_trial:
        raise InputError(f"{', '.join(changes)}: earlier trials have had every point of this grid; give other values")
    if trials is not None and not budget <= trials <= most:
        limit = "the size of its grid" if spec.search.sampler == "grid" else "the limit"
        raise InputError(f"--trials {trials}: give the total, from the study's {budget} up to {limit}, {most}")
    if changes and (trials or budget) <= (first := extensions[-1].first_trial):
        whole = f" ({most} for the whole grid)" if spec.search.sampler == "grid" else ""
        raise InputError(
            f"{', '.join(changes)}: the study's {first} trials keep their settings, so it needs more of them. Give a "
            f"total above {first}{whole} as resume's --trials, or as search.trials with run --resume"
        )
    return Outlook(trials or budget, extensions, changes)


def repeats_notice(store: StudyStore, spec: Spec, outlook: Outlook) -> str | None:
    """Return a notice if further trials would repeat settings.

    A default study on a table has tried all of its settings, which its user may not know.
    """
    space = TrialSpaces(spec, outlook.extensions).last
    if outlook.budget <= store.progress().budget or outlook.budget - space.first_trial <= space.size:
        return None
    return (
        f"This study has only {counted(int(space.size), 'combination')} of settings, so further trials repeat them. "
        "To try others, add posterior-side ones, such as --set 'posterior.lr={min: 1e-6, max: 1e-3, log: true}'"
    )


def asked_by_file(store: StudyStore, restated: Spec) -> tuple[Params, int | None]:
    """Return the posterior-side overrides and the total of trials that a study file, perhaps edited, asks for.

    A file that asks for nothing new leaves alone what other resumes have changed since.
    """
    spec, progress = read_spec(store.manifest.settings), store.progress()
    posterior, wanted = restated.posterior.written(), restated.search.trials
    earlier = [spec, *(spec.with_posterior(each.posterior) for each in progress.extensions)]
    wants_more = wanted != spec.search.trials and (wanted or 0) > progress.budget
    if not wants_more and any(posterior == each.posterior.written() for each in earlier):
        return {}, None
    overrides = {"posterior": posterior}
    if spec.search.sampler == "grid":  # as in a new study, it ends when it is used up
        wanted = int(min(wanted or math.inf, _most_trials(spec, _with_overrides(store, spec, overrides)[0])))
    return overrides, wanted if wanted and wanted > progress.budget else None


def record_extension(store: StudyStore, spec: Spec, outlook: Outlook, base: Path) -> None:
    """Copy the functions that extensions name, try new settings as `run` would, and only then store them."""
    specs, manifest = [spec.with_posterior(each.posterior) for each in outlook.extensions], store.manifest
    named = {reference for each in specs for references in each.user_functions.values() for reference in references}
    copied = {"/".join(name.split("/")[:2]) for name in manifest.files}
    new = {each for each in named if each not in manifest.installed and frozen_code(each) not in copied}
    try:
        with with_error_prefix(store.location):
            code = copy_references(store, new, base, listed_files(spec.files, base) if new else ())
            if outlook.changes:
                context = TrialContext.open(store, torch.device("cpu"))
                dry_run(specs[-1], context.dataset, context.partition, structures(spec), context.sources)
    except InputError:
        for reference in new:
            store.storage.remove(frozen_code(reference))
        raise
    if new:
        added = {name: getattr(manifest, name) | getattr(code, name) for name in ("files", "originals", "installed")}
        store.replace_manifest(manifest.model_copy(update=added))
    if outlook.changes:
        store.update_progress(extensions=outlook.extensions, budget=outlook.budget)


def failed_trials(store: StudyStore) -> list[TrialRecord]:
    return [record for record in store.trials() if record.state is TrialState.FAILED]


def run_again(store: StudyStore, records: Sequence[TrialRecord]) -> None:
    """Make finished trials wait again, with the settings that they had.

    That costs nothing: their priors are paid for, and no stored epoch is replaced. A record keeps the prior's curve,
    whose hashes stop a lost prior from being made anew unchecked.
    """
    rounds = len(store.rounds())
    store.update_progress(state=StudyState.RUNNING)
    for record in records:
        curve = [point for point in record.curve if point.phase is Phase.PRIOR]
        store.save_trial(TrialRecord(number=record.number, params=record.params, curve=curve, retried_after=rounds))


def needs_round(store: StudyStore) -> bool:
    """Tell whether there are results that no round has chosen from. An opening never gets a second round."""
    if not (rounds := store.rounds()):
        return True
    if store.manifest.standing.get("opening"):
        return False
    finished = [record for record in store.trials() if record.finished]
    retried = [record for record in finished if record.retried_after == len(rounds)]
    return rounds[-1].trials < len(finished) or any(record.state is not TrialState.FAILED for record in retried)


def _with_overrides(store: StudyStore, spec: Spec, overrides: Mapping[str, Any]) -> tuple[list[Extension], Params]:
    """Return the study's extensions, with one more if the overrides change anything, and what they change."""
    extensions = store.progress().extensions
    if not overrides:
        return extensions, {}
    before = (spec.with_posterior(extensions[-1].posterior) if extensions else spec).posterior.written()
    with with_error_prefix(store.location):
        given: Document = overridden({"posterior": before}, overrides)["posterior"]
        after = spec.with_posterior(before | given if isinstance(given, dict) else given or before).posterior.written()
    after_or_none = dict.fromkeys(before) | after
    if not (changes := {f"posterior.{key}": value for key, value in after_or_none.items() if value != before.get(key)}):
        return extensions, {}
    first = max(len(spec.starts), max(store.trial_numbers(), default=-1) + 1)
    kept = [each for each in extensions if each.first_trial < first]
    return [*kept, Extension(first_trial=first, posterior=after)], changes


def _most_trials(spec: Spec, extensions: Sequence[Extension]) -> int:
    return min(Sampler(spec, extensions).grid_size(), MAX_TRIALS) if spec.search.sampler == "grid" else MAX_TRIALS

"""The mean and the deviation of results over studies, in rows of studies that are alike.

A table holds certified bounds, estimates or trials' scores, and never two of these.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from statistics import mean, stdev
from typing import Any, Literal

from pbtune.certificate.current import current_certificate, intact_estimate
from pbtune.certificate.overview import differing_keys
from pbtune.certificate.wording import subject
from pbtune.common.caveats import Caveat
from pbtune.common.spelling import listed
from pbtune.config.keys import suggestion
from pbtune.errors import InputError
from pbtune.store.records import Params, TrialRecord
from pbtune.store.study_store import StudyStore
from pbtune.trial.claim_keys import KEPT_EPOCH

Side = Literal["upper", "lower", "measured"]

# Studies that differ in these alone repeat one experiment. The data counts by its hash.
_INCIDENTAL = re.compile(
    r"name|seed|loss\.clip|data\.(source|root)|resources\..*|search\.(parallel|timeout|trial_timeout)|chosen_on|standing\..*"
)
_OF_CERTIFICATES = (
    "A mean over studies is a summary, and no certificate. The certificates that one workspace gives on one data set "
    "hold together; to pick among those of several workspaces is another look at the rows, which no bound pays for."
)
_OF_ESTIMATES = (
    "These are estimates, NOT certificates, since not all of the studies have one. Each was measured on the rows that "
    "chose the network."
)
_OF_SCORES = (
    "These are trials' scores, NOT certificates: each is of a study's best trial at these settings, however many "
    "had them, and was picked on the same rows that measured it. Lower is better."
)


@dataclass(frozen=True)
class Quantity:
    """A column of numbers. `side` says which way it may be rounded."""

    name: str
    side: Side


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # of the sample, so there is none for one study


@dataclass(frozen=True)
class SummaryRow:
    labels: dict[str, str]  # what the row is: its studies' common name, and the values of the keys that it is by
    about: dict[str, str]  # its data, its loss and its delta
    studies: list[str]
    values: dict[Quantity, Spread]
    notes: list[str]
    warnings: dict[Caveat, list[str]]  # each with the studies that have it


@dataclass(frozen=True)
class Summary:
    rows: list[SummaryRow]
    meaning: str  # what the numbers are, and what they are not


class _Result:
    """One finished study."""

    def __init__(self, store: StudyStore) -> None:
        self.certificate, self.warnings = current_certificate(store)
        if (result := self.certificate or intact_estimate(store)) is None:
            raise InputError(f"{store.location} has not finished; resume it, or leave it out and say so")
        self.store, self.name, self.result, self.progress = store, store.folder_name, result, store.progress()
        self.settings: Params = dict(dotted_settings(store.manifest.settings))
        self.clipped = "" if result.clip is None else "clipped "

    @cached_property
    def trials(self) -> list[tuple[TrialRecord, Params]]:
        """Return the complete trials, each with all of its settings."""
        frozen = self.store.manifest.settings
        return [(each, self.settings | each.settings(frozen)) for each in self.store.trials() if each.score is not None]

    @cached_property
    def problem(self) -> list[Any]:
        """Return what the study's bounds are about. Studies that differ here are never averaged."""
        keys = ("loss.huber_delta", "certificate.delta", "data.positive", "claims")
        declared = [self.settings.get(key) or None for key in keys]
        return [self.result.data.sha256, self.result.loss, self.result.group, *declared]

    @cached_property
    def method(self) -> Params:
        kept = {key: value for key, value in self.settings.items() if not _INCIDENTAL.fullmatch(key)}
        test = isinstance(kept["data.test"], str) or kept["data.test"]
        return kept | {"data.test": test, "code or weights": sorted(self.store.manifest.files.values())}

    def varies(self, key: str) -> bool:
        """Tell whether the key is a setting of its trials, and not of the whole study."""
        return any(name == key or name.startswith(f"{key}.") for record, _ in self.trials for name in record.params)

    def certified(self) -> dict[Quantity, float | None]:
        certificate = self.certificate
        assert certificate is not None
        best = certificate.networks[certificate.best]
        values: dict[Quantity, float | None] = {Quantity(f"{self.clipped}bound", "upper"): best.bound}
        for kind, network in sorted(certificate.networks.items(), reverse=True):
            values[Quantity(f"{self.clipped}{kind} bound", "upper")] = network.bound
        for each in best.claims[1:]:
            values[Quantity(f"{each.side} bound on {subject(certificate, each)}", each.side)] = each.bound
        values[Quantity(f"{self.clipped}risk on bound rows", "measured")] = best.empirical_risk
        return values | {Quantity(f"{self.clipped}test risk", "measured"): best.test_risk}

    def estimated(self) -> dict[Quantity, float | None]:
        best = self.result.networks[self.result.best]
        return {
            Quantity(f"{self.clipped}estimate (not certified)", "measured"): best.empirical_risk,
            Quantity(f"{self.clipped}test risk", "measured"): best.test_risk,
        }

    def scored(self, trial: TrialRecord) -> dict[Quantity, float | None]:
        return {
            Quantity(f"{self.clipped}trial score (not certified)", "upper"): trial.score,
            Quantity(f"{self.clipped}trial risk on bound rows", "measured"): trial.metrics.get("risk/bound_rows"),
            Quantity(f"{self.clipped}trial test risk", "measured"): trial.metrics.get("risk/test"),
            Quantity("trial KL", "measured"): trial.metrics.get("divergence/kl"),
        }


@dataclass(frozen=True)
class _Entry:
    """What one study adds to one row."""

    study: _Result
    by: Params
    values: dict[Quantity, float | None]
    warnings: list[Caveat]
    trial: TrialRecord | None = None


def summarise(stores: Sequence[StudyStore], by: Sequence[str] = ()) -> Summary:
    """Summarise the studies in rows, by the keys in `by`.

    Without `by`, a row is the studies that differ only in their seed. A key that trials vary in gives scores.
    """
    studies = [_Result(store) for store in stores]
    _check(studies, by)
    of_trials = any(study.varies(key) for study in studies for key in by)
    if of_trials:
        entries, meaning = [each for study in studies for each in _best_trials(study, by)], _OF_SCORES
    elif all(study.certificate for study in studies):
        entries, meaning = [_entry(study, by, study.certified()) for study in studies], _OF_CERTIFICATES
    else:
        entries, meaning = [_entry(study, by, study.estimated()) for study in studies], _OF_ESTIMATES
    # Rows by a searched key alone still keep experiments apart. A key of whole studies pools them, as asked.
    pools = any(not any(study.varies(key) for study in studies) for key in by)
    rows: list[list[_Entry]] = []
    for entry in entries:
        if (row := next((each for each in rows if _belongs(entry, each, pools)), None)) is None:
            rows.append(row := [])
        row.append(entry)
    given = {study.name for study in studies}
    return Summary([_row(each, given) for each in rows], meaning)


def _check(studies: list[_Result], by: Sequence[str]) -> None:
    first: dict[str, _Result] = {}
    for study in studies:
        if (other := first.setdefault(study.store.manifest.id, study)) is not study:
            raise InputError(f"{study.store.location} is a copy of {other.store.location}, and would count twice")
    known = {key for study in studies for key in study.settings} if by else set()
    for key in by:
        if key not in known | {name for study in studies for _, settings in study.trials[:1] for name in settings}:
            remedy = suggestion(key, known).strip() or "give a study file's key, such as posterior.objective"
            raise InputError(f"--by {key}: these studies have no such setting; {remedy}")


def _entry(study: _Result, by: Sequence[str], values: dict[Quantity, float | None]) -> _Entry:
    return _Entry(study, {key: study.settings.get(key) for key in by}, values, study.warnings)


def _best_trials(study: _Result, by: Sequence[str]) -> list[_Entry]:
    best: dict[str, _Entry] = {}
    for record, settings in sorted(study.trials, key=lambda each: each[0].score or 0.0):
        values, warnings = {key: settings.get(key) for key in by}, [*study.warnings, *record.warnings]
        best.setdefault(json.dumps(values), _Entry(study, values, study.scored(record), warnings, record))
    return sorted(best.values(), key=lambda entry: [_order(value) for value in entry.by.values()])


def _belongs(entry: _Entry, row: list[_Entry], pools: bool) -> bool:
    study, others = entry.study, [each.study for each in row]
    if entry.by != row[0].by or study.problem != others[0].problem:
        return False
    repeats = any(_repeats(study, other) for other in others)
    # The default clipping level depends on the seed. Any other difference in it was meant.
    is_clipped_alike = all(
        other.result.clip == study.result.clip or (repeats and other.settings["seed"] != study.settings["seed"])
        for other in others
    )
    return is_clipped_alike and (pools or repeats)


def _repeats(study: _Result, other: _Result) -> bool:
    """Tell whether two studies are repeats of one experiment.

    Defaults may depend on the split, so seeds that were declared together need not have equal settings.
    """
    beside = PurePath(study.store.location).parent == PurePath(other.store.location).parent
    together = study.name in other.progress.seed_studies and other.name in study.progress.seed_studies
    return (beside and together) or not differing_keys([study.method, other.method])


def _row(entries: list[_Entry], given: set[str]) -> SummaryRow:
    studies, first = [each.study for each in entries], entries[0]
    result, names = first.study.result, [each.name for each in studies]
    values = {}
    for quantity in first.values:
        found = [value for each in entries if (value := each.values.get(quantity)) is not None]
        if len(found) == len(entries):  # a mean over some of the studies would pass for one over all
            values[quantity] = Spread(mean(found), stdev(found) if len(found) > 1 else None)
    warnings: dict[Caveat, list[str]] = {}
    for entry in entries:
        for caveat in dict.fromkeys(entry.warnings):
            warnings.setdefault(caveat, []).append(entry.study.name)
    about = {
        "data": f"{PurePath(first.study.settings['data.source']).name} ({result.data.sha256[:8]})",
        "loss": _loss(studies),
        "delta": f"{first.study.settings['certificate.delta']:g}",
    }
    stems = dict.fromkeys(re.sub(r"-seed\d+$", "", name) if len(names) > 1 else name for name in names)
    labels = {"study": ", ".join(stems)} | {key: _text(value) for key, value in first.by.items()}
    notes = [*_notes(studies, set(first.by), given), *_notes_on_trials(entries)]
    return SummaryRow(labels, about, names, values, notes, warnings)


def _loss(studies: list[_Result]) -> str:
    result, clips = studies[0].result, sorted({each.result.clip or 0 for each in studies})
    unit = f", each group ({result.group}) counting once" if result.group else ""
    if result.clip is None:
        return f"error{unit}"
    levels = f"{clips[0]:.15g}" + (f" to {clips[-1]:.15g}" if len(clips) > 1 else "")
    return f"{result.loss} loss, clipped at {levels}{unit}"


def _notes(studies: list[_Result], by: set[str], given: set[str]) -> Iterator[str]:
    """Yield a note on whatever narrows these studies' bounds, or makes them less alike than repeats of one."""

    def distinct(value: Callable[[_Result], object]) -> int:
        return len({repr(value(study)) for study in studies})

    for population in dict.fromkeys(study.certificate and study.certificate.population for study in studies):
        if population:
            yield f"The certified bounds are for new rows {population}."
    if differing := [key for key in differing_keys([study.method for study in studies]) if key not in by]:
        yield f"These studies also differ in {listed(differing)}."
    if distinct(lambda study: (study.result.trials, study.progress.extensions)) > 1:
        yield "These studies ran different numbers of trials, or were extended in different ways."
    if distinct(lambda study: study.result.clip) > 1:
        yield "These studies clip the loss at different levels. Declare loss.clip to give all seeds the same."
    if distinct(lambda study: study.settings["seed"]) < len(studies):
        yield "Some of these studies have the same seed, so they are no independent repeats."
    if absent := sorted({name for study in studies for name in study.progress.seed_studies} - given):
        yield f"This leaves out {listed(absent)}, of the seeds that were declared together."


def _notes_on_trials(entries: list[_Entry]) -> Iterator[str]:
    """Yield a note on anything other than the row's settings that may explain its scores."""
    by, trials = entries[0].by, [(each.study, each.trial) for each in entries if each.trial]
    searched = dict.fromkeys(key for study, _ in trials for key in differing_keys([each for _, each in study.trials]))
    if others := [key for key in searched if not any(key == name or key.startswith(f"{name}.") for name in by)]:
        yield f"The search also varied {listed(others)}, which may explain a difference between rows."
    unmoved = sum(trial.metrics.get(KEPT_EPOCH) == 0 for _, trial in trials)
    if unmoved and any(key.startswith("posterior.") for key in by):
        yield (
            f"In {unmoved} of {len(trials)} the trial kept posterior epoch 0, so its score owes nothing to posterior "
            "training. To compare such settings, set posterior.keep: last."
        )


def dotted_settings(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield a study's settings by key, and a factory's arguments one by one too."""
    for section, entries in document.items():
        if not isinstance(entries, dict):
            yield section, entries
            continue
        for key, value in entries.items():
            yield f"{section}.{key}", value
            if key.endswith("_args"):
                yield from ((f"{section}.{key}.{name}", each) for name, each in value.items())


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _order(value: Any) -> tuple[int, float, str]:
    return (0, value, "") if isinstance(value, int | float) else (1, 0, _text(value))

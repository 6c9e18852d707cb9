"""What the runs of a study hold: names, descriptions, tags, params and metrics."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from pbtune.certificate.archive import ARCHIVE
from pbtune.certificate.overview import is_empty, standing_text
from pbtune.certificate.private_paths import without_folders
from pbtune.certificate.wording import (
    bound_paragraphs,
    clipping_text,
    confidence_text,
    estimate_text,
    headline_text,
    rounded_up,
)
from pbtune.certification.decisions import WIDEST
from pbtune.common.caveats import Caveat
from pbtune.common.spelling import counted
from pbtune.store.certificates import BaseCertificate, Certificate
from pbtune.store.estimates import Estimate
from pbtune.store.records import Manifest, Params, StudyState, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.descriptions import WARNING_TAG, as_text, warning_tag
from pbtune.tracking.metric_names import certificate_names, trial_names
from pbtune.trial.claim_keys import claim_metrics

CERTIFICATE = "certificate"
ESTIMATE = "estimate"
STUDY = "study"  # the kind of a study's row in the table of all studies
EARLIER_CERTIFICATE = "earlier certificate"
CERTIFICATE_TAG = "pbtune.certificate"  # identifies the certificate whose files the run holds
ROUND_TAG = "pbtune.round"
BOUND_TAGS = ("pbtune.bound", "pbtune.clipped_bound")
STATEMENT_TAGS = (*BOUND_TAGS, "pbtune.statement", WARNING_TAG, "pbtune.requirement", "pbtune.study")
STUDY_TAG = "pbtune.study_id"
FOLDER_TAG = "pbtune.folder"  # a copy of a study has the same id
TRIAL_TAG = "pbtune.trial"
CERTIFIED_TAG = "pbtune.certified"  # on a trial: the networks of the latest certificate that it gave
CERTIFICATE_RUN_TAG = "pbtune.certificate_run"  # on such a trial
TRIAL_RUN_TAG = "pbtune.trial_run"  # on a certificate or an estimate: the run of its best network's trial
KIND_TAG = "pbtune.kind"
ORDER_TAG = "pbtune.order"  # sorts as text: the result, the certified trials, and then the others by their score
NAME_TAG = "mlflow.runName"
COPIED_TAG = "pbtune.copied"  # set last, to the version of the record that the run holds whole

_STAR = "★ "
_THRESHOLD = re.compile(r"^(certificate/\w+/)?threshold$")
_LONGEST_PARAM = 6000
LONGEST_NAME = 250
_NARROW_CELL = 9  # characters that MLflow's table shows of a value
_TRIAL_NOTE = "A trial. Its score and bounds were used to choose among trials: **they are not a certificate**."
_EXPERIMENT_NOTE = (
    "Each trial's `score` and `bound/*` were used to choose among trials. Only the certificate's run has a guarantee."
)
_FILES_NOTE = (
    f"To hand it on, download `{ARCHIVE}` under Artifacts. `pbtune verify` and `pbtune predict` take that file."
)

Point = tuple[str, float, int, float]  # key, value, step, time


@dataclass(frozen=True)
class RunContent:
    name: str
    started: float
    description: list[str]  # paragraphs of Markdown
    tags: dict[str, str]
    params: dict[str, str]
    points: list[Point]


def certificate_key(identity: str) -> str:
    return f"{CERTIFICATE} {identity}"


def key_of(tags: Mapping[str, str]) -> str | None:
    """Tell which run of its study these tags mark: a trial's number, `certificate ID`, or None for a user's run.

    A certificate's run of formats 1 and 2 is plain `certificate` until it has been identified.
    """
    if tags.get(KIND_TAG) in (ESTIMATE, STUDY):
        return tags[KIND_TAG]
    if tags.get(KIND_TAG) not in (CERTIFICATE, EARLIER_CERTIFICATE):
        return tags.get(TRIAL_TAG)
    if CERTIFICATE_TAG in tags:
        return certificate_key(tags[CERTIFICATE_TAG])
    return CERTIFICATE


def run_name(store: StudyStore, subject: str) -> str:
    """Name a run with its subject first, such as `trial 3`, since MLflow cuts a long name off."""
    return f"{subject} of {store.folder_name}"[:LONGEST_NAME]


def is_renamed(store: StudyStore, tags: Mapping[str, str]) -> bool:
    """Tell whether the run's name is the user's: neither one that pbtune gives, nor one that format 1 gave."""
    if TRIAL_TAG in tags:
        trial = f"trial {tags[TRIAL_TAG]}"
        format_1 = f"{store.manifest.name} {trial}: {tags.get('pbtune.model')}, {tags.get('pbtune.objective')}"
        own = [run_name(store, trial), _starred(run_name(store, trial)), format_1[:LONGEST_NAME]]
    elif tags.get(KIND_TAG) == STUDY:
        own = [store.folder_name[:LONGEST_NAME]]
    else:
        own = [CERTIFICATE, *(run_name(store, each) for each in (CERTIFICATE, EARLIER_CERTIFICATE, ESTIMATE))]
    return NAME_TAG in tags and tags[NAME_TAG] not in own


def shareable_trial(record: TrialRecord) -> TrialRecord:
    """Return a trial's record as others may read it: without the folders of paths, or the message of an exception.

    Such a message may quote rows, so only the exception's type is kept.
    """
    reason = record.reason
    if reason and record.state is TrialState.FAILED and ": " in reason:
        reason = f"{reason.partition(': ')[0]}; `pbtune status` has the message"
    params = {key: _shareable_value(value) for key, value in record.params.items()}
    return record.model_copy(update={"reason": reason and without_folders(reason), "params": params, "traceback": None})


def trial_content(store: StudyStore, record: TrialRecord, state: TrialState, shared: Sequence[Caveat]) -> RunContent:
    """Return what a trial's run holds. `shared` are the warnings that all trials have."""
    manifest, warnings = store.manifest, [*shared, *record.warnings]
    params = record.settings(manifest.settings)
    model, objective = params["prior.model"], params["posterior.objective"]
    started = record.started or manifest.created
    points = [
        (f"{point.phase}/{key}", value, point.epoch, point.time or started)
        for point in record.curve
        for key, value in point.metrics.items()
    ]
    points += [(key, value, 0, record.ended or started) for key, value in record.metrics.items()]
    names, left_out = trial_names(record, manifest.settings["certificate"]["bound"])
    points = _with_margins([point for point in points if point[0] in names], manifest)
    tags = study_tags(manifest, warnings) | _left_out_tag(left_out, "the trial's trial.json")
    tags |= {
        KIND_TAG: "trial",
        TRIAL_TAG: str(record.number),
        "pbtune.model": _as_param(model),
        "pbtune.objective": _as_param(objective),
        "pbtune.state": state.value,
    }
    if record.score is not None:
        tags[ORDER_TAG] = f"2{record.score:032.15f}"
    if reason := shareable_trial(record).reason:
        tags["pbtune.reason"] = reason[:2000]
    name, description = run_name(store, f"trial {record.number}"), _about_trials(_TRIAL_NOTE, manifest, warnings)
    return RunContent(name, started, description, tags, as_params(params), points)


def as_certified(trial: RunContent, networks: str, links: Sequence[str]) -> RunContent:
    """Return a trial's content with the name and the words that mark it as the source of certified networks."""
    mark = " ".join([f"**This trial gave a certified network: {networks}.**", *links])
    tags = trial.tags | {ORDER_TAG: f"1{trial.tags.get(ORDER_TAG, '')[1:]}"}
    return replace(trial, name=_starred(trial.name), tags=tags, description=[mark, *trial.description])


def _starred(name: str) -> str:
    return f"{_STAR}{name}"[:LONGEST_NAME]


def _with_margins(points: list[Point], manifest: Manifest) -> list[Point]:
    """Call a regression's threshold what it is, an interval's margin. An infinite one cannot be logged."""
    if not manifest.settings["loss"]:
        return points
    finite = [point for point in points if point[1] < WIDEST]
    return [(_THRESHOLD.sub(r"\1margin", key), value, step, when) for key, value, step, when in finite]


def certificate_content(store: StudyStore, certificate: Certificate, identity: str, now: float) -> RunContent:
    """Return what a certificate's run holds. Only its metrics start with `certificate/`; their step is the round."""
    metrics = {"bound": certificate.bound, "unclipped_bound": certificate.unclipped_bound}
    for kind, network in certificate.networks.items():
        logged = ("bound", "empirical_risk", "test_risk", "divergence", "m", "threshold")
        metrics |= {f"{kind}/{key}": getattr(network, key) for key in logged}
        metrics |= {f"{kind}/{key}": value for key, value in claim_metrics(network.claims).items()}
    points = [
        (f"certificate/{key}", value, certificate.rounds, now) for key, value in metrics.items() if value is not None
    ]
    points.append((ESTIMATE, certificate.networks[certificate.best].empirical_risk, certificate.rounds, now))
    names, left_out = certificate_names((point[0] for point in points), certificate.best.value)
    points = _with_margins([point for point in points if point[0] in names], store.manifest)
    description = [*certificate_description(certificate), _FILES_NOTE]
    tags = study_tags(store.manifest, []) | statement_tags(certificate) | _left_out_tag(left_out, "certificate.json")
    tags |= {
        KIND_TAG: CERTIFICATE,
        ORDER_TAG: "0",
        CERTIFICATE_TAG: identity,
        ROUND_TAG: str(certificate.rounds),
        "pbtune.best": certificate.best.value,
    }
    keys = ("delta", "extra_bits", "priors", "draws", "loss", "clip", "group", "positive")
    params = {f"certificate.{key}": getattr(certificate, key) for key in keys}
    return RunContent(run_name(store, CERTIFICATE), now, description, tags, as_params(params), points)


def estimate_content(store: StudyStore, estimate: Estimate, now: float) -> RunContent:
    """Return what an estimate's run holds. It has no model, so that none can be registered from it."""
    points = [(ESTIMATE, estimate.estimate, estimate.rounds, now)]
    description = with_warnings(estimate_text(estimate), estimate.caveats)
    tags = study_tags(store.manifest, estimate.caveats) | {KIND_TAG: ESTIMATE, ORDER_TAG: "0"}
    tags[ROUND_TAG] = str(estimate.rounds)
    return RunContent(run_name(store, ESTIMATE), now, description, tags, {}, points)


def statement_tags(certificate: BaseCertificate) -> dict[str, str]:
    """Return the tags that state a certificate, on its run and on each version that is registered from it."""
    met = certificate.networks[certificate.best].assessment.met
    tags = bound_tag(certificate.bound, certificate.clip) | {
        "pbtune.statement": without_folders(headline_text(certificate)),
        WARNING_TAG: warning_tag(certificate.warnings),
        "pbtune.requirement": {None: "", True: "met", False: "not met"}[met],
        "pbtune.study": certificate.name,
    }
    return {key: value for key, value in tags.items() if value}


def bound_tag(bound: float, clip: float | None) -> dict[str, str]:
    plain, clipped = BOUND_TAGS
    return {plain if clip is None else clipped: repr(bound)}


def certificate_description(certificate: BaseCertificate) -> list[str]:
    assumed = "\n- ".join(["Assuming that:", *certificate.assumptions])
    return [*with_warnings(headline_text(certificate), certificate.caveats), as_text(assumed)]


def experiment_description(
    manifest: Manifest,
    state: StudyState,
    result: Certificate | Estimate | None,
    shared: Sequence[Caveat],
    links: Sequence[str],
) -> list[str]:
    """Describe a study. MLflow's list of experiments shows the first words raw, so they are the plain result."""
    warnings = result.caveats if isinstance(result, Certificate) else shared
    lead = standing_text(manifest, state, result)
    lead += f", with {counted(len(warnings), 'warning')}." if warnings else "."
    loss = ("⚠ " if warnings else "") + ("Clipped loss" if manifest.settings["loss"] else "Error")
    if isinstance(result, Certificate):
        lead = f"{loss} ≤ {rounded_up(result.bound)}, with {confidence_text(result.delta)}. {lead}"
    elif result:
        lead = f"{loss} ≈ {result.estimate:.4g}, which is no bound. {lead}"
    else:
        lead += " No trial's score is a certificate."
    statement = [as_text(result_statement(result))] if result else []
    return [" ".join([lead, *links]), *statement, *_about_trials(_EXPERIMENT_NOTE, manifest, warnings)]


def result_statement(result: Certificate | Estimate) -> str:
    return headline_text(result) if isinstance(result, Certificate) else estimate_text(result)


def param_key(setting: str) -> str:
    return re.sub(r"[^\w. -]", "_", setting)[:LONGEST_NAME]


def _about_trials(opening: str, manifest: Manifest, warnings: Sequence[Caveat]) -> list[str]:
    return with_warnings(" ".join(filter(None, [opening, clipping_text(manifest.settings)])), warnings)


def with_warnings(statement: str, warnings: Sequence[Caveat]) -> list[str]:
    """Return a statement and its warnings as paragraphs of Markdown."""
    return [*map(as_text, bound_paragraphs(statement, [each.text for each in warnings]))]


def study_tags(manifest: Manifest, warnings: Sequence[Caveat]) -> dict[str, str]:
    tags = {
        "pbtune.clipped": clipping_text(manifest.settings),
        WARNING_TAG: warning_tag([each.text for each in warnings]),
        "pbtune.study": manifest.name,
        "pbtune.data": manifest.data.sha256[:16],
        "pbtune.version": manifest.pbtune,
        "mlflow.source.name": "pbtune",
    }
    return {key: value for key, value in tags.items() if value}


def _left_out_tag(count: int, place: str) -> dict[str, str]:
    return {"pbtune.left_out": f"{counted(count, 'metric')} found no room here; see {place}"} if count else {}


def as_params(settings: Params) -> dict[str, str]:
    return {param_key(key): _as_param(value) for key, value in settings.items() if not is_empty(value)}


def _as_param(value: object) -> str:
    """Spell a setting. A small number loses its exponent, which MLflow's table would cut off, but keeps its digits."""
    value = _shareable_value(value)
    text = value if isinstance(value, str) else json.dumps(value)
    if isinstance(value, float) and "e-" in text and len(text) > _NARROW_CELL:
        text = f"{Decimal(text):f}"
    return text[:_LONGEST_PARAM]


def _shareable_value(value: object) -> object:
    """Cut each absolute path in a setting down to its last part."""
    if isinstance(value, dict):
        return {key: _shareable_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_shareable_value(each) for each in value]
    if isinstance(value, str) and value.startswith(("/", "file:/", "hf//")):
        return value.rstrip("/").rpartition("/")[2] or value
    return value

"""What the runs of a study hold: names, descriptions, tags, params and metrics."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from pbtune.bundle.archive import ARCHIVE
from pbtune.bundle.wording import bound_paragraphs, clipping_text, headline_text
from pbtune.caveats import Caveat
from pbtune.data.spelling import counted
from pbtune.store.certificates import BaseCertificate, Certificate
from pbtune.store.records import Manifest, Params, TrialRecord, TrialState
from pbtune.store.study_store import StudyStore
from pbtune.tracking.descriptions import as_text, shortened
from pbtune.trial.claim_keys import claim_metrics

CERTIFICATE = "certificate"
TRIAL_TAG = "pbtune.trial"
KIND_TAG = "pbtune.kind"
NAME_TAG = "mlflow.runName"
COPIED_TAG = "pbtune.copied"  # set last, to the version of the record that the run holds whole

_LONGEST_PARAM = 6000
_LONGEST_NAME = 250
_NARROW_CELL = 9  # characters that MLflow's table shows of a value
_TRIAL_NOTE = "A trial. Its score and bounds were used to choose among trials: **they are not a certificate**."
_EXPERIMENT_NOTE = (
    "Each trial's `score` and `bound/*` were used to choose among trials. Only the certificate's run has a guarantee."
)
_FILES_NOTE = (
    f"To hand it on, download `{ARCHIVE}` under Artifacts. `pbtune verify` and `pbtune predict` take that file."
)


@dataclass(frozen=True)
class RunContent:
    name: str
    started: float
    description: list[str]  # paragraphs of Markdown
    tags: dict[str, str]
    params: dict[str, str]
    points: list[tuple[str, float, int, float]]  # key, value, step, time


def key_of(tags: Mapping[str, str]) -> str | None:
    """Which run of its study these tags mark: `certificate`, or a trial's number."""
    return CERTIFICATE if tags.get(KIND_TAG) == CERTIFICATE else tags.get(TRIAL_TAG)


def run_name(store: StudyStore, key: str) -> str:
    """What tells a study's runs apart comes first, since MLflow cuts a long name off."""
    return f"{key if key == CERTIFICATE else f'trial {key}'} of {store.folder_name}"[:_LONGEST_NAME]


def own_names(store: StudyStore, key: str, tags: Mapping[str, str]) -> tuple[str, str]:
    """Today's name of a run and the first release's. Any other is the user's."""
    trial = f"{store.manifest.name} trial {key}: {tags.get('pbtune.model')}, {tags.get('pbtune.objective')}"
    return run_name(store, key), key if key == CERTIFICATE else trial[:_LONGEST_NAME]


def trial_content(store: StudyStore, record: TrialRecord, state: TrialState, shared: Sequence[Caveat]) -> RunContent:
    """`shared` are the warnings that all trials have."""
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
    tags = _study_tags(manifest, warnings) | {
        KIND_TAG: "trial",
        TRIAL_TAG: str(record.number),
        "pbtune.model": model,
        "pbtune.objective": objective,
        "pbtune.state": state.value,
    }
    if record.reason:
        tags["pbtune.reason"] = record.reason[:2000]
    name, description = run_name(store, str(record.number)), _about_trials(_TRIAL_NOTE, manifest, warnings)
    return RunContent(name, started, description, tags, _as_params(params), points)


def certificate_content(store: StudyStore, certificate: Certificate, now: float) -> RunContent:
    """Its metric keys all start with `certificate/`, which no trial's do. The step is the round."""
    metrics = {"bound": certificate.bound, "unclipped_bound": certificate.unclipped_bound}
    for kind, network in certificate.networks.items():
        logged = ("bound", "empirical_risk", "test_risk", "divergence", "m", "threshold")
        metrics |= {f"{kind}/{key}": getattr(network, key) for key in logged}
        metrics |= {f"{kind}/{key}": value for key, value in claim_metrics(network.claims).items()}
    points = [
        (f"certificate/{key}", value, certificate.rounds, now) for key, value in metrics.items() if value is not None
    ]
    description = [*certificate_description(certificate), _FILES_NOTE]
    tags = _study_tags(store.manifest, certificate.caveats) | {
        KIND_TAG: CERTIFICATE,
        "pbtune.best": certificate.best.value,
    }
    if (met := certificate.networks[certificate.best].assessment.met) is not None:
        tags["pbtune.requirement"] = "met" if met else "not met"
    keys = ("delta", "extra_bits", "priors", "draws", "loss", "clip", "group", "positive")
    params = {f"certificate.{key}": getattr(certificate, key) for key in keys}
    return RunContent(run_name(store, CERTIFICATE), now, description, tags, _as_params(params), points)


def certificate_description(certificate: BaseCertificate) -> list[str]:
    assumed = "\n- ".join(["Assuming that:", *certificate.assumptions])
    return [*map(as_text, [*bound_paragraphs(headline_text(certificate), certificate.warnings), assumed])]


def experiment_description(manifest: Manifest, warnings: Sequence[Caveat], links: Sequence[str]) -> list[str]:
    """MLflow shows its first line alone until it is unfolded, so that line has what qualifies a score."""
    remarks = ["No score is a certificate", *(["the loss is clipped"] if manifest.settings["loss"] else [])]
    remarks += [f"**{counted(len(warnings), 'warning')}**"] if warnings else []
    return [" · ".join([*links, "; ".join(remarks)]), *_about_trials(_EXPERIMENT_NOTE, manifest, warnings)]


def param_key(setting: str) -> str:
    return re.sub(r"[^\w. -]", "_", setting)[:_LONGEST_NAME]


def _about_trials(opening: str, manifest: Manifest, warnings: Sequence[Caveat]) -> list[str]:
    opening = " ".join(filter(None, [opening, clipping_text(manifest.settings)]))
    return [*map(as_text, bound_paragraphs(opening, [each.text for each in warnings]))]


def _study_tags(manifest: Manifest, warnings: Sequence[Caveat]) -> dict[str, str]:
    tags = {
        "pbtune.clipped": clipping_text(manifest.settings),
        "pbtune.warning": shortened("\n\n".join(each.text for each in warnings)),
        "pbtune.study": manifest.name,
        "pbtune.data": manifest.data.sha256[:16],
        "pbtune.version": manifest.pbtune,
        "mlflow.source.name": "pbtune",
    }
    return {key: value for key, value in tags.items() if value}


def _as_params(settings: Params) -> dict[str, str]:
    return {param_key(key): _as_param(value) for key, value in settings.items() if value not in (None, [], {})}


def _as_param(value: object) -> str:
    """A small number that MLflow would cut off before its exponent is written without one, to the same digits."""
    text = value if isinstance(value, str) else json.dumps(value)
    is_cut = isinstance(value, float) and "e-" in text and len(text) > _NARROW_CELL
    return (f"{Decimal(text):f}" if is_cut else text)[:_LONGEST_PARAM]

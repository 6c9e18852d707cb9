"""What the runs of a study hold: names, tags, params and metrics."""

import json
import re
from dataclasses import dataclass

from pbtune.bundle.wording import headline_text
from pbtune.store.certificates import Certificate
from pbtune.store.records import Manifest, Params, TrialRecord, TrialState
from pbtune.trial.claim_keys import claim_metrics

TRIAL_TAG = "pbtune.trial"
KIND_TAG = "pbtune.kind"
COPIED_TAG = "pbtune.copied"  # set last, to the version of the record that the run holds whole

_LONGEST_PARAM = 6000
_TRIAL_NOTE = "A trial. Its score and bounds were used to choose among trials: **they are not a certificate**."


@dataclass(frozen=True)
class RunContent:
    name: str
    started: float
    tags: dict[str, str]
    params: dict[str, str]
    points: list[tuple[str, float, int, float]]  # key, value, step, time


def trial_content(manifest: Manifest, record: TrialRecord, state: TrialState) -> RunContent:
    params = record.settings(manifest.settings)
    model, objective = params["prior.model"], params["posterior.objective"]
    started = record.started or manifest.created
    points = [
        (f"{point.phase}/{key}", value, point.epoch, point.time or started)
        for point in record.curve
        for key, value in point.metrics.items()
    ]
    points += [(key, value, 0, record.ended or started) for key, value in record.metrics.items()]
    tags = _study_tags(manifest) | {
        KIND_TAG: "trial",
        TRIAL_TAG: str(record.number),
        "pbtune.model": model,
        "pbtune.objective": objective,
        "pbtune.state": state.value,
        "mlflow.note.content": _TRIAL_NOTE,
    }
    if record.reason:
        tags["pbtune.reason"] = record.reason[:2000]
    if record.warnings:
        tags["pbtune.warning"] = " ".join(each.text for each in record.warnings)
    name = f"{manifest.name} trial {record.number}: {model}, {objective}"
    return RunContent(name[:250], started, tags, _as_params(params), points)


def certificate_content(manifest: Manifest, certificate: Certificate, now: float) -> RunContent:
    """Its metric keys all start with `certificate/`, which no trial's do. The step is the round."""
    metrics = {"bound": certificate.bound, "unclipped_bound": certificate.unclipped_bound}
    for kind, network in certificate.networks.items():
        logged = ("bound", "empirical_risk", "test_risk", "divergence", "m", "threshold")
        metrics |= {f"{kind}/{key}": getattr(network, key) for key in logged}
        metrics |= {f"{kind}/{key}": value for key, value in claim_metrics(network.claims).items()}
    points = [
        (f"certificate/{key}", value, certificate.rounds, now) for key, value in metrics.items() if value is not None
    ]
    tags = _study_tags(manifest) | {
        KIND_TAG: "certificate",
        "pbtune.best": certificate.best.value,
        "mlflow.note.content": headline_text(certificate),
    }
    if (met := certificate.networks[certificate.best].assessment.met) is not None:
        tags["pbtune.requirement"] = "met" if met else "not met"
    keys = ("delta", "extra_bits", "priors", "draws", "loss", "clip", "group", "positive")
    params = {f"certificate.{key}": getattr(certificate, key) for key in keys}
    return RunContent("certificate", now, tags, _as_params(params), points)


def _study_tags(manifest: Manifest) -> dict[str, str]:
    return {
        "pbtune.study": manifest.name,
        "pbtune.data": manifest.data.sha256[:16],
        "pbtune.version": manifest.pbtune,
        "mlflow.source.name": "pbtune",
    }


def _as_params(settings: Params) -> dict[str, str]:
    return {
        re.sub(r"[^\w. -]", "_", key)[:250]: (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAM]
        for key, value in settings.items()
        if value not in (None, [], {})
    }

"""What the runs of a study hold: names, tags, params and metrics."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pbtune.store.records import TrialRecord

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


def trial_content(manifest: dict[str, Any], record: TrialRecord) -> RunContent:
    params = record.settings(manifest["settings"])
    model, objective = params["prior.model"], params["posterior.objective"]
    started = record.started or manifest["created"]
    points = [
        (f"{point['phase']}/{key}", value, point["epoch"], point["time"])
        for point in record.curve
        for key, value in point["metrics"].items()
    ]
    points += [(key, value, 0, record.ended or started) for key, value in record.metrics.items()]
    tags = _study_tags(manifest) | {
        KIND_TAG: "trial",
        TRIAL_TAG: str(record.number),
        "pbtune.model": model,
        "pbtune.objective": objective,
        "pbtune.state": record.state,
        "mlflow.note.content": _TRIAL_NOTE,
    }
    if record.reason:
        tags["pbtune.reason"] = record.reason[:2000]
    if record.warnings:
        tags["pbtune.warning"] = " ".join(record.warnings)
    name = f"{manifest['settings']['name']} trial {record.number}: {model}, {objective}"
    return RunContent(name[:250], started, tags, _as_params(params), points)


def certificate_content(manifest: dict[str, Any], certificate: dict[str, Any], claim: str, now: float) -> RunContent:
    """Its metric keys all start with `certificate/`, which no trial's do. The step is the round."""
    metrics = {"bound": certificate["bound"], "unclipped_bound": certificate["unclipped_bound"]}
    for name in ("drawn", "holdout"):
        keys = ("bound", "empirical_risk", "test_risk", "divergence", "m")
        metrics |= {f"{name}/{key}": certificate[name].get(key) for key in keys}
    points = [
        (f"certificate/{key}", value, certificate["rounds"], now) for key, value in metrics.items() if value is not None
    ]
    tags = _study_tags(manifest) | {
        KIND_TAG: "certificate",
        "pbtune.best": certificate["best"],
        "mlflow.note.content": claim,
    }
    params = {
        f"certificate.{key}": certificate[key] for key in ("delta", "extra_bits", "priors", "draws", "loss", "clip")
    }
    return RunContent("certificate", now, tags, _as_params(params), points)


def _study_tags(manifest: dict[str, Any]) -> dict[str, str]:
    return {
        "pbtune.study": manifest["settings"]["name"],
        "pbtune.data": manifest["data"]["sha256"][:16],
        "pbtune.version": manifest["pbtune"],
        "mlflow.source.name": "pbtune",
    }


def _as_params(settings: dict[str, Any]) -> dict[str, str]:
    return {
        re.sub(r"[^\w. -]", "_", key)[:250]: (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAM]
        for key, value in settings.items()
        if value not in (None, [], {})
    }

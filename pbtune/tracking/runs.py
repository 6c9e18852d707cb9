"""What the runs of a study hold: names, tags, params and metrics."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pbtune.bundle.wording import bound_paragraphs, clipping_text, headline_text
from pbtune.caveats import Caveat
from pbtune.store.certificates import Certificate
from pbtune.store.records import Manifest, Params, TrialRecord, TrialState
from pbtune.trial.claim_keys import claim_metrics

TRIAL_TAG = "pbtune.trial"
KIND_TAG = "pbtune.kind"
NOTE_TAG = "mlflow.note.content"
COPIED_TAG = "pbtune.copied"  # set last, to the version of the record that the run holds whole

_LONGEST_PARAM = 6000
_LONGEST_TAG = 5000
_TRIAL_NOTE = "A trial. Its score and bounds were used to choose among trials: **they are not a certificate**."


@dataclass(frozen=True)
class RunContent:
    name: str
    started: float
    tags: dict[str, str]
    params: dict[str, str]
    points: list[tuple[str, float, int, float]]  # key, value, step, time


def trial_content(manifest: Manifest, record: TrialRecord, state: TrialState, shared: Sequence[Caveat]) -> RunContent:
    """`shared` are the warnings that all trials have."""
    warnings = [*shared, *record.warnings]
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
        NOTE_TAG: description(_TRIAL_NOTE, manifest, warnings),
    }
    if record.reason:
        tags["pbtune.reason"] = record.reason[:2000]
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
    assumed = "\n- ".join(["Assuming that:", *certificate.assumptions])
    tags = _study_tags(manifest, certificate.caveats) | {
        KIND_TAG: "certificate",
        "pbtune.best": certificate.best.value,
        NOTE_TAG: _as_tag([*bound_paragraphs(headline_text(certificate), certificate.warnings), assumed]),
    }
    if (met := certificate.networks[certificate.best].assessment.met) is not None:
        tags["pbtune.requirement"] = "met" if met else "not met"
    keys = ("delta", "extra_bits", "priors", "draws", "loss", "clip", "group", "positive")
    params = {f"certificate.{key}": getattr(certificate, key) for key in keys}
    return RunContent("certificate", now, tags, _as_params(params), points)


def description(opening: str, manifest: Manifest, warnings: Sequence[Caveat]) -> str:
    """Of a run or an experiment that shows trials' bounds."""
    opening = " ".join(filter(None, [opening, clipping_text(manifest.settings)]))
    return _as_tag(bound_paragraphs(opening, [each.text for each in warnings]))


def _as_tag(paragraphs: Sequence[str]) -> str:
    text = "\n\n".join(paragraphs).encode(errors="backslashreplace").decode()
    ending = " .. `pbtune status` has the rest."
    return text if len(text) <= _LONGEST_TAG else text[: _LONGEST_TAG - len(ending)] + ending


def _study_tags(manifest: Manifest, warnings: Sequence[Caveat]) -> dict[str, str]:
    tags = {
        "pbtune.clipped": clipping_text(manifest.settings),
        "pbtune.warning": _as_tag([each.text for each in warnings]),
        "pbtune.study": manifest.name,
        "pbtune.data": manifest.data.sha256[:16],
        "pbtune.version": manifest.pbtune,
        "mlflow.source.name": "pbtune",
    }
    return {key: value for key, value in tags.items() if value}


def _as_params(settings: Params) -> dict[str, str]:
    return {
        re.sub(r"[^\w. -]", "_", key)[:250]: (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAM]
        for key, value in settings.items()
        if value not in (None, [], {})
    }

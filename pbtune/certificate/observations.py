"""What the report shows of a certified network beside its bounds. It is measured, and certifies nothing.

It is stored in the network's round, so the certificate folder does not change, and studies of format 1 have none.
"""

import math
from contextlib import suppress
from statistics import fmean

import numpy as np

from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import Answers, Predictions, answer, decide
from pbtune.certification.metrics import Measurement, Metric, Sample
from pbtune.certification.statements import Assessment, NetworkKind
from pbtune.errors import DamagedFileError
from pbtune.store import layout
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.certificates import Certificate
from pbtune.store.records import Record
from pbtune.store.study_store import StudyStore

_MOST_CURVES = 5
_MOST_THRESHOLDS = 60


class ThresholdCurve(Record):
    """One statement's metric at each threshold; None where no row meets its condition."""

    statement: int  # its position among the network's claims
    values: list[float | None]


class Observations(Record):
    """The measurements of one network. All but `test` are taken on the bound rows."""

    confusion: list[tuple[int, int, int]]  # a true class, a decision (negative for no answer), and their rows
    thresholds: list[float]
    curves: list[ThresholdCurve]
    test: Measurement | None  # of the error


def observe(
    predictions: Predictions, sample: Sample, claims: ClaimSet, assessment: Assessment, test: Measurement | None
) -> Observations:
    confusion = claims.task.confusion(decide(predictions, claims.rule, assessment.threshold), sample.targets)
    thresholds = _thresholds(predictions, claims, assessment.threshold)
    metrics = [metric for claim in claims.claims for metric in claim.metrics]
    curves = [
        ThresholdCurve(
            statement=position,
            values=[_value(metrics[position], answer(predictions, claims.rule, each), sample) for each in thresholds],
        )
        for position in (_leading(assessment) if thresholds else [])
    ]
    return Observations(confusion=confusion, thresholds=thresholds, curves=curves, test=test)


def save_observations(round_folder: ArtifactStore, kind: NetworkKind, observations: Observations) -> None:
    round_folder.write(_file(kind), observations)


def stored_observations(store: StudyStore, certificate: Certificate) -> dict[NetworkKind, Observations]:
    """Read the observations of each certified network that has intact ones. A certificate can be shown without them."""
    found = {}
    for kind, network in certificate.networks.items():
        certified = network.model_copy(update={"weights": None, "sha256": None})  # as its round has it
        with suppress(DamagedFileError):
            for record in store.rounds():
                name = f"{layout.round_folder(record.round)}/{_file(kind)}"
                is_its_round = record.results and record.results.networks[kind] == certified
                if is_its_round and (stored := store.read(Observations, name)):
                    found[kind] = stored
    return found


def _file(kind: NetworkKind) -> str:
    return f"observed-{kind}.json"


def _thresholds(predictions: Predictions, claims: ClaimSet, chosen: float | None) -> list[float]:
    """Return points of the grid that span the scores, together with the chosen threshold."""
    if chosen is None or predictions.scores is None:
        return []
    scores, grid = np.append(predictions.scores[np.isfinite(predictions.scores)], chosen), claims.thresholds
    first, last = grid.searchsorted([scores.min(), scores.max()])
    spanning = grid[max(first - 1, 0) : last + 1]
    return sorted({*spanning[:: math.ceil(len(spanning) / _MOST_THRESHOLDS)].tolist(), float(spanning[-1]), chosen})


def _leading(assessment: Assessment) -> list[int]:
    """Return the positions of the statements that get a curve, among those that fit one axis.

    The requirement comes first, then the goal, and then the claims about all rows.
    """
    ranks = {
        position: (each.required is None, not each.goal, position == 0)
        for position, each in enumerate(assessment.statements)
        if each.range == (0, 1) and (each.required is not None or each.goal or not each.where)
    }
    return sorted(ranks, key=ranks.__getitem__)[:_MOST_CURVES]


def _value(metric: Metric, answers: Answers, sample: Sample) -> float | None:
    parts = metric.parts or [metric]
    measured = [part.measure(answers, sample) for part in parts]
    if not all(each.rows for each in measured):
        return None
    return fmean(part.value_of(each.risk) for part, each in zip(parts, measured, strict=True))

"""Warnings about what a certificate's own figures say, or fail to say."""

import numpy as np

from pbtune.certificate.wording import bound_text, covers, subject
from pbtune.certification.metric_table import entry_of
from pbtune.certification.metrics import BY_CLASS
from pbtune.certification.tasks import rarest_class
from pbtune.common.caveats import AssumptionId, Caveat, WarningId
from pbtune.common.spelling import listed, quoted
from pbtune.store.certificates import BaseCertificate, Certificate, NetworkResult
from pbtune.theory.losses import SECOND_MOMENTS


def result_warnings(certificate: BaseCertificate, baseline: float) -> list[Caveat]:
    """Return the warnings about the best network's figures. `baseline` is the risk of the best constant guess."""
    best = certificate.networks[certificate.best]
    found = (
        _unmet_requirement(certificate, best),
        _without_rows(certificate, best),
        _no_better_than_guessing(certificate, best, baseline),
        _rare_class(best),
    )
    return [each for each in found if each]


def without_refuted_bound(certificate: Certificate) -> Certificate:
    """Replace the asserted second moment and the unclipped bound with a warning, if the bound rows refute it."""
    best, asserted = certificate.networks[certificate.best], certificate.second_moment
    measured = best.measured_second_moment
    least = best.empirical_risk**2 if measured is None else measured  # by Jensen's inequality
    if certificate.unclipped_bound is None or asserted is None or least <= asserted:
        return certificate
    text = (
        f"There is no unclipped bound, because the bound rows refute loss.second_moment = {asserted:g}. It asserts a "
        f"limit on E[loss^2], {SECOND_MOMENTS[certificate.loss]}, which on those rows is "
        f"{'at least ' * (measured is None)}{least:.4g}. The bound on the clipped loss does not rest on it."
    )
    assumed = dict(zip(certificate.assumption_ids, certificate.assumptions, strict=True))
    assumed.pop(AssumptionId.SECOND_MOMENT, None)
    changes = {"unclipped_bound": None, "assumptions": [*assumed.values()], "assumption_ids": [*assumed]}
    return certificate.model_copy(update=changes).also_warning([Caveat(WarningId.SECOND_MOMENT_REFUTED, text)])


def _unmet_requirement(certificate: BaseCertificate, best: NetworkResult) -> Caveat | None:
    if not (unmet := best.assessment.unmet):
        return None
    worst = max(unmet, key=lambda each: each.cost_of(each.bound))
    unit, side = f"{worst.unit}s", "at least" if worst.side == "lower" else "at most"
    text = (
        f"The requirement is not met: the {subject(certificate, worst)} was to be {side} {worst.required:g}, and what "
        f"can be promised is {bound_text(worst)}. "
    )
    if not worst.rows:
        text += f"None of the {best.m:,} bound {unit} is one that it is measured on."
    elif (needed := worst.rows_needed()) is None:
        text += f"It is measured as {worst.estimate:.4g}, so more {unit} alone would not do: it takes a better model."
    else:
        whole = max(best.m + 1, round(needed * best.m / worst.rows))
        text += (
            f"It was measured on {worst.rows:,} of {best.m:,} bound {unit}. At the same rate it would take about "
            f"{needed:,} of {whole:,}; that figure is advice, and is not certified."
        )
    if covers(best):
        text += " Its sets hold every class, or its intervals every number, so they are of no use."
    elif best.threshold is not None and entry_of(worst.metric).safe_end and BY_CLASS not in (worst.where or {}):
        text += (
            " The threshold stays at its safe end, where nearly every row gets one class, so this network is of little "
            f"use; one that is would take more {unit} still."
        )
    return Caveat(WarningId.REQUIREMENT_NOT_MET, text)


def _without_rows(certificate: BaseCertificate, best: NetworkResult) -> Caveat | None:
    if not (empty := [part for each in best.claims for part in each.parts or [each] if part.lacks_rows]):
        return None
    others = f", nor about {len(empty) - 1:,} more of the statements" if len(empty) > 1 else ""
    text = f"No bound row says anything about the {subject(certificate, empty[0])}{others}; such a bound is vacuous."
    if absent := [name for name, rows in (empty[0].class_rows or {}).items() if not rows]:
        text = (
            f"No bound row has the class {listed(absent)}, so the {subject(certificate, empty[0])} counts it as all "
            "wrong."
        )
    return Caveat(WarningId.NO_ROWS, text)


def _no_better_than_guessing(certificate: BaseCertificate, best: NetworkResult, baseline: float) -> Caveat | None:
    # For a goal of another kind, a larger error than a constant guess has can be the right price.
    if not best.assessment.error.goal or (best.threshold is not None and not covers(best)) or best.bound < baseline:
        return None
    guess = certificate.certified_task.constant_guess
    text = f"This certificate is no better than always {guess}, whose risk is {baseline:.4g}."
    return Caveat(WarningId.NO_BETTER_THAN_BASELINE, text)


def _rare_class(best: NetworkResult) -> Caveat | None:
    counts = np.array([each.rows for each in best.measured_recall or ()])
    if len(best.claims) > 1 or not best.measured_recall or (rarest := rarest_class(counts)) is None:
        return None
    rare = best.measured_recall[rarest]
    measured = "could not be measured" if rare.recall is None else f"was measured as {rare.recall:.3g}"
    text = (
        f"The class {quoted(rare.label)} is only {rare.rows / counts.sum():.1%} of the bound rows, so a low error says "
        f"little about it. Its recall {measured}, and is not certified. To certify it, declare it "
        "under `claims` in a study that you then unseal, or give --claims to `pbtune certify` on fresh rows."
    )
    return Caveat(WarningId.RARE_CLASS, text)

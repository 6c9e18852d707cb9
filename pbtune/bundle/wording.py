"""A certificate in words, and its bound in parts. Both need certificate.json alone."""

import math
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from pbtune.certification.statements import NetworkKind
from pbtune.store.certificates import Certificate

_NETWORK_WORDS = {
    NetworkKind.DRAWN: "the network drawn from the best trial's posterior",
    NetworkKind.HOLDOUT: "the hold-out network (a prior's mean, which never saw the bound rows)",
}


def rounded_up(value: float, digits: int = 4) -> str:
    """To `digits` significant digits, and never downwards."""
    exact = Decimal(repr(value))
    return f"{exact.quantize(Decimal(1).scaleb(exact.adjusted() - digits + 1), ROUND_CEILING):f}"


def breakdown(certificate: Certificate, kind: NetworkKind) -> dict[str, float]:
    """Parts that sum to a network's bound: each is what the bound grows by when that cost is added."""
    error = certificate.networks[kind].assessment.error
    unsearched = replace(error, candidates=1, delta=certificate.delta)
    still, moved = replace(unsearched, divergence=0.0).recomputed(), unsearched.recomputed()
    return {
        "measured risk": error.estimate,
        "sample size": still - error.estimate,
        "divergence": moved - still,
        "search": error.bound - moved,
    }


def quantity(certificate: Certificate) -> str:
    if certificate.clip is None:
        return "error"
    return f"mean {certificate.loss} loss, clipped at {certificate.clip:.6g},"


def claim(certificate: Certificate) -> str:
    level = (100 - Decimal(repr(certificate.delta)) * 100).quantize(Decimal("1e-8"), ROUND_FLOOR).normalize()
    text = (
        f"With at least {level:f}% confidence, the true {quantity(certificate)} of "
        f"{_NETWORK_WORDS[certificate.best]} is at most {rounded_up(certificate.bound)}."
    )
    if certificate.unclipped_bound is not None and math.isfinite(certificate.unclipped_bound):
        unclipped = rounded_up(certificate.unclipped_bound)
        text += f" Given the asserted second moment, its unclipped risk is at most {unclipped}."
    elif certificate.clip is not None:
        text += " The unclipped risk is not bounded, and may be larger."
    return text


def search_cost(certificate: Certificate) -> str:
    cost = breakdown(certificate, certificate.best)["search"]
    paid = [_counted(certificate.priors, "prior") + " that the study file allows", "both networks"]
    if certificate.best is NetworkKind.DRAWN:
        paid.append(f"{_counted(certificate.draws, 'draw')} in round {certificate.drawn.round}")
    if certificate.extra_bits:
        paid.append(f"{certificate.extra_bits:g} extra bits")
    return (
        f"The search ({_counted(certificate.trials, 'trial')}) cost {cost:.3g} of that. "
        f"It pays for {', '.join(paid[:-1])} and {paid[-1]}."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

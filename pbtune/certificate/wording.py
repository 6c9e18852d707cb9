"""A certificate in words, and its bound in parts. Both need certificate.json alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from scipy.special import expit

from pbtune.certification.decisions import THRESHOLDS, WIDEST
from pbtune.certification.metric_table import entry_of, subject_of
from pbtune.certification.metrics import DIFFERENCE
from pbtune.certification.statements import NetworkKind, Statement
from pbtune.common.spelling import counted, one_line, quoted
from pbtune.store.certificates import BaseCertificate, Certificate, NetworkResult
from pbtune.store.estimates import Estimate
from pbtune.store.given_certificate import GivenCertificate, ModelOrigin
from pbtune.store.records import Document
from pbtune.theory.losses import SECOND_MOMENTS

UNMET = "The requirement is NOT met."

_MODEL_WORDS = {
    "predictions": "the model whose predictions are in the column {name}",
    "scores": "the model whose scores are in the column {name}",
    "study": "the {network} network of the study {name}",
    "onnx": "the ONNX model {name}",
    "torch": "the torch module {name}, in evaluation mode",
    "mlflow": "the MLflow model {name}",
}
_MOST_IN_A_SENTENCE = 4
_MOST_ROUNDING = Decimal("1.1")  # how far "N in 100" may overstate a rate before it is given in 1,000


def rounded_up(value: float, digits: int = 4, rounding: str = ROUND_CEILING) -> str:
    """Write a value to `digits` significant digits. It is never rounded downwards, unless `rounding` asks for it."""
    exact = Decimal(repr(value))
    return f"{exact.quantize(Decimal(1).scaleb(exact.adjusted() - digits + 1), rounding):f}"


def rate_text(rate: float) -> str:
    """Write a rate as `2 in 100` or `7 in 1,000`, and never below it."""
    exact, whole = Decimal(repr(rate)), 100
    while math.ceil(exact * whole) > _MOST_ROUNDING * exact * whole:
        whole *= 10
    return f"{math.ceil(exact * whole):,} in {whole:,}"


def confidence_text(delta: float) -> str:
    level = (100 - Decimal(repr(delta)) * 100).quantize(Decimal("1e-8"), ROUND_FLOOR).normalize()
    return f"{level:f}% confidence"


def bound_text(statement: Statement) -> str:
    """Write a statement's bound, rounded to its safe side."""
    if statement.side == "upper":
        return f"at most {rounded_up(statement.bound)}"
    return f"at least {rounded_up(statement.bound, rounding=ROUND_FLOOR)}"


def subject(certificate: BaseCertificate, statement: Statement) -> str:
    """Say what a statement is about, such as `recall of 'relapse' where sex is 'F'`."""
    return subject_of(statement, certificate.certified_task, certificate.positive)


def remark(statement: Statement) -> str:
    """Say what part a statement has in the study, and whether it is vacuous for lack of rows."""
    empty = ["vacuous for lack of rows"] if statement.lacks_rows else []
    if statement.required is None:
        return "; ".join((["the goal"] if statement.goal else []) + empty)
    return "; ".join([f"required: {statement.required:.15g}, {'met' if statement.met else 'NOT MET'}", *empty])


def headline_text(certificate: BaseCertificate, kind: NetworkKind | None = None, *, cases: str = "examples") -> str:
    """Say what is guaranteed of one network, by default the best: its error, the requirement and the goal."""
    kind = kind or certificate.best
    unmet = [UNMET] if certificate.networks[kind].assessment.unmet else []
    return " ".join([*unmet, *headline_sentences(certificate, kind, cases)])


def headline_sentences(certificate: BaseCertificate, kind: NetworkKind, cases: str) -> list[str]:
    """Return the sentences that state what is guaranteed of one network.

    They use no term of ours, since they are shown alone. `cases` is what the rows are called, such as `images`.
    """
    network = certificate.networks[kind]
    error, others = network.claims[0], network.claims[1:]
    cases = f"of the group's {cases}" if certificate.group else f"new {cases}{_population_text(certificate)}"
    if certificate.clip is None:
        errs = "misclassifies or leaves unanswered" if abstains(network) else "misclassifies"
        claim = (
            f"{network_name(certificate, kind)} {errs} on average at most {rate_text(error.bound)} {cases}: its "
            f"true error is {bound_text(error)}"
        )
    else:
        claim = f"the true {subject(certificate, error)} of {network_name(certificate, kind)} is {bound_text(error)}"
        claim += "" if certificate.group else f" on {cases}"
    sentences = [f"With at least {confidence_text(certificate.delta)}{unit_text(certificate)}, {claim}."]
    if error.bound >= error.range[1]:
        sentences.append("No network can do worse, so that bound says nothing.")
    elif certificate.group:
        sentences.append("That is an average over groups: a single group may fare much worse.")
    compared = [each for each in others if each.metric == DIFFERENCE and not each.where]
    sentences += [_comparison_text(certificate, each) for each in compared]
    leading = [each for each in others if (each.required is not None or each.goal) and each not in compared]
    if 0 < len(leading) <= _MOST_IN_A_SENTENCE:
        claimed = (f"its {subject(certificate, each)} is {bound_text(each)}" for each in leading)
        sentences.append(f"At the same time{unit_text(certificate, conditional=True)}, {' and '.join(claimed)}.")
    if _ranks_by_log_odds(certificate, others):
        sentences.append("The AUROC is that of the softmax of its outputs, and not of one output alone.")
    if certificate.clip is not None:
        sentences += ["Clipped means that a larger loss counts as only that much.", _unclipped_text(certificate, kind)]
    return [*sentences, *filter(None, [threshold_text(certificate, network)])]


def _ranks_by_log_odds(certificate: BaseCertificate, statements: Sequence[Statement]) -> bool:
    """Tell whether an AUROC is of a score that the given model does not itself put out."""
    if not isinstance(certificate, GivenCertificate) or certificate.has_probabilities:
        return False
    return certificate.outputs.scored_class is None and any(each.metric == "auroc" for each in statements)


def estimate_text(estimate: Estimate, kind: NetworkKind | None = None) -> str:
    """Say what was measured of a network that has no certificate, by default the best."""
    kind = kind or estimate.best
    network = estimate.networks[kind]
    what = "error" if estimate.clip is None else f"{estimate.loss} loss, clipped at {estimate.clip:.15g},"
    return (
        f"The estimated {what} of the network '{kind}' of trial {network.trial} is {network.empirical_risk:.4g}. That "
        f"is no certificate: it was measured on {counted(network.m, 'group' if estimate.group else 'row')} that also "
        "chose the network, so the true value may well be higher."
    )


def network_name(certificate: BaseCertificate, kind: NetworkKind) -> str:
    """Refer to a network in a sentence, by the name that `--network` and its files have."""
    if not isinstance(certificate, Certificate):
        return "the given model"
    return f"the network '{kind}' of trial {certificate.networks[kind].trial}"


def model_text(certificate: GivenCertificate) -> str:
    """Name the model that `certify` was given."""
    return origin_text(certificate.model)


def origin_text(model: ModelOrigin) -> str:
    return _MODEL_WORDS.get(model.kind, "the model {name}").format(name=quoted(model.name), network=model.network)


def best_first(certificate: BaseCertificate) -> list[NetworkKind]:
    return sorted(certificate.networks, key=lambda kind: kind != certificate.best)


def abstains(network: NetworkResult) -> bool:
    return any(each.required is not None and entry_of(each.metric).abstains for each in network.claims)


def covers(network: NetworkResult) -> bool:
    """Tell whether the network's threshold is that of prediction sets or intervals."""
    return any(each.required is not None and entry_of(each.metric).threshold_on == "sets" for each in network.claims)


def _comparison_text(certificate: BaseCertificate, difference: Statement) -> str:
    """Say how the model compares with the baseline, with its advantage rounded down and its disadvantage up."""
    lead, bound = f"At the same time{unit_text(certificate)}, it", difference.bound
    if certificate.clip is not None:
        if bound < 0:
            return (
                f"{lead} has a clipped loss at least {rounded_up(-bound, rounding=ROUND_FLOOR)} below the baseline's."
            )
        return (
            f"{lead} has a clipped loss at most {rounded_up(bound)} above the baseline's, so it is not shown to be "
            "better."
        )
    whole = 1000
    while 0 < abs(bound) * whole < 1:
        whole *= 10
    rows = math.ceil(Decimal(repr(bound)) * whole)
    if rows < 0:
        return f"{lead} errs on at least {-rows:,} in {whole:,} fewer rows than the baseline."
    return f"{lead} errs on at most {rows:,} in {whole:,} more rows than the baseline, so it is not shown to be better."


def bound_paragraphs(statement: str, warnings: Sequence[str]) -> list[str]:
    """Return the least that is shown with a bound: what it is a bound on, and each warning."""
    return [one_line(statement), *(f"Warning: {one_line(text)}" for text in warnings)]


def risk_name(certificate: BaseCertificate) -> str:
    return certificate.certified_task.risk_name


def clipping_text(settings: Document) -> str | None:
    """Name a regression's loss and clip, for wherever its risks, bounds or scores stand without a sentence."""
    loss = settings["loss"]
    return f"Risks and bounds are of the {loss['name']} loss, clipped at {loss['clip']:.15g}." if loss else None


def _unclipped_text(certificate: BaseCertificate, kind: NetworkKind) -> str:
    bound = certificate.unclipped_bound
    if not (isinstance(certificate, Certificate) and kind is certificate.best and bound and math.isfinite(bound)):
        return "The unclipped risk (the plain mean loss) is not bounded, and may be larger."
    text = (
        f"If, as the study file asserts, {SECOND_MOMENTS[certificate.loss]} is at most "
        f"{certificate.second_moment:g}, its unclipped risk is at most {rounded_up(bound)}."
    )
    if certificate.networks[kind].measured_second_moment is None:
        text += " That assertion was not compared with the bound rows; `pbtune verify` does so, given the data."
    return text


def unit_text(certificate: BaseCertificate, *, conditional: bool = False) -> str:
    """Say what grouped statements are about. A `conditional` one leaves out the groups that have no row for it."""
    which = " that has the rows in question" if conditional else ""
    if not certificate.group:
        return ""
    rows = f" of rows{_population_text(certificate)}" if certificate.population and not conditional else ""
    return f", for a new group ({certificate.group}){rows}{which}, each group counting once"


def _population_text(certificate: BaseCertificate) -> str:
    return f" {certificate.population}" if certificate.population else ""


def threshold_text(certificate: BaseCertificate, network: NetworkResult) -> str | None:
    if network.threshold is None:
        return None
    if covers(network):
        return _coverage_text(certificate, network.threshold)
    if abstains(network):
        return (
            "It answers with its likeliest class, and only where that has "
            f"{certificate.describe_score(network.threshold)}. Its error counts an abstention as wrong."
        )
    label = quoted(certificate.positive or "")
    return f"It predicts {label} where that class has {certificate.describe_score(network.threshold)}."


def _coverage_text(certificate: BaseCertificate, threshold: float) -> str:
    if certificate.clip is not None:
        margin = "infinity" if threshold == WIDEST else rounded_up(threshold, 6)
        return f"Coverage is how often the target lies within the prediction plus or minus {margin}; it needs no clip."
    is_lowest = threshold <= THRESHOLDS[0] or (certificate.has_probabilities and threshold <= expit(THRESHOLDS[0]))
    members = "every class" if is_lowest else f"each class with {certificate.describe_score(threshold)}"
    return f"Coverage is how often the true class is in the prediction set, which holds {members}."


def breakdown(certificate: BaseCertificate, kind: NetworkKind) -> dict[str, float]:
    """Split the bound on a network's error into parts that sum to it.

    Each part is what the bound grows by when that cost is added.
    """
    error = certificate.networks[kind].assessment.error
    unsearched, measured = replace(error, candidates=1, delta=certificate.delta), error.value_of(error.risk)
    still, moved = replace(unsearched, divergence=0.0).recomputed(), unsearched.recomputed()
    return {
        "measured risk": measured,
        "sample size": still - measured,
        "divergence": moved - still,
        "search": error.bound - moved,
    }


def search_cost(certificate: Certificate) -> str:
    best = certificate.networks[certificate.best]
    cost = breakdown(certificate, certificate.best)["search"]
    if certificate.seal and certificate.seal.opening:
        return (
            "The settings were fixed before the sealed rows were read, so no search is paid for, however many studies "
            f"ran. Sharing delta with the data's other certificates, networks and claims raised the bound from "
            f"{rounded_up(best.bound - cost)} to {rounded_up(best.bound)}."
        )
    priors = counted(certificate.priors, "prior")
    paid = [f"the {priors} that the study file allows (one for each epoch of each setting)", "both networks"]
    if certificate.best is NetworkKind.DRAWN:
        paid.append(f"{counted(certificate.draws, 'draw')} of the noise in round {certificate.drawn.round}")
    paid += ["the other claims"] if len(best.claims) > 1 else []
    paid += ["the choice of the threshold"] if best.threshold is not None else []
    paid += [f"a choice among 2^{certificate.extra_bits:g} studies (extra_bits)"] if certificate.extra_bits else []
    paid += [f"a choice among {certificate.seeds} seeds"] if certificate.seeds > 1 else []
    paid += ["the later opening of the seal"] if certificate.seal else []
    return (
        f"The bound rows also chose the winner, which flatters its measured {risk_name(certificate)}. Allowing for "
        f"that raised the bound from {rounded_up(best.bound - cost)} to {rounded_up(best.bound)}. It covers "
        f"{', '.join(paid[:-1])} and {paid[-1]}, however many trials ran."
    )

"""A given model's certificate as plain text."""

from pathlib import Path

from pbtune.certificate.wording import covers, headline_text, model_text, origin_text, risk_name
from pbtune.common.spelling import counted, listed, one_line, printable, quoted
from pbtune.report.terminal import caveats_text, claims_text, short, wrapped
from pbtune.store.given_certificate import GivenCertificate


def given_text(certificate: GivenCertificate, path: Path) -> str:
    holds = "" if certificate.given.weights else " (it holds no model)"
    paragraphs = ([headline_text(certificate), *decision_text(certificate)], _about_the_rows(certificate))
    parts = [
        f"Certificate for {model_text(certificate)}",
        *(wrapped(" ".join(each)) for each in paragraphs),
        *claims_text(certificate),
        *caveats_text(certificate),
        f"Files: {one_line(str(path))}{holds}",
    ]
    return printable("\n\n".join(parts))


def decision_text(certificate: GivenCertificate) -> list[str]:
    """Say how the certified model decides, as far as the headline leaves that out."""
    reading, fixed = certificate.outputs, certificate.outputs.fixed_threshold
    if certificate.given.threshold is not None and not covers(certificate.given):
        if certificate.given.weights:
            return ["The bounds hold at that threshold only, so predict with this folder: the original is unchanged."]
        return ["The bounds hold at that threshold only, which is yours to apply: the model itself is unchanged."]
    if reading.own_labels:
        return ["Its own labels are its predictions. Its scores serve the claims that need them."]
    if fixed is None:
        ordered = f"It predicts the class with the largest output, in the order {listed(certificate.classes or ())}."
        return [ordered] if reading.kind in ("probability", "logit") and certificate.model.kind != "study" else []
    if reading.scored_class is not None:
        return [f"It predicts {quoted(reading.scored_class)} where the score is above {fixed.value:g}."]
    score = certificate.describe_score(fixed.value)
    if fixed.positive is None:
        return [f"As in its study, it answers only where its likeliest class has {score}; an abstention is wrong."]
    return [f"As in its study, it predicts {quoted(fixed.positive)} where that class has {score}."]


def _about_the_rows(certificate: GivenCertificate) -> list[str]:
    data, network, reading = certificate.data, certificate.given, certificate.outputs
    size = counted(data.rows, "row") + (f" in {counted(data.groups, 'group')}" if data.groups else "")
    what = risk_name(certificate)
    measured = short(network.empirical_risk)
    sentences = [f"The {what} was measured as {measured} on {size}, and bounded by the formula {network.method}."]
    if reading.kind in ("probability", "logit") and certificate.model.kind != "study":
        scale = "probabilities" if reading.kind == "probability" else "logits"
        whose = f" of {quoted(reading.scored_class)}" if reading.scored_class else ""
        sentences.append(
            f"The scores were read as {scale}{whose}{' (detected; --scale declares it)' * reading.detected}."
        )
    if baseline := certificate.baseline:
        whose = f", read as scores of {quoted(baseline.scored_class)}" if baseline.scored_class else ""
        sentences.append(f"The baseline is {origin_text(baseline.model)}{whose}.")
    if overlap := certificate.overlap:
        sentences.append(f"None of the study's {overlap.study_rows:,} rows was found among them, chance aside.")
    if certificate.attempt == 1:
        sentences.append("This is the first try on these rows. It has 90% of delta, and leaves the rest to later ones.")
    elif certificate.attempt:
        sentences.append(
            f"This is try {certificate.attempt} on these rows, so it has only {short(certificate.share)} of delta "
            f"{certificate.delta:g}. All tries hold together, and you may pick any."
        )
    return sentences

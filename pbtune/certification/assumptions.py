"""These are the assumptions that a certificate rests on."""

from dataclasses import dataclass

from pbtune.common.caveats import Assumption, AssumptionId
from pbtune.theory.losses import SECOND_MOMENTS, ZERO_ONE


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """These facts decide which assumptions apply."""

    extra_bits: float = 0.0
    is_opening: bool = False
    own_model: bool = False
    own_data: bool = False
    pretrained: bool = False
    loss: str = ZERO_ONE
    second_moment: float | None = None
    group: str | None = None
    subgroups: bool = False
    own_metric: bool = False
    baseline: bool = False
    detected_scale: bool = False
    pixel_range: bool = False  # a refusal suggests one, from all the images


def assumptions_of(facts: Circumstances) -> list[Assumption]:
    among = f", or are one of 2^{facts.extra_bits:g} fixed in advance" if facts.extra_bits else ""
    texts = _about_the_rows(facts)
    if facts.is_opening:
        texts[AssumptionId.SEAL_KEPT] = (
            "Until the seal was opened, nothing about the sealed rows but their schema reached whoever chose the "
            "settings: not by looking at them, by predicting them, or through another workspace."
        )
    else:
        texts[AssumptionId.CHOSEN_IN_ADVANCE] = (
            f"The study file, its seed and the model's code were chosen without regard to the bound rows{among}."
        )
    texts |= {
        AssumptionId.SEEDED_RANDOMNESS: (
            "Seeded random streams behave as independent randomness, and the network runs in float32."
        ),
        AssumptionId.MACHINE_CHOICE: (
            "Which machine trained a prior (its rounding, precision and random generator) owes nothing to the bound "
            "rows."
        ),
    }
    if facts.own_model:
        texts[AssumptionId.MODEL_CODE] = (
            "The code of the model and of its training reads no data of its own, and keeps what it learns in tensors."
        )
    if facts.own_data:
        texts[AssumptionId.DATA_FACTORY] = (
            "The data factory treats each row on its own, and fits nothing on the rows. New inputs pass through the "
            "same transforms."
        )
    if facts.pretrained:
        texts[AssumptionId.PRETRAINED_WEIGHTS] = (
            "As the study file states, the pretrained weights never saw any of these rows."
        )
    if facts.second_moment:
        unit = " over groups, each counting once" if facts.group else ""
        texts[AssumptionId.SECOND_MOMENT] = (
            f"For the unclipped bound alone: as the study file asserts, E[loss^2] <= {facts.second_moment:g}{unit}. "
            f"That is {SECOND_MOMENTS[facts.loss]}."
        )
    return [Assumption(*entry) for entry in (texts | _about_the_metrics(facts)).items()]


def assumptions_of_given(facts: Circumstances) -> list[Assumption]:
    """List the assumptions for a model that was made elsewhere, and is only measured here."""
    texts = _about_the_rows(facts) | {
        AssumptionId.UNSEEN_ROWS: (
            "The model, its preprocessing and the claims owe nothing to these rows: none of them was trained, tuned "
            "or chosen on them."
        ),
        AssumptionId.ONLY_CERTIFICATE: (
            "Every certificate that was tried on these rows is in this workspace's ledger, and neither the model nor "
            "the claims were made from the results of an earlier one."
        ),
        AssumptionId.FIXED_FUNCTION: (
            "One fixed model made every prediction, from that row's inputs alone, and it will get future rows in "
            "the same form."
        ),
    }
    if facts.baseline:
        texts[AssumptionId.FIXED_BASELINE] = "The baseline is a fixed model too, and owes nothing to these rows either."
    return [Assumption(*entry) for entry in (texts | _about_the_metrics(facts)).items()]


def _about_the_rows(facts: Circumstances) -> dict[AssumptionId, str]:
    names = "notation, label names and subgroup names" if facts.subgroups else "notation and label names"
    scale = "the scale of the scores, " if facts.detected_scale else ""
    scale += "the range of the pixels, " if facts.pixel_range else ""
    schema = f"The schema (input shape, column types, {scale}{names}) was known before the rows were seen."
    if facts.group is None:
        rows = "The rows are independent draws from one distribution, and future rows come from it too."
        return {AssumptionId.INDEPENDENT_ROWS: rows, AssumptionId.SCHEMA_KNOWN: schema}
    groups = (
        f"The groups ({facts.group}) are independent draws from one distribution, each with all its rows, and future "
        "groups come from it too."
    )
    return {AssumptionId.INDEPENDENT_GROUPS: groups, AssumptionId.SCHEMA_KNOWN: schema}


def _about_the_metrics(facts: Circumstances) -> dict[AssumptionId, str]:
    text = "Your own metric depends on one row's prediction and target alone, and never leaves its declared range."
    return {AssumptionId.METRIC_CODE: text} if facts.own_metric else {}

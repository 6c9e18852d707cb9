"""The assumptions that a certificate rests on."""

from dataclasses import dataclass

from pbtune.caveats import Assumption, AssumptionId


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """The facts that decide which assumptions apply."""

    extra_bits: float = 0.0
    own_model: bool = False
    own_data: bool = False
    pretrained: bool = False
    second_moment: float | None = None


def assumptions_of(facts: Circumstances) -> list[Assumption]:
    among = f", or are one of 2^{facts.extra_bits:g} fixed in advance" if facts.extra_bits else ""
    texts = {
        AssumptionId.INDEPENDENT_ROWS: (
            "The rows are independent draws from one distribution, and future rows come from it too."
        ),
        AssumptionId.SCHEMA_KNOWN: (
            "The schema (input shape, column types, notation and label names) was known before the rows were seen."
        ),
        AssumptionId.CHOSEN_IN_ADVANCE: (
            f"The study file, its seed and the model's code were chosen without regard to the bound rows{among}."
        ),
        AssumptionId.SEEDED_RANDOMNESS: (
            "Seeded random streams behave as independent randomness, and the network runs in float32."
        ),
    }
    if facts.own_model:
        texts[AssumptionId.MODEL_CODE] = (
            "The model's code reads no data of its own, and keeps what it learns in its tensors."
        )
    if facts.own_data:
        texts[AssumptionId.DATA_FACTORY] = "The data factory treats each row on its own, and fits nothing on the rows."
    if facts.pretrained:
        texts[AssumptionId.PRETRAINED_WEIGHTS] = (
            "As the study file states, the pretrained weights never saw any of these rows."
        )
    if facts.second_moment:
        texts[AssumptionId.SECOND_MOMENT] = (
            f"For the unclipped bound alone: as the study file asserts, E[loss^2] <= {facts.second_moment:g}."
        )
    return [Assumption(*entry) for entry in texts.items()]

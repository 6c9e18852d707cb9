"""What a reader must know beside a bound: its assumptions and its warnings.

Each has an id, which is stored and never changes. Its wording may.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

# Whatever suggests another study says this with it.
ANOTHER_STUDY = "A further study on the same rows ends with an estimate, and `pbtune unseal` certifies the best one."
AFRESH = "Another --workspace starts afresh, but you may then not pick between its certificates and this one's."


class AssumptionId(StrEnum):
    INDEPENDENT_ROWS = "independent-rows"
    INDEPENDENT_GROUPS = "independent-groups"
    SCHEMA_KNOWN = "schema-known"
    CHOSEN_IN_ADVANCE = "chosen-in-advance"
    SEEDED_RANDOMNESS = "seeded-randomness"
    FIXED_BASELINE = "fixed-baseline"
    MACHINE_CHOICE = "machine-choice"
    MODEL_CODE = "model-code"
    DATA_FACTORY = "data-factory"
    PRETRAINED_WEIGHTS = "pretrained-weights"
    SECOND_MOMENT = "second-moment"
    METRIC_CODE = "metric-code"
    UNSEEN_ROWS = "unseen-rows"
    ONLY_CERTIFICATE = "only-certificate"
    FIXED_FUNCTION = "fixed-function"
    ROWS_ARE_NEW = "rows-are-new"
    SEAL_KEPT = "seal-kept"


class WarningId(StrEnum):
    TIME_COLUMN = "time-column"
    IDENTIFIER_COLUMN = "identifier-column"
    FREE_TEXT = "free-text"
    SHARED_IDENTIFIER = "shared-identifier"
    TARGET_COPY = "target-copy"
    DUPLICATE_ROWS = "duplicate-rows"
    DUPLICATE_TEST_ROWS = "duplicate-test-rows"
    MISREAD_TABLE = "misread-table"
    NEAR_COPIES = "near-copies"
    SIMILAR_LABELS = "similar-labels"
    SIMILAR_CATEGORIES = "similar-categories"
    SEVERAL_LABELS = "several-labels"
    NUMBERS_AS_CLASSES = "numbers-as-classes"
    HEAVY_TAIL = "heavy-tail"
    NON_FINITE_LOSS = "non-finite-loss"
    SECOND_MOMENT_REFUTED = "second-moment-refuted"
    SIBLING_STUDIES = "sibling-studies"  # only format 2 gave it
    FEW_WRITERS = "few-writers"
    NO_BETTER_THAN_BASELINE = "no-better-than-baseline"
    RARE_CLASS = "rare-class"
    COMMON_POSITIVE = "common-positive"
    REQUIREMENT_NOT_MET = "requirement-not-met"
    NO_ROWS = "no-rows"
    OVERLAP_NOT_CHECKED = "overlap-not-checked"
    POSSIBLE_OVERLAP = "possible-overlap"
    UNUSABLE_PREDICTIONS = "unusable-predictions"
    FOLDERS_AS_CLASSES = "folders-as-classes"
    PIXELS_LOST = "pixels-lost"
    NOISE_IN_PRIOR = "noise-in-prior"


@dataclass(frozen=True)
class Assumption:
    """Something that the bound needs, and that pbtune cannot check."""

    id: AssumptionId
    text: str


@dataclass(frozen=True)
class Caveat:
    """A warning: a sign that an assumption fails, or that a true bound could be misread."""

    id: WarningId
    text: str


def new_kinds(found: Iterable[Caveat], known: Sequence[Caveat]) -> list[Caveat]:
    """Return the warnings of kinds that an earlier release did not give. Those that it did give keep their words."""
    return [each for each in found if each.id not in {own.id for own in known}]


def announce(caveats: Iterable[Caveat]) -> None:
    """Show warnings that no certificate stores, such as those about rows to predict on."""
    for each in caveats:
        warnings.warn(each.text, stacklevel=1)

"""What a trained network expects of a table's cells, so that new rows are read as its bound rows were, or refused."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pbtune.common.spelling import BOOLEAN_DIGITS, canonical, folded
from pbtune.data.categories import MAX_CATEGORIES, CategoryStep
from pbtune.data.dataset import Schema, category_code
from pbtune.data.preprocessing import NumberStep, Step

_BOOLEAN_WORDS = {digit: word for word, digit in BOOLEAN_DIGITS.items()}


@dataclass(frozen=True, kw_only=True)
class FittedSchema(Schema):
    """A schema with what was fitted on the prior rows. It is for reading new rows, and is never stored."""

    vocabularies: dict[int, CategoryStep]  # by the column's position
    numbers: dict[int, NumberStep]


def fitted_schema(schema: Schema, steps: Sequence[Step], prior_units: int) -> FittedSchema:
    """Join a network's schema and the steps of its preprocessing, which `prior_units` rows or groups gave."""
    return FittedSchema(
        **{each.name: getattr(schema, each.name) for each in fields(Schema)},
        vocabularies={
            position: _with_coverage(step, prior_units)
            for position, step in enumerate(steps)
            if isinstance(step, CategoryStep)
        },
        numbers={position: step for position, step in enumerate(steps) if isinstance(step, NumberStep)},
    )


def unread_spellings(step: CategoryStep, texts: Any, codes: np.ndarray) -> np.ndarray:
    """Mark the Arrow `texts` that are other spellings of a known category, for a network that cannot read those.

    Such a network was certified with one spelling for each category, so to read another would make it another function.
    """
    is_unread, known = np.zeros(len(texts), bool), set(step.codes)
    if step.folded:
        return is_unread
    for position in np.flatnonzero(~np.isnan(codes) & ~np.isin(codes, step.codes)).tolist():
        plain = folded(canonical(texts[position].as_py()))
        others = (plain, plain.upper(), plain.title(), plain.capitalize(), _BOOLEAN_WORDS.get(plain, plain))
        is_unread[position] = not known.isdisjoint(map(category_code, set(others)))
    return is_unread


def _with_coverage(step: CategoryStep, prior_units: int) -> CategoryStep:
    """Estimate the coverage that preprocessing 1 and 2 did not store.

    Unless it is full, their vocabulary has all the prior rows' categories. A new row then has an unknown one about as
    often as a prior row had its category alone (Good and Turing).
    """
    if step.folded or len(step.codes) == MAX_CATEGORIES:
        return step
    return replace(step, coverage=1 - len(step.codes) / prior_units - 1 / math.sqrt(prior_units))

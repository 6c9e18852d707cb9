"""A column's vocabulary of categories: how it is fitted, which spellings it knows, and when new rows do not fit it.

A cell's code is the hash of its own spelling, whatever the other rows hold. A table of `spellings` has one row for each
code: the code, that of its `folded` text, and the position of its kind in `KINDS`.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from pbtune.common.spelling import BOOLEAN_DIGITS, counted, quoted
from pbtune.data.dataset import category_code
from pbtune.data.pooling import FEWEST_SHARING, unit_counts
from pbtune.errors import InputError

MAX_CATEGORIES = 100
MISSING_CATEGORY = -1.0
KINDS = ("texts", "numbers", "dates or times", "true or false")

NEW_SHARE = 0.1  # so many more rows than in training may have new categories
_REFUSED_BELOW = 1e-6  # the chance that such a batch has as few known values


@dataclass(frozen=True)
class CategoryStep:
    """A column of categories: one input for each of `codes`. Any other category is all zeros.

    Attributes:
        codes: The known categories, the commonest first.
        folded: The code of each one's folded text. It is empty before preprocessing 3, which knew one spelling.
        kind: What the known categories are, for messages.
        coverage: A low estimate of the share of new cells, gaps aside, that hold a known category.
    """

    codes: list[float]
    folded: tuple[float, ...] = ()
    kind: str = ""
    coverage: float = 0.0

    @property
    def width(self) -> int:
        return len(self.codes)

    @property
    def by_folded(self) -> dict[float, float]:
        """Return the category that each folded text stands for.

        One that is known in two spellings stands for neither.
        """
        pairs = zip(self.folded, self.codes, strict=False)
        return {folded: code for folded, code in pairs if self.folded.count(folded) == 1}

    def apply(self, column: np.ndarray) -> np.ndarray:
        return np.nan_to_num(column, nan=MISSING_CATEGORY) == np.asarray(self.codes)

    def aliases(self, spellings: np.ndarray) -> dict[float, float]:
        """Map those of `spellings` that are other spellings of a known category to that category's code."""
        by_folded = self.by_folded
        is_alias = np.isin(spellings[:, 1], list(by_folded)) & ~np.isin(spellings[:, 0], self.codes)
        return {code: by_folded[folded] for code, folded, _ in spellings[is_alias].tolist()}

    def count_known(self, column: np.ndarray) -> tuple[int, int]:
        """Return how many of these `respelt` cells are known categories, and how many are not empty."""
        present = column[~np.isnan(column)]
        return int(np.isin(present, self.codes).sum()), len(present)

    def require_known(self, known: int, present: int, name: str, origin: str) -> None:
        """Refuse a column with far more unknown categories than rows like the training rows have.

        A column in which most values were rare is never refused.
        """
        least = self.coverage - NEW_SHARE
        if self.coverage < 0.5 or known == present or bdtr(known, present, least) >= _REFUSED_BELOW:
            return
        raise InputError(
            f"{origin}, column {quoted(name)}: {present - known:,} of its {counted(present, 'value')} are "
            f"unknown to the network, so the bound does not cover these rows. It knows {self.describe()} there. "
            "Spell the column as the training table does; if the categories are truly new, they need a new study"
        )

    def describe(self) -> str:
        """Say what the known categories are. Only their hashes are stored, so they cannot be listed."""
        known = set(self.codes) - {MISSING_CATEGORY}
        kind = KINDS[-1] if known <= set(map(category_code, BOOLEAN_DIGITS)) else self.kind
        return counted(len(known), "value") + (f" ({kind})" if kind else "")


def respelt(column: np.ndarray, aliases: dict[float, float]) -> np.ndarray:
    """Return a column of codes with its aliases replaced. No cell's reading depends on another cell."""
    result = column.copy()
    for alias, code in aliases.items():
        result[column == alias] = code
    return result


def similar_among(similar: dict[int, list[list[float]]], rows: np.ndarray) -> dict[int, list[list[float]]]:
    """Of each column's sets of codes that are spelt alike, keep those of which these rows have two or more."""
    kept = {}
    for position, sets in similar.items():
        present = set(rows[:, position].tolist())
        own = ([code for code in codes if code in present] for codes in sets)
        kept[position] = [codes for codes in own if len(codes) > 1]
    return {position: sets for position, sets in kept.items() if sets}


def fit_categories(column: np.ndarray, groups: np.ndarray | None, spellings: np.ndarray) -> CategoryStep:
    """Fit a vocabulary on the prior rows' cells. A category that few units have is left out of it."""
    codes = commonest(column, groups, FEWEST_SHARING) or [MISSING_CATEGORY]  # a network needs an input
    known = spellings[np.isin(spellings[:, 0], codes) & (spellings[:, 0] != MISSING_CATEGORY)]
    folded = dict(known[:, :2].tolist())
    return CategoryStep(
        codes=codes,
        folded=tuple(folded.get(code, code) for code in codes),
        kind=", ".join(KINDS[int(kind)] for kind in np.unique(known[:, 2])),
        coverage=_coverage(column, groups),
    )


def commonest(column: np.ndarray, groups: np.ndarray | None, fewest: int) -> list[float]:
    """Return the commonest codes that at least `fewest` units have. A gap counts as a category."""
    codes, _, counts = unit_counts(np.nan_to_num(column, nan=MISSING_CATEGORY), groups)
    order = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    return codes[order[counts[order] >= fewest]].tolist()


def _coverage(column: np.ndarray, groups: np.ndarray | None) -> float:
    """Measure the first half's vocabulary on the second half, and take off at least two standard errors."""
    half = len(column) // 2
    codes = commonest(column[:half], None if groups is None else groups[:half], FEWEST_SHARING)
    later = half + np.flatnonzero(~np.isnan(column[half:]))
    if not len(later):
        return 0.0
    units = len(later) if groups is None else len(np.unique(groups[later]))
    share = int(np.isin(column[later], codes).sum()) / len(later)
    return max(0.0, share - 1 / math.sqrt(units))

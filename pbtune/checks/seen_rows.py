"""Tells copies of a study's rows from independent rows that happen to equal them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, pdtrc

from pbtune.checks.columns import is_shared_identifier, numbers_the_rows
from pbtune.data.copies import row_hashes
from pbtune.data.dataset import Clue, Dataset, rows_per_chunk

_REFUSED_BELOW = 1e-4  # the chance of as many equal rows, by each test
_SUSPECT_BELOW = 0.005
_DEPENDENCE = 1e4  # how much likelier equal rows may be than independent columns make them
_FEWEST_CHANGES = 30
_FEWEST_TALLIES = 10


@dataclass(frozen=True, order=True)
class Equality:
    """How many fresh rows equal one of the study's, and what to make of it."""

    beyond_chance: bool
    suspect: bool
    rows: int


def compare_rows(study: Dataset, inputs: np.ndarray) -> Equality:
    """Compare new rows with a study's, once with all columns and again without any row numbers.

    Only inputs are compared, so that a corrected label hides nothing.
    """
    clues = [Clue(column, values) for column, values in zip(study.schema.columns, study.inputs.T, strict=False)]
    kept = [
        position for position, clue in enumerate(clues) if not numbers_the_rows(clue) and not is_shared_identifier(clue)
    ]
    views = [None, kept] if 0 < len(kept) < len(clues) else [None]
    return max(_compare(_rounded(study.inputs), _rounded(inputs), columns) for columns in views)


def _rounded(inputs: np.ndarray) -> np.ndarray:
    """Round a table's numbers to float32. A copy that another program read and wrote may differ in the last digits."""
    with np.errstate(over="ignore"):
        return np.where(np.isnan(inputs), np.nan, inputs).astype(np.float32) if inputs.dtype == np.float64 else inputs


def _compare(study: np.ndarray, fresh: np.ndarray, columns: list[int] | None) -> Equality:
    old, new = row_hashes(study, columns), row_hashes(fresh, columns)
    values, which = np.unique(np.concatenate([old, new]), return_inverse=True)
    in_old, in_new = (np.bincount(part, minlength=len(values)) for part in np.split(which, [len(old)]))
    if not (shared := int(((in_old > 0) & (in_new > 0)).sum())):
        return Equality(False, False, 0)
    # If all rows are draws from one distribution, equal ones fall on either side at random.
    sizes, share = (in_old + in_new)[in_old + in_new > 1], len(new) / len(which)
    by_shuffling = bdtrc(shared - 1, len(sizes), float(np.mean(1 - share**sizes - (1 - share) ** sizes)))
    # The fresh rows' own repeats show the rate too, and copies within the study do not inflate those.
    pairs = int((in_new * (in_new - 1) // 2).sum())
    by_repeats = bdtrc(shared - 1, shared + min(pairs, 1 << 30), 2 * len(old) / (2 * len(old) + len(new) - 1))
    # Where rows are so varied that none repeats, a single equal one is a copy.
    expected = len(old) * len(new) * _chance_of_equal_rows(study, columns)
    by_columns = pdtrc(shared - 1, _DEPENDENCE * expected) if in_old.max() == 1 else 1.0
    chance = min(by_shuffling, by_repeats, by_columns)
    return Equality(
        beyond_chance=bool(chance < _REFUSED_BELOW) or _start_alike(old, new) or _tally_alike(in_old, in_new),
        suspect=bool(chance < _SUSPECT_BELOW),
        rows=int(in_new[in_old > 0].sum()),
    )


def _start_alike(old: np.ndarray, new: np.ndarray) -> bool:
    """Tell whether the new rows begin in the same order as the old ones.

    Where there are few possible rows, only their order shows the study's own file. A sorted order shows nothing.
    """
    common = new[: len(old)]
    changes = int((common[1:] != common[:-1]).sum()) - len(np.unique(common))
    return changes >= _FEWEST_CHANGES and np.array_equal(old[: len(common)], common)


def _tally_alike(in_old: np.ndarray, in_new: np.ndarray) -> bool:
    """Tell whether each possible row is exactly as frequent in both, as it is in the same file in another order."""
    return len(in_old) >= _FEWEST_TALLIES and np.array_equal(in_old, in_new)


def _chance_of_equal_rows(inputs: np.ndarray, columns: list[int] | None) -> float:
    """Estimate how often two independent rows are equal, if the columns are independent."""
    sample = np.asarray(inputs[: rows_per_chunk(inputs)])
    sample = sample.reshape(len(sample), -1)
    chance = 1.0
    for position in range(sample.shape[1]) if columns is None else columns:
        counts = np.unique(sample[:, position], return_counts=True)[1]
        equal_pairs = int((counts * (counts - 1)).sum()) + 2  # with one pair that the sample may have missed
        chance *= min(1.0, equal_pairs / max(1, len(sample) * (len(sample) - 1)))
        if chance < 1e-15:
            break
    return chance

"""Proposes copies and near-copies as units. Rows that chance makes equal are no copies."""

from collections.abc import Iterator

import numpy as np

from pbtune.checks.survey import Survey, shuffled
from pbtune.checks.units import BLOCK, FEWEST_UNITS, SAMPLED_ROWS, Unit, UnitKind, in_blocks, repeats_enough
from pbtune.data.dataset import Dataset, rows_per_chunk
from pbtune.data.subsets import row_hashes

_CHANCE_COPIES = 0.05  # a row counts as copied if independent draws would repeat it less often than this
_FEWEST_MEASURES, _FEWEST_VALUES = 3, 10  # with fewer columns, or fewer values in them, rows lie close by chance
_GAP = 2  # how many times further off than a row's near-copies all other rows are
_MOST_NEAR_COPIES = 100


def copy_units(survey: Survey) -> Iterator[Unit]:
    """Yield the units of rows with equal inputs, and of rows with nearly equal ones."""
    if not len(survey.telling_inputs):
        return
    rows = _alike_rows(survey)
    codes = _row_codes(survey, rows).astype(float)
    is_rare = _chance_copies(survey, survey.inputs, rows) < _CHANCE_COPIES
    equal = codes[:, None] == codes
    if repeats_enough(codes[is_rare]):
        is_rare &= ~_has_variants(survey, rows)
    if repeats_enough(codes[is_rare]):
        yield Unit(kind=UnitKind.COPY, rows=rows, shared=equal & is_rare)
    measures = [each for each in survey.compared_inputs if survey.is_number(each)]
    if sum(len(np.unique(survey.inputs[rows, each])) >= _FEWEST_VALUES for each in measures) >= _FEWEST_MEASURES:
        yield Unit(kind=UnitKind.NEAR_COPY, rows=rows, shared=_before_a_gap(survey.distances(rows), equal))


def repeated_share(survey: Survey) -> float:
    """Return the share of the rows that have an equal one, whether by chance or not."""
    if not len(survey.telling_inputs):
        return 0.0
    codes = _row_codes(survey, _alike_rows(survey))
    return float((np.bincount(codes)[codes] > 1).mean())


def copied_test_rows(survey: Survey, dataset: Dataset) -> int:
    """Count the source's own test rows that repeat a training row beyond chance. A handful counts as none."""
    if not dataset.given_test_rows or not len(survey.telling_inputs):
        return 0
    tested = dataset.inputs[dataset.given_training_rows :].reshape(dataset.given_test_rows, -1)
    is_seen = np.isin(row_hashes(tested, survey.telling_inputs), row_hashes(survey.inputs, survey.telling_inputs))
    count = int((_chance_copies(survey, tested, np.flatnonzero(is_seen)) < _CHANCE_COPIES).sum())
    return count if count >= max(FEWEST_UNITS, _CHANCE_COPIES * len(tested)) else 0


def _row_codes(survey: Survey, rows: np.ndarray) -> np.ndarray:
    """Number these rows so that those with equal inputs get the same number."""
    chunks = np.array_split(rows, -(-len(rows) // rows_per_chunk(survey.inputs)))
    hashes = np.concatenate([row_hashes(survey.inputs[each], survey.telling_inputs) for each in chunks])
    return np.unique(hashes, return_inverse=True)[1]


def _alike_rows(survey: Survey) -> np.ndarray:
    """Sample rows so that copies stay together, with equally many of each class and subgroup, the rare ones too."""
    mixed = survey.mixed_rows
    if len(mixed) <= SAMPLED_ROWS:
        return mixed
    place = np.zeros(len(survey.inputs))
    for position in shuffled(survey.compared_inputs, 8):
        values = survey.inputs[:, position].astype(np.float64)
        low, high = np.quantile(np.nan_to_num(values[mixed[:SAMPLED_ROWS]] / 2), [0.01, 0.99])
        place += np.nan_to_num(np.clip(values / 2, low, high) - low) / (high - low or 1) * np.log(position + 7)
    stratum = survey.targets if survey.classes is not None else np.zeros(len(place), int)
    for each in survey.subgroups.values():
        stratum = np.unique(stratum * len(each.names) + each.codes[: len(place)], return_inverse=True)[1]
    ordered = mixed[np.lexsort((place[mixed], stratum[mixed]))]
    strata = np.split(ordered, np.flatnonzero(np.diff(stratum[ordered])) + 1)
    rows = np.concatenate([in_blocks(each, SAMPLED_ROWS // len(strata)) for each in strata[: SAMPLED_ROWS // BLOCK]])
    return shuffled(rows)


def _chance_copies(survey: Survey, inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Estimate how many copies of each of these rows independent draws would bring, if the columns were independent.

    A value counts once for each different row that has it, so that copies do not make themselves look likely.
    """
    cells, others = np.nan_to_num(inputs[np.ix_(rows, survey.compared_inputs)]), shuffled(survey.rows, SAMPLED_ROWS)
    distinct = np.unique(np.nan_to_num(survey.inputs[np.ix_(others, survey.compared_inputs)]), axis=0)
    expected = np.full(len(rows), float(len(survey.rows)))
    for position, values, known in zip(survey.compared_inputs, cells.T, np.sort(distinct, axis=0).T, strict=True):
        counts = np.searchsorted(known, values, "right") - np.searchsorted(known, values, "left")
        expected *= np.maximum(counts, 1) / len(known)
        if survey.columns and survey.columns[position].kind == "text":
            expected[values < 0] = 0  # a long text, which nobody writes twice by chance: see `text_code`
    return expected


def _has_variants(survey: Survey, rows: np.ndarray) -> np.ndarray:
    """Mark the rows from which another differs in just one input. Where chance brings those, it brings copies."""
    others = shuffled(survey.rows, SAMPLED_ROWS)
    differences = np.zeros((len(rows), len(others)), dtype=np.int16)
    for position in survey.compared_inputs:
        own, other = (np.nan_to_num(survey.inputs[each, position]) for each in (rows, others))
        differences += own[:, None] != other
    return (differences == 1).any(axis=1) & (len(survey.compared_inputs) > _FEWEST_MEASURES)


def _before_a_gap(distances: np.ndarray, equal: np.ndarray) -> np.ndarray:
    """Mark each row's neighbours that lie far closer to it than all the rest do."""
    distances[equal] = np.inf
    count = max(2, min(_MOST_NEAR_COPIES, len(distances) // FEWEST_UNITS))
    nearest = np.sort(np.partition(distances, count, axis=1)[:, :count], axis=1)
    is_gap = nearest[:, 1:] > _GAP**2 * np.maximum(nearest[:, :-1], 1e-5)  # which is float32's rounding
    reach = np.where(is_gap, nearest[:, :-1], -np.inf).max(axis=1)
    return (distances <= reach[:, None]) | (equal & np.isfinite(reach))

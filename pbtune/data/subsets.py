"""Takes some of a data set's rows, such as the open ones or the first of each set of equal ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pbtune.data.cache import cache_rows
from pbtune.data.categories import MISSING_CATEGORY, similar_among
from pbtune.data.dataset import Dataset, Origin, rows_per_chunk
from pbtune.data.texts import Texts


def row_hashes(inputs: np.ndarray, positions: np.ndarray | list[int] | None = None) -> np.ndarray:
    """Return a number for each row, or for these positions of it. It means nothing to another process."""
    hashes = np.empty(len(inputs), dtype=np.int64)
    step = min(rows_per_chunk(inputs), 1 << 14)
    for start in range(0, len(inputs), step):
        rows = np.asarray(inputs[start : start + step])
        if positions is not None:
            rows = rows.take(positions, axis=1)
        hashes[start : start + step] = [hash(row.tobytes()) for row in rows + 0]  # the sum makes -0.0 into 0.0
    return hashes


def first_of_each(inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return those of the rows that repeat no earlier one of them in both their inputs and their target."""
    labels = np.unique(targets, return_inverse=True)[1]
    return rows[np.sort(np.unique((row_hashes(inputs) + labels)[rows], return_index=True)[1])]


def rows_at(dataset: Dataset, rows: np.ndarray, scratch: Path) -> Dataset:
    """Return these rows, with any test rows last, and nothing of the others but what the schema says."""
    training = rows[rows < dataset.given_training_rows]
    if isinstance(dataset.inputs, np.memmap):  # it may be larger than memory
        shape = (len(rows), *dataset.inputs.shape[1:])
        inputs = cache_rows((dataset.inputs[row] for row in rows), shape, dataset.inputs.dtype, scratch)
    else:
        inputs = dataset.inputs[rows]
    return replace(
        dataset,
        inputs=inputs,
        targets=dataset.targets[rows],
        given_test_rows=len(rows) - len(training),
        positions=rows,
        texts=dataset.texts and Texts.of(dataset.texts.at(rows)),
        spellings=_spellings_in(inputs, dataset),
        similar_categories=similar_among(dataset.similar_categories, inputs[: len(training)]),
        groups=dataset.groups and dataset.groups.at(rows),
        subgroups={name: replace(each, codes=each.codes[rows]) for name, each in dataset.subgroups.items()},
        clues=[each.at(training) for each in dataset.clues],
        origin=Origin(),
    )


def _spellings_in(inputs: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return the spellings that these rows have, in an order that owes nothing to any others."""
    categories = [position for position, each in enumerate(dataset.schema.columns) if each.kind == "category"]
    if not categories:
        return dataset.spellings
    is_used = np.isin(dataset.spellings[:, 0], inputs[:, categories])
    return np.unique(np.vstack([dataset.spellings[is_used], [MISSING_CATEGORY, MISSING_CATEGORY, 0]]), axis=0)

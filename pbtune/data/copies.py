"""Equal rows: a hash by which to find them, and `data.copies: drop`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pbtune.common.spelling import counted
from pbtune.data.cache import cache_rows
from pbtune.data.dataset import Dataset, rows_per_chunk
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


def first_of_each(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the positions of the rows that repeat no earlier one in both their inputs and their target."""
    labels = np.unique(targets, return_inverse=True)[1]
    return np.sort(np.unique(row_hashes(inputs) + labels, return_index=True)[1])


def without_copies(dataset: Dataset, scratch: Path) -> Dataset:
    """Keep the first of each set of equal rows. Test rows come last, so they never displace a training row."""
    kept = first_of_each(dataset.inputs, dataset.targets)
    training = kept[kept < dataset.given_training_rows]
    inputs = dataset.inputs
    if isinstance(inputs, np.memmap):  # it may be larger than memory
        shape = (len(kept), *inputs.shape[1:])
        kept_inputs = cache_rows((inputs[row] for row in kept), shape, inputs.dtype, scratch / "without-copies")
    else:
        kept_inputs = inputs[kept]
    return replace(
        dataset,
        inputs=kept_inputs,
        targets=dataset.targets[kept],
        given_test_rows=len(kept) - len(training),
        texts=dataset.texts and Texts.of(dataset.texts.at(kept)),
        annotations={name: each.at(kept) for name, each in dataset.annotations.items()},
        clues=[replace(each, values=each.values[training]) for each in dataset.clues],
        notes=[*dataset.notes, f"data.copies: {counted(len(inputs) - len(kept), 'row')} dropped, as copies of others"],
    )

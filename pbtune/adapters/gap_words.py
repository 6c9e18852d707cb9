"""Finds out whether a model knows, as a value, a word that pandas reads as a gap, such as the region `NA`.

Encoders and boosters declare their categories, and get such words as they are. Any other model can only be tried.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pbtune.adapters.given_model import GivenModel
from pbtune.common.spelling import listed
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.cells import read_cells
from pbtune.errors import InputError


def refuse_known_gap_words(model: GivenModel, rows: SourceRows, inputs: Any) -> None:
    """Refuse a model that answers such words otherwise than it does both a gap and a text that it never saw.

    `inputs` are the rows as it has taken them, with gaps in those words' places.
    """
    if rows.original is not None or rows.array is not None or rows.settings.missing is not None:
        return
    words, has_one = set[str](), np.zeros(len(rows), bool)
    for cells in (read_cells(rows.grid, position, None) for position in rows.inputs):
        if cells.is_missing.any() and cells.plain_values is None:
            texts = np.array(cells.texts.to_pylist(), dtype=object)
            is_word = cells.is_missing & (texts != "")
            words.update(texts[is_word])
            has_one |= is_word[cells.which]
    if not words:
        return

    def answers(suffix: str | None) -> str | None:
        try:
            taken = inputs if suffix is None else model.take(replace(rows, gap_word_suffix=suffix))
            outputs = model.outputs(taken, np.flatnonzero(has_one))
        except InputError:
            return None
        return repr(outputs.tolist())  # in which NaN equals NaN

    as_written = answers("")
    if as_written is not None and as_written != answers(None) and as_written != answers(" (unseen)"):
        raise InputError(
            f"the model knows one of {listed(sorted(words))} as a value, and pandas reads it as a gap. Say which words "
            "are gaps with data.missing, where [] keeps them all as texts; or give the rows as Parquet"
        )

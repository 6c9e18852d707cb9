"""Columns of free text: reading those that `data.text` names, and recognising those that it should."""

import numpy as np

from pbtune.common.spelling import canonical
from pbtune.data.dataset import text_code
from pbtune.data.tables.cells import Cells
from pbtune.data.tables.columns import describe_missing
from pbtune.data.texts import count_words

_SAMPLED_TEXTS = 500
_FEWEST_WORDS = 3
_FEWEST_TEXTS, _MANY_TEXTS = 20, 300


def read_text_column(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's text and its code.

    What pandas would respell or take for missing is read as pandas leaves it.
    """
    written = zip(cells.texts.to_pylist(), cells.is_missing, strict=True)
    texts = np.array(["" if is_missing else canonical(text) for text, is_missing in written], dtype=object)
    return texts[cells.which], np.array(list(map(text_code, texts)))[cells.which]


def holds_free_text(cells: Cells) -> bool:
    """Tell whether most cells have several words, and are too varied for categories."""
    present = np.flatnonzero(~cells.is_missing)
    if len(present) < max(_FEWEST_TEXTS, min(_MANY_TEXTS, cells.rows(present) / 2)):
        return False
    return bool(np.median(_word_counts(cells)) >= _FEWEST_WORDS)


def describe_texts(cells: Cells) -> str:
    words = _word_counts(cells)
    return f"text{f' of about {np.median(words):.0f} words' if words else ''}, {describe_missing(cells)}"


def _word_counts(cells: Cells) -> list[int]:
    present = np.flatnonzero(~cells.is_missing)
    sample = present[:: 1 + len(present) // _SAMPLED_TEXTS]
    return list(map(count_words, cells.texts.take(sample).to_pylist()))

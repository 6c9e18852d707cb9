"""How given models were fed under feeding 1, by which the certificates of that time are still verified and served.

A model got a text file's cells as a study reads them: without their padding, and with `none` or `?` as missing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pbtune.adapters.model_inputs import ColumnType, Signature
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.cells import read_cells
from pbtune.data.tables.typed_columns import numbers_of, texts_of


def estimator_inputs(estimator: Any, signature: Signature, rows: SourceRows) -> Any:
    """Return the rows as an estimator got them."""
    names = list(signature.columns) or list(getattr(estimator, "feature_names_in_", ())) or None
    if names is None and hasattr(estimator, "n_features_in_"):
        return np.asarray(rows.as_given())
    inputs = rows.as_given(names)
    floats = {name: each.dtype for name, each in signature.columns.items() if each.kind == "f"}
    return inputs.astype(floats) if floats and rows.array is None else inputs


def onnx_columns(rows: SourceRows, types: Mapping[str, ColumnType]) -> pd.DataFrame:
    """Return a column for each input of an ONNX model. These were tidied in a DataFrame too."""
    positions = zip(types, rows.positions(list(types)), strict=True)
    cells = {name: read_cells(rows.grid, position, rows.settings.missing) for name, position in positions}
    numeric = [name for name, each in types.items() if each.kind != "O"]
    remedy = "the ONNX model takes numbers there: correct or empty the cell"
    numbers = numbers_of([cells[name] for name in numeric], rows.settings.decimal, remedy, is_hint=True)
    texts = {name: [text or "" for text in texts_of(each)] for name, each in cells.items() if name not in numeric}
    return pd.DataFrame(texts | dict(zip(numeric, numbers, strict=True)))

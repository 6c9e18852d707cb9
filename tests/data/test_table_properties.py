import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbtune.data.settings import DataSettings
from pbtune.data.tables.table import load_table, read_number_column, read_table_inputs
from pbtune.errors import InputError

SETTINGS = DataSettings(target="y")
CELLS = st.one_of(
    st.sampled_from(["", " ", "y", "a", "NA", "1", "1.234", "1,234", "1 234,5", "1e999", '"', "\0", "\ufdd0", "5%"]),
    st.text("0123456789.,-+e' \u2212\u00a0", max_size=7),
    st.text(max_size=4),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "decimal": st.sampled_from(".,"),
        "separator": st.sampled_from([",", ";", " ", "tab", "1", "\0", "§"]),
        "encoding": st.sampled_from(["utf-8", "utf-16", "cp1252", "utf-7", "idna", "hex", ""]),
        "header_row": st.integers(1, 3),
        "missing": st.lists(CELLS, max_size=2).map(tuple),
        "categorical": st.just(("a",)),
    },
)
FINITE = st.floats(allow_nan=False, allow_infinity=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def check_result_or_input_error(source, options, regression):
    chosen = DataSettings(target="y", **options)
    try:
        data = load_table(source, chosen, regression=regression)
    except InputError:
        return
    assert data.inputs.shape == (len(data.targets), len(data.schema.columns))
    assert not np.isinf(data.inputs).any()
    assert np.isfinite(data.targets).all()
    with suppress(InputError):
        read_table_inputs(source, data.schema, chosen)


@settings(max_examples=200)
@given(
    st.binary(max_size=60),
    st.sampled_from([b"", b"a,y\n1,p\n2,q\n", b"\xff\xfe", b"\x1f\x8b", b"PK\3\4"]),
    OPTIONS,
)
def test_any_bytes(folder, content, start, options):
    (folder / "t.csv").write_bytes(start + content)
    check_result_or_input_error(folder / "t.csv", options, False)
    with suppress(InputError):
        read_number_column(folder / "t.csv", None)


@settings(max_examples=300)
@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=2), max_size=4),
    st.sampled_from(",;\t "),
    OPTIONS,
    st.booleans(),
)
def test_any_cells(folder, rows, separator, options, regression):
    lines = [["y", "a"]] + [[str(number % 2), *row] for number, row in enumerate(rows)]
    (folder / "t.csv").write_text("\n".join(map(separator.join, lines)), encoding="utf-8")
    check_result_or_input_error(folder / "t.csv", options, regression)


@settings(max_examples=200)
@given(
    st.sampled_from(
        [
            CELLS,
            st.floats(),
            st.integers(),
            st.booleans(),
            st.dates(),
            st.datetimes(),
            st.decimals(),
            st.binary(),
        ]
    ).flatmap(lambda cells: st.lists(cells | st.none() | st.just([1]) | CELLS, min_size=2, max_size=2)),
    st.booleans(),
)
def test_any_dataframe(cells, as_target):
    frame = pd.DataFrame({"a": [0, 1], "y": cells} if as_target else {"a": cells, "y": [0, 1]})
    check_result_or_input_error(frame, {}, False)


@given(
    st.lists(st.tuples(FINITE, st.text('ab ,;"\né', max_size=5)), min_size=2, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_value_survives_any_dialect_and_owes_nothing_to_other_rows(folder, rows, separator, mark, encoding):
    text = io.StringIO()
    cells = [[repr(value).replace(".", mark), f"x{word}", row % 2] for row, (value, word) in enumerate(rows)]
    csv.writer(text, delimiter=separator).writerows([["a", "b", "y"], *cells])
    (folder / "t.csv").write_bytes(text.getvalue().encode(encoding))
    data = load_table(folder / "t.csv", DataSettings(target="y", decimal=mark, encoding=encoding), regression=False)
    assert data.inputs[:, 0].tolist() == [value for value, _ in rows]
    alone = pd.DataFrame({"a": [rows[-1][0]], "b": [f"x{rows[-1][1]}"]})
    assert read_table_inputs(alone, data.schema, SETTINGS).tobytes() == data.inputs[-1].tobytes()

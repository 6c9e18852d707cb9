import numpy as np
import pandas as pd
import pytest

from pbtune.data.settings import DataSettings
from pbtune.data.tables.table import load_table

ROWS = 300
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(size=ROWS),
        "kind": RANDOM.choice(list("abc"), ROWS),
        "y": RANDOM.integers(0, 2, ROWS),
    }
)


def warnings_of(frame, regression=False):
    return [each.text for each in load_table(frame, DataSettings(target="y"), regression=regression).warnings]


def test_ordinary_columns_raise_no_alarm():
    ordinary = {
        "income": RANDOM.choice(10**6, ROWS, replace=False),
        "year_built": RANDOM.integers(1950, 2020, ROWS),
        "response_time": RANDOM.random(ROWS),
        "paid": RANDOM.integers(0, 100, ROWS),
        "good_predictor": np.where(RANDOM.random(ROWS) < 0.9, TABLE.y, 1 - TABLE.y),
    }
    assert warnings_of(TABLE.assign(**ordinary)) == []


def test_repeats_among_few_possible_rows_are_chance():
    assert warnings_of(TABLE[["kind", "y"]]) == []


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("row", RANDOM.permutation(ROWS), "identifier"),
        ("name", [f"user-{row}" for row in range(ROWS)], "identifier"),
        ("patientId", RANDOM.integers(0, 50, ROWS), "identifier that rows share"),
        ("sold", pd.date_range("2024-01-01", periods=ROWS), "time"),
        ("sold", ["31/01/2024", "1/2/2024"] * (ROWS // 2), "time"),
        ("created_at", RANDOM.integers(1_600_000_000, 1_700_000_000, ROWS), "time"),
        ("outcome", np.where(TABLE.y, "won", "lost"), "copies the target"),
    ],
)
def test_a_suspicious_column_is_named_with_the_remedy(name, values, message):
    [warning] = warnings_of(TABLE.assign(**{name: values}))
    assert all(part in warning for part in (repr(name), message, "data.group" if "share" in message else "data.ignore"))


def test_a_regression_target_in_other_units_is_a_copy():
    [warning] = warnings_of(TABLE.assign(y=3 - 1000 * TABLE["size"]), regression=True)
    assert "'size' copies the target" in warning


def test_duplicates_are_found_behind_a_row_number():
    warnings = warnings_of(pd.concat([TABLE, TABLE[:100]]).assign(row=range(ROWS + 100)))
    assert any("100 of 400 rows" in warning for warning in warnings)


def test_labels_that_differ_only_in_case():
    [warning] = warnings_of(TABLE.assign(y=["Yes", "yes", "no"] * (ROWS // 3)))
    assert "'Yes', 'yes'" in warning

"""Columns that could make a statement false get a warning, and narrow it."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.dependence import findings_of
from benchmarks.synthetic_tables import Table
from pbtune.checks.findings import examine
from pbtune.data.seal import Sides
from pbtune.data.settings import DataSettings
from pbtune.data.sources import read_source
from pbtune.data.tables.frames import write_frame

ROWS = 300
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(size=ROWS),
        "kind": RANDOM.choice(list("abc"), ROWS),
        "y": RANDOM.integers(0, 2, ROWS),
    }
)


def warnings_of(frame, regression=False, **settings):
    return [each.text for each in findings_of(Table(frame, regression, settings)).warnings]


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
        ("outcome", np.where(TABLE.y, "won", "lost"), "a copy of it"),
    ],
)
def test_a_suspicious_column_is_named_with_the_remedy_and_narrows_the_statement(name, values, message):
    findings = findings_of(Table(TABLE.assign(**{name: values}), False))
    [warning] = [each.text for each in findings.warnings]
    assert all(part in warning for part in (repr(name), message, "data.group" if "share" in message else "data.ignore"))
    # A network takes any unknown name as it takes those of the bound rows, so the statement is true as it is.
    assert findings.population is None if name == "name" else repr(name) in findings.population


def test_an_ignored_time_still_limits_the_statement_to_its_period():
    findings = findings_of(Table(TABLE.assign(sold=pd.date_range("2024", periods=ROWS)), False, {"ignore": ("sold",)}))
    assert (findings.warnings, findings.population) == ([], "from the same period ('sold')")


def test_a_regression_target_in_other_units_is_a_copy():
    [warning] = warnings_of(TABLE.assign(y=3 - 1000 * TABLE["size"]), regression=True)
    assert "'size' gives the target away by its size" in warning


def test_labels_that_differ_only_in_case():
    [warning] = warnings_of(TABLE.assign(y=["Yes", "yes", "no"] * (ROWS // 3)))
    assert "'Yes', 'yes'" in warning


def test_an_unnamed_index_and_a_filled_column_both_give_the_target_away(tmp_path):
    frame = TABLE.sort_values("y", ignore_index=True).sample(150, random_state=0)
    frame.assign(desk=frame.kind.where(frame.y == 1)).to_csv(tmp_path / "a.csv")
    index, desk = warnings_of(tmp_path / "a.csv")
    assert ("'Unnamed: 0' gives" in index, "saved index" in index, "'desk' gives" in desk, "filled" in desk) == (
        True,
    ) * 4
    assert warnings_of(tmp_path / "a.csv", ignore=("Unnamed: 0", "desk")) == []


def test_a_column_that_only_some_rows_of_one_class_fill_gives_those_away():
    frame = TABLE.assign(y=np.arange(ROWS) % 5, refund=np.where(np.arange(ROWS) % 15 % 10 == 0, TABLE["size"], np.nan))
    [warning] = warnings_of(frame)
    assert "'refund' gives 1 of the 5 classes ('0') away by being filled" in warning
    [warning] = warnings_of(frame.fillna(0))
    assert "'refund' gives 1 of the 5 classes ('0') away by being 0 or not" in warning


def test_a_date_that_only_one_class_has_gives_it_away():
    [warning] = warnings_of(TABLE.assign(closed=np.where(TABLE.y, "2024-01-31", None)))
    assert "'closed' gives the target away by being filled" in warning


def test_a_column_that_only_rules_out_one_class_of_many_gives_nothing_away():
    labels = np.arange(ROWS) % 10
    assert warnings_of(TABLE.assign(y=labels, pixel=(labels > 0) * (np.arange(ROWS) % 7 > 0) * TABLE["size"])) == []


def test_an_index_that_numbers_shuffled_or_filtered_rows_raises_no_alarm():
    frame = TABLE.sort_values("y").reset_index(drop=True).rename_axis("id")
    assert warnings_of(frame.sample(frac=1, random_state=0)) == warnings_of(frame[frame["size"] > 0]) == []


def test_classes_of_one_row_each_are_given_away_by_no_column():
    assert warnings_of(TABLE.assign(y=[f"c{row}" for row in range(ROWS)])) == []


def test_many_columns_whose_gaps_mark_one_class_share_one_warning():
    labels = RANDOM.integers(12, size=600)
    answers = pd.DataFrame(RANDOM.integers(1, 4, (600, 20))).add_prefix("q").mask(pd.Series(labels == 0), axis=0)
    [warning] = warnings_of(answers.assign(y=labels))
    assert "1 of the 12 classes" in warning


def test_the_start_of_a_scale_is_no_gap():
    day = 2 * RANDOM.integers(12, size=600)
    height = 4 + day * RANDOM.uniform(0.5, 1.5, 600) + RANDOM.normal(0, 0.1, 600)
    assert warnings_of(pd.DataFrame({"day": day, "y": height}), regression=True) == []


def test_a_long_table_is_sampled_without_losing_a_rare_class():
    is_rare = np.arange(100_000) % 5000 == 7
    frame = pd.DataFrame({"x": RANDOM.random(100_000), "fee": np.where(is_rare, 1.5, np.nan), "y": is_rare})
    assert "'fee' gives the target away" in warnings_of(frame)[0]


def test_an_index_may_name_the_people_and_is_never_an_input(tmp_path):
    frame = TABLE.set_index(pd.Index(RANDOM.integers(50, size=ROWS), name="patient"))
    write_frame(frame, tmp_path / "frame.parquet")
    for source in (frame, tmp_path / "frame.parquet"):
        assert "'patient' looks like an identifier that rows share" in warnings_of(source)[0]
        assert warnings_of(source, group="patient") == []


def test_test_rows_that_copy_training_rows_are_warned_of(tmp_path):
    frame = TABLE.assign(weight=RANDOM.random(ROWS))
    frame[:50].to_csv(tmp_path / "test.csv", index=False)
    assert "50 of 50 test rows" in warnings_of(frame, test=str(tmp_path / "test.csv"))[0]


@pytest.mark.parametrize("other", ["OWN", "Own", "\uff4f\uff57\uff4e"])
def test_categories_that_are_spelt_alike_are_named(tmp_path, other):
    homes = np.resize(["own", "rent", "own", other], ROWS)
    TABLE.assign(home=homes).to_csv(tmp_path / "t.csv", index=False)
    settings = DataSettings(source="t.csv", target="y")
    source = read_source(settings, tmp_path, tmp_path, regression=False)
    rows = Sides(source, is_sealed=np.arange(ROWS) < 4).rows
    [warning] = examine(rows, settings).warnings
    assert "'home' has categories that differ only in their spelling, as in data rows 5 and 8" in warning.text
    assert "own" not in warning.text.lower()  # a certificate stores it
    assert any(f"('own' / {other!r})" in note for note in rows.notes)
    rows = Sides(source, is_sealed=homes == other).rows
    assert (examine(rows, settings).warnings, other in "".join(rows.notes)) == ([], False)


def test_spellings_that_are_read_as_one_category_raise_no_alarm():
    assert warnings_of(TABLE.assign(kind=np.resize(["TRUE", "true", "False", "NA", "na"], ROWS))) == []


@pytest.mark.parametrize(
    ("labels", "is_warned"),
    [
        (["['a']", "['a', 'b']"], True),
        (["['a' 'b']", "['c']"], True),
        (["[1]", "[2]", "[1, 2]"], True),
        (["a", "b", "a|b"], True),
        (["[0, 5]", "[6, 9]"], False),
        (["Paris, Texas", "Paris"], False),
        (["1", "5", "1,5"], False),
    ],
)
def test_several_labels_in_one_text_are_warned_of(labels, is_warned):
    found = warnings_of(TABLE.assign(y=RANDOM.choice(labels, ROWS)))
    assert any("several labels for a row" in each for each in found) == is_warned


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_ignored_column_may_hold_infinite_numbers():
    ratio = np.where(RANDOM.random(ROWS) < 0.2, np.inf, RANDOM.random(ROWS))
    assert warnings_of(TABLE.assign(ratio=ratio), ignore=("ratio",)) == []

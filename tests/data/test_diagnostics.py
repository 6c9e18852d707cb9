import re

import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune.data.dataset import Column, Dataset, Schema
from pbtune.data.diagnostics.data_warnings import add_warnings
from pbtune.data.settings import DataSettings
from pbtune.data.sources import is_at_hand, load_dataset
from pbtune.data.tables.frames import write_frame
from pbtune.data.tables.table import load_table
from tests.data import synthetic_tables

ROWS = 300
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(size=ROWS),
        "kind": RANDOM.choice(list("abc"), ROWS),
        "y": RANDOM.integers(0, 2, ROWS),
    }
)


def caveats_of(frame, regression=False, by=(), **settings):
    named = dict.fromkeys(by, "claims.by") | ({settings["group"]: "data.group"} if "group" in settings else {})
    return load_table(frame, DataSettings(target="y", **settings), regression=regression, named=named).warnings


def warnings_of(frame, regression=False, **settings):
    return [each.text for each in caveats_of(frame, regression, **settings)]


def visits(people=100, each=20):
    """A person's rows are nearly the same, and their label is the flip of a coin."""
    random, who = np.random.default_rng(0), np.repeat(np.arange(people), each)
    inputs = random.normal(size=(people, 12))[who] + 0.1 * random.normal(size=(len(who), 12))
    return pd.DataFrame(inputs).add_prefix("x").assign(mrn=who, y=random.integers(2, size=people)[who])


def table_of(inputs, targets):
    """Without the reader, which takes longer than the warnings do."""
    columns = tuple(Column(f"x{each}", "number") for each in range(inputs.shape[1]))
    schema = Schema(kind="table", shape=(len(columns),), classes=("a", "b"), columns=columns)
    return Dataset(inputs=inputs.astype(float), targets=targets, schema=schema)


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


@pytest.mark.parametrize("make", [*synthetic_tables.FAULTY, *synthetic_tables.SOUND])
def test_seeded_tables_get_the_warning_that_they_deserve_and_no_other(make):
    for seed in range(3):
        case = make(np.random.default_rng(seed))
        found = caveats_of(case.frame, case.regression, **case.settings)
        assert [each.id for each in found] == (
            [synthetic_tables.FAULTY[make]] if make in synthetic_tables.FAULTY else []
        )
        assert all("'c'" in each.text or "c" not in case.frame for each in found)


@pytest.mark.parametrize("ignore", [(), ("mrn",)])
def test_a_persons_column_is_named_with_what_the_rows_are_worth(ignore):
    [warning] = warnings_of(visits(), ignore=ignore)
    assert all(part in warning for part in ("'mrn'", "data.group", "about 100 independent rows"))
    assert warnings_of(visits(), ignore=ignore, group="mrn") == []


def test_people_who_are_numbered_class_by_class_are_told_from_a_score_that_sets_the_class():
    frame = TABLE.assign(number=np.arange(ROWS) // 5, y=np.arange(ROWS) // 150)
    assert "'number' looks like an identifier that rows share" in warnings_of(frame, ignore=("number",))[0]
    score = np.random.default_rng(0).integers(60, size=ROWS)
    assert warnings_of(TABLE.assign(score=score, y=score // 30), ignore=("score",)) == []


def test_a_group_that_is_finer_than_the_person_does_not_cover_them():
    [warning] = warnings_of(visits().assign(visit=np.arange(2000) // 2), group="visit")
    assert all(part in warning for part in ("Column 'mrn'", "in 1,000 groups", "in place of 'visit'"))


def test_copies_matter_only_across_groups():
    twice = pd.concat([TABLE.assign(who=range(ROWS))] * 2)
    assert warnings_of(twice, group="who") == []
    assert "300 of 600 rows" in warnings_of(twice.assign(who=range(2 * ROWS)), group="who")[0]


def test_near_copies_are_shown_by_an_example():
    [warning] = warnings_of(visits().drop(columns="mrn"))
    first, second = (int(row.replace(",", "")) - 1 for row in re.search(r"rows (\S+) and (\S+),", warning).groups())
    assert (first // 20, "data.group" in warning) == (second // 20, True)


def test_an_unused_array_may_name_the_people(tmp_path):
    frame = visits()
    np.savez(tmp_path / "a.npz", x=frame.filter(like="x"), y=frame.y, who=[f"p{each}" for each in frame.mrn])
    [warning] = load_dataset(DataSettings(source="a.npz"), tmp_path, tmp_path, regression=False).warnings
    assert "'who' looks like an identifier that rows share" in warning.text
    assert not load_dataset(DataSettings(source="a.npz", group="who"), tmp_path, tmp_path, regression=False).warnings


@pytest.mark.parametrize(("shape", "dtype"), [((10,), np.float32), ((8, 8, 3), np.uint8)])
def test_copies_of_a_rare_class_are_found_in_arrays_and_images(tmp_path, shape, dtype):
    inputs, labels = np.random.default_rng(0).uniform(0, 255, (4000, *shape)).astype(dtype), np.arange(4000) < 20
    rows = np.r_[:4000, :20, :20]
    np.savez(tmp_path / "a.npz", x=inputs[rows], y=labels[rows].astype(int))
    [warning] = load_dataset(DataSettings(source="a.npz"), tmp_path, tmp_path, regression=False).warnings
    assert "Every row of class '1' has copies: of 60 rows, only 20 are different" in warning.text


def test_copies_in_a_small_subgroup_matter_to_a_claim_about_it():
    frame = visits(2000, 1).drop(columns="mrn").assign(site=["far"] * 20 + ["near"] * 1980)
    frame = pd.concat([frame, frame[:20]])
    assert warnings_of(frame) == []
    assert "Every row whose 'site' is 'far' has copies" in warnings_of(frame, by=["site"])[0]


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
    assert "'refund' gives the target away by being filled" in warning
    [warning] = warnings_of(frame.fillna(0))
    assert "'refund' gives the target away by being 0 or not" in warning


def test_a_date_that_only_one_class_has_gives_it_away():
    [warning] = warnings_of(TABLE.assign(closed=np.where(TABLE.y, "2024-01-31", None)))
    assert "'closed' gives the target away by being filled" in warning


def test_a_column_that_only_rules_out_one_class_of_many_gives_nothing_away():
    labels = np.arange(ROWS) % 10
    assert warnings_of(TABLE.assign(y=labels, pixel=(labels > 0) * (np.arange(ROWS) % 7 > 0) * TABLE["size"])) == []


def test_near_copies_of_a_few_rows_do_too_little_to_be_warned_of():
    frame = visits(2000, 1).drop(columns="mrn")
    copies = frame.assign(x0=frame.x0 + 0.01)
    assert [len(warnings_of(pd.concat([frame, copies[:count]]))) for count in (200, 1000)] == [0, 1]


@pytest.mark.parametrize("reader", [1, 2])
def test_an_index_may_name_the_people_and_is_never_an_input(tmp_path, reader):
    frame = visits().set_index("mrn")
    write_frame(frame, tmp_path / "frame.parquet")
    for source in (frame, tmp_path / "frame.parquet"):
        data = load_table(source, DataSettings(target="y", reader=reader), regression=False)
        assert (data.schema.shape, [each.text[:12] for each in data.warnings]) == ((12,), ["Column 'mrn'"])
        assert warnings_of(source, group="mrn", reader=reader) == []


def test_an_index_that_numbers_shuffled_or_filtered_rows_raises_no_alarm():
    frame = TABLE.sort_values("y").reset_index(drop=True).rename_axis("id")
    assert warnings_of(frame.sample(frac=1, random_state=0)) == warnings_of(frame[frame["size"] > 0]) == []


def test_classes_of_one_row_each_are_given_away_by_no_column():
    assert warnings_of(TABLE.assign(y=[f"c{row}" for row in range(ROWS)])) == []


def test_thousands_of_columns_raise_no_false_alarm_and_hide_no_fault():
    random = np.random.default_rng(0)
    inputs, who = random.integers(random.integers(2, 200, 5000), size=(300, 5000)), random.permutation(300) // 4
    inputs, labels = np.where(random.random((300, 5000)) < random.random(5000), np.nan, inputs), who % 7 % 2
    assert add_warnings(table_of(inputs, labels)).warnings == []
    inputs[:, 3000], inputs[:, 4000] = random.permutation(75)[who], np.where(labels, 1, np.nan)
    found = add_warnings(table_of(inputs, labels)).warnings
    assert [each.text.split()[1] for each in found] == ["'x3000'", "'x4000'"]


def test_a_long_table_is_sampled_without_losing_pairs_or_a_rare_class():
    random = np.random.default_rng(0)
    inputs, who = random.normal(size=(100_000, 3)), random.permutation(100_000) // 2
    ignored = [(Column("who", "category"), who.astype(float))]
    [pairs] = add_warnings(table_of(inputs, who % 2), ignored=ignored).warnings
    inputs[who >= 10, 0] = np.nan
    [filled] = add_warnings(table_of(inputs, (who < 10).astype(int))).warnings
    assert ("about 50,000 independent" in pairs.text, "'x0' gives the target away" in filled.text) == (True, True)


@pytest.mark.parametrize("is_index", [False, True])
def test_certify_sees_people_in_the_errors_of_a_model(tmp_path, is_index):
    random, who = np.random.default_rng(0), np.arange(2000) // 20
    truth = random.integers(2, size=2000)
    frame = pd.DataFrame({"mrn": who, "y": truth, "guess": truth ^ (random.random(100) < 0.2)[who]})
    frame, ignore = (frame.set_index("mrn"), []) if is_index else (frame, ["mrn"])
    stated = pbtune.certify(frame, predictions="guess", target="y", ignore=ignore, out=tmp_path / "out").certificate
    assert (stated["warning_ids"], "'mrn'" in stated["warnings"][0]) == (["shared-identifier"], True)


PARKINSONS = {"source": "tables/parkinsons.csv", "target": "total_UPDRS", "ignore": ("motor_UPDRS",)}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"source": "tables/adult.csv", "target": "Income"}, []),
        ({"source": "tables/adult.csv", "target": "Income", "ignore": ("FNLWGT", "Country")}, []),  # rows repeat
        ({"source": "tables/california-housing.csv", "target": "median_house_value"}, []),
        ({"source": "tables/letter.csv", "target": "letter"}, []),
        ({"source": "tables/banking77.csv", "target": "category"}, ["'text' looks like free text"]),
        ({"source": "tables/banking77.csv", "target": "category", "text": ("text",)}, []),
        ({"source": "tables/phoneme.csv", "target": "sound"}, []),  # its few near-copies barely help a network
        (PARKINSONS, ["'subject#' looks like an identifier that rows share"]),
        (PARKINSONS | {"ignore": ("motor_UPDRS", "subject#")}, ["'subject#'"]),
        (PARKINSONS | {"group": "subject#"}, []),
        ({"source": "digits"}, ["13 writers"]),
        ({"source": "mnist", "root": "."}, []),
        ({"source": "fashion-mnist", "root": "/usr/share/datasets"}, []),
    ],
)
def test_public_data_draws_no_warning_that_is_wrong(public_data, tmp_path, settings, expected):
    settings = DataSettings(**settings)
    if not is_at_hand(settings, public_data):
        pytest.skip(f"{settings.source} is not installed")
    regression = settings.target in ("median_house_value", "total_UPDRS")
    data = load_dataset(settings, public_data, tmp_path, regression=regression, download=False)
    found = data.warnings if settings.target else add_warnings(data).warnings  # as if they were a user's own images
    assert len(found) == len(expected)
    assert all(part in each.text for part, each in zip(expected, found, strict=True))

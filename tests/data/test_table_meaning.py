"""A row means one thing wherever it stands, and a table means what its source declares."""

import csv
import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pbtune.common.caveats import WarningId
from pbtune.data.dataset import category_code
from pbtune.data.new_rows import fitted_schema
from pbtune.data.preprocessing import NumberStep
from pbtune.data.settings import DataSettings
from pbtune.data.sources import read_inputs
from pbtune.data.tables.frames import write_frame
from pbtune.data.tables.proposal import propose
from pbtune.data.tables.table import load_table, read_table_inputs
from pbtune.errors import InputError
from tests.support import load_dataset

pytestmark = pytest.mark.filterwarnings("ignore:This study keeps reader 1")
SETTINGS = DataSettings(target="y")
GERMAN = 'price,rate,y\n2.500,"0,5",a\n"1.234,5","2,125",b\n'
ENGLISH = "price,rate,y\n2.500,0.5,a\n1234.5,2.125,b\n"
WHOLE = "price,rate,y\n2500,1,a\n1234,2,b\n"
BARE = "6,48.5,red,1\n7,54.6,blue,1\n4,40.7,red,0\n6,41.5,blue,0\n"


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return save


def load(source, regression=False, **settings):
    return load_table(source, replace(SETTINGS, **settings), regression=regression)


def kinds(data):
    return {column.name: column.kind for column in data.schema.columns}


def misreadings(data):
    return " ".join(each.text for each in data.warnings if each.id is WarningId.MISREAD_TABLE)


@pytest.mark.parametrize("seed", range(16))
def test_a_row_alone_reads_as_it_does_in_its_table(tmp_path, seed):
    choose, mark = random.Random(seed).choice, ".,"[seed % 2]
    separator, encoding = ",;\t|"[seed // 2 % 4], ("utf-8", "cp1251")[seed // 8]
    marks = str.maketrans(".,", mark + ",."[seed % 2])
    spellings = {
        "big": [each.translate(marks) for each in ("2,500", "1,234.5", "12,000", "7", "", "1,234,567")],
        "small": [each.translate(marks) for each in ("2.500", "1.288", "0.5", "-3.125", "NA")],
        "whole": ["1", "20", "?"],
        "code": ["007", "7.0", "A7", "B 8", "x", "y y", "z"],
        "flag": ["TRUE", "false", ""],
        "day": ["2024-01-02", "2024-01-02T00:00:00", "01/02/2024"],
        "town": ["Новосибирск", "Екатеринбург", "я", "Уфа"],
    }
    names = [*spellings, "y"]
    rows = [[*map(choose, spellings.values()), "ab"[row % 2]] for row in range(40)]

    def written(*chosen):
        with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator).writerows([names, *chosen])
        return tmp_path / "t.csv"

    settings = replace(SETTINGS, categorical=("code",))
    data = load_table(written(*rows), replace(settings, encoding=encoding), regression=False)
    assert data.inputs[:, 0][[row[0] == spellings["big"][0] for row in rows]].max() == 2500
    for row, expected in zip(rows[:10], data.inputs, strict=False):
        for alone in (written(row), pd.DataFrame([row], columns=names)):
            np.testing.assert_array_equal(read_table_inputs(alone, data.schema, settings), [expected])


@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        (GERMAN, "price,rate\n2.500,1\n", [2500, 1]),
        (GERMAN, "price,rate\n2500.5,0.25\n", [2500.5, 0.25]),
        (GERMAN, "price,rate\n2500.5,2.125\n", [2500.5, 2.125]),
        (GERMAN, pd.DataFrame({"price": [2.125], "rate": [2.125]}), [2.125, 2.125]),
        (GERMAN, "price,rate\n2.500,0.25\n", "'2.500' may have.*decimal point, but the original table had a comma"),
        (GERMAN, "price,rate\n1,2.125\n", "'2.125' may have three decimals"),
        (WHOLE, "price,rate\n2.500,1\n", [2.5, 1]),
        (WHOLE, "price;rate\n2.500;0,5\n", [2500, 0.5]),
        (WHOLE, "price;rate\n2.500;1\n", "'2.500' may have three decimals"),
        (ENGLISH, "price;rate\n2.500;1\n", [2.5, 1]),
        (ENGLISH, "price;rate\n2,500;0,5\n", [2.5, 0.5]),
        (ENGLISH, "price;rate\n2,500;1\n", "'2,500' may have three decimals"),
        (ENGLISH, "price;rate\n2.500;0,5\n", "'2.500' may have.*decimal comma, but"),
    ],
)
def test_a_number_keeps_its_meaning_or_is_refused(save, training, later, expected):
    schema = load(save(training)).schema
    later = save(later, "new.csv") if isinstance(later, str) else later
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_table_inputs(later, schema, SETTINGS)
    else:
        assert read_table_inputs(later, schema, SETTINGS).tolist() == [expected]


def test_a_test_table_reads_its_target_as_training_did(save):
    test = save("x,y\n1,2.500\n", "test.csv")
    data = load(save('x,y\n1,3.500\n2,"1.234,5"\n'), regression=True, test=str(test))
    assert data.targets.tolist() == [3500, 1234.5, 2500]


def test_reader_1_refuses_new_rows_whose_mark_it_would_have_to_guess(save):
    data = load(save(GERMAN), reader=1)
    assert "in 'price' it read 2.500 as 2500" in misreadings(data)
    with pytest.raises(InputError, match="no record of its decimal mark.*row 2, column 'price'"):
        read_table_inputs(save("price,rate\n2.500,1\n"), data.schema, replace(SETTINGS, reader=1))
    of_small_values = fitted_schema(data.schema, [NumberStep(2.0, False, 2.0, 1.0)] * 2, 100)
    rows = read_table_inputs(save("price,rate\n2.500,1\n"), of_small_values, replace(SETTINGS, reader=1))
    assert rows.tolist() == [[2.5, 1]]
    assert not load(save(ENGLISH), reader=1).warnings


@pytest.mark.parametrize(
    ("content", "target"),
    [
        (BARE, "1"),
        (BARE, "4"),
        (BARE.replace(",", ";").replace(".", ","), "4"),
        ("A title\n\n" + BARE, "4"),
        ("Ann,23,?,yes\nBob,41,170,no\nCy,19,182,yes\n", "yes"),
        ("x,s,e\nb,s,p\nx,y,e\n", "e"),
        ("5,6,yes\n3,9,no\n8,4,yes\n", "3"),
        ("1950,1980,0.5\n1961,1990,0.7\n1944,1971,0.2\n", "3"),
    ],
)
def test_a_table_that_seems_to_have_no_header_is_refused(save, content, target):
    with pytest.raises(InputError, match="data.header: .* seems to have no header"):
        load(save(content), target=target)


@pytest.mark.parametrize(
    ("header", "target"), [("0,1,2,3", "3"), ("2019,2020,colour,2021", "2021"), ("6,45,colour,y", "y")]
)
def test_a_header_of_numbers_is_still_a_header(save, header, target):
    assert len(load(save(f"{header}\n{BARE}"), target=target).targets) == 4
    assert len(load(save(BARE), target="1", header=True).targets) == 3


@pytest.mark.parametrize(("names", "largest"), [([0, 1, 2, 3], 5), ([1990, 2000, 2005], 4000), ([2021, 2020], 4000)])
def test_counts_and_years_are_a_header_even_above_numbers_of_their_size(save, names, largest):
    frame = pd.DataFrame(np.random.default_rng(0).integers(largest, size=(40, len(names))), columns=names)
    assert len(load(save(frame.to_csv(index=False)), regression=True, target=str(names[-1])).targets) == 40


def test_columns_that_are_read_together_read_as_each_does_alone(save, monkeypatch):
    path = save("a;b;c;d;e;y\n1,5;x;007;2.500;;a\n2.500;1,5; 7;?;x;b\n3;x;8;1.234,5;y;a\n")
    together = load(path, categorical=("b",))
    monkeypatch.setattr("pbtune.data.tables.cells._STACKED_CELLS", 0)
    alone = load(path, categorical=("b",))
    np.testing.assert_array_equal(together.inputs, alone.inputs)
    assert (together.schema, together.notes) == (alone.schema, alone.notes)


def test_a_table_without_a_header_keeps_every_row_and_predicts_by_position(save):
    settings = replace(SETTINGS, target="2", header=False)
    data = load_table(save("A title\n" + BARE), settings, regression=True)
    assert (data.targets.tolist(), data.schema.target) == ([48.5, 54.6, 40.7, 41.5], "column 2")
    expected = [[4, category_code("red"), 0]]
    for text in ("4,40.7,red,0\n", "4,red,0\n", "column 4,column 3,column 1\n0,red,4\n"):
        assert read_table_inputs(save(text), data.schema, settings).tolist() == expected
    assert read_table_inputs(pd.DataFrame([[4, 1.5, "red", 0]]), data.schema, settings).tolist() == expected
    with pytest.raises(InputError, match="has 2 columns and no header"):
        read_table_inputs(save("4,red\n"), data.schema, settings)
    proposal = propose(save(BARE), None)
    assert proposal == propose(save(BARE), "4")
    assert (proposal.target, proposal.is_quantity, proposal.has_header) == ("column 4", False, False)


def test_a_value_in_a_later_row_is_not_taken_for_the_name_of_a_column(save):
    with pytest.raises(InputError, match="no such column"):
        load(save("a,b,c,d\n" + BARE * 2), target="7", header=True)


@pytest.mark.parametrize("header", ["", "town"])
def test_an_only_column_is_not_split_at_its_spaces(save, header):
    settings = replace(SETTINGS, target="y" if header else "2", header=bool(header))
    data = load_table(save(f"{header and 'town,y'}\nOld Port,a\nRye,b\n"), settings, regression=False)
    assert read_table_inputs(save(f"{header}\nOld Port\n"), data.schema, settings).tolist() == data.inputs[:1].tolist()


def test_reader_1_loses_the_first_row_and_says_so(save):
    data = load(save(BARE), target="1", reader=1)
    assert len(data.targets) == 3
    assert "takes row 1 for the header" in misreadings(data)


def test_a_folder_of_parts_is_one_table(tmp_path):
    frame = pd.DataFrame({"a": np.arange(24.0), "site": ["a/b"] * 12 + ["c"] * 12, "y": [0, 1] * 12})
    (parts := tmp_path / "parts").mkdir()
    for number in range(12):
        frame[2 * number : 2 * number + 2].to_parquet(parts / f"part-{number}.snappy.parquet", index=False)
    for name in ("_SUCCESS", ".part-0.snappy.parquet.crc", "_metadata"):
        (parts / name).touch()
    frame.to_parquet(tmp_path / "hive", partition_cols=["site"], index=False)
    expected = load(frame, regression=True)
    for name in ("parts", "hive"):
        settings = replace(SETTINGS, source=name)
        assert load_dataset(settings, tmp_path, tmp_path, regression=True).fingerprint() == expected.fingerprint()
        np.testing.assert_array_equal(read_inputs(tmp_path / name, expected.schema, settings)[0], expected.inputs)
    frame.rename(columns={"a": "b"}).to_parquet(parts / "part-12.parquet")
    with pytest.raises(InputError, match="only one has 'a', 'b'"):
        load(parts)
    frame.to_parquet(parts / "test-00000.parquet")
    with pytest.raises(InputError, match="several splits"):
        load(parts)


@pytest.fixture
def typed():
    columns = {
        "region": pd.Categorical(["11", "24", "11", "75"]),
        "grade": pd.Categorical([1, 2, 3, 1], ordered=True),
        "wait": pd.to_timedelta([1, 2, None, 90], "m"),
        "y": [0, 1, 0, 1],
    }
    return pd.DataFrame(columns, index=pd.Index([7, 3, 3, 9], name="patient"))


def test_declared_types_are_heeded(typed, tmp_path):
    typed.to_parquet(tmp_path / "t.parquet")
    write_frame(typed, tmp_path / "stored.parquet")
    for source in (typed, tmp_path / "t.parquet", tmp_path / "stored.parquet"):
        data = load(source)
        assert (kinds(data), data.warnings) == ({"region": "category", "grade": "category", "wait": "number"}, [])
        np.testing.assert_array_equal(data.inputs[:, 2], [60, 120, np.nan, 5400])
        np.testing.assert_array_equal(read_table_inputs(typed[3:], data.schema, SETTINGS), data.inputs[3:])
    assert propose(tmp_path / "t.parquet", None).target == "y"
    assert kinds(load(tmp_path / "t.parquet", numeric=("grade", "patient"))).keys() >= {"grade", "patient"}
    grouped = replace(SETTINGS, source="t.parquet", group="patient")
    assert len(load_dataset(grouped, tmp_path, tmp_path, regression=False).groups.names) == 3


def test_reader_1_ignores_declared_types_and_says_so(typed, tmp_path):
    typed.to_parquet(tmp_path / "t.parquet")
    data = load(tmp_path / "t.parquet", reader=1)
    assert kinds(data) == {"region": "number", "grade": "number", "wait": "category", "patient": "number"}
    assert "'region', 'grade', 'wait', 'patient'" in misreadings(data)


def test_classes_have_the_names_and_the_order_that_the_source_declares(tmp_path):
    about = {"info": {"features": {"x": {"_type": "Value"}, "y": {"names": ["spam", "ham"], "_type": "ClassLabel"}}}}
    table = pa.table({"x": [1, 2, 3], "y": [1, 0, 1]}, metadata={"huggingface": json.dumps(about)})
    pq.write_table(table, path := tmp_path / "t.parquet")
    data = load(path, test=str(path))
    assert (data.schema.classes, data.targets.tolist()) == (("spam", "ham"), [1, 0, 1] * 2)
    assert load(path, reader=1).schema.classes == ("0", "1")


@pytest.mark.parametrize(
    "column",
    [
        [1, "two", "three", None],
        pd.cut([1.0, 2, 3, np.nan], 2),
        pd.interval_range(0, 4),
        pd.period_range("2024-01", periods=4, freq="M"),
        pd.date_range("2024-01-01", periods=4, tz="UTC"),
        pd.arrays.SparseArray([0, 1.5, 0, 0]),
        pd.array([True, None, False, True]),
    ],
    ids=lambda column: type(column).__name__,
)
def test_a_stored_dataframe_reads_as_its_csv_does(tmp_path, column):
    frame = pd.DataFrame({"extra": column, "y": [0, 1, 0, 1]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    write_frame(frame, tmp_path / "t.parquet")
    data = load(tmp_path / "t.parquet")
    assert data.fingerprint() == load(tmp_path / "t.csv").fingerprint()
    np.testing.assert_array_equal(read_table_inputs(frame, data.schema, SETTINGS), data.inputs)


def test_a_stored_column_of_lists_is_refused_unless_it_is_ignored(tmp_path):
    write_frame(pd.DataFrame({"extra": [[1], {}], "x": [1, 2], "y": [0, 1]}), tmp_path / "t.parquet")
    assert kinds(load(tmp_path / "t.parquet", ignore=("extra",))) == {"x": "number"}
    with pytest.raises(InputError, match="the DataFrame, row 0, column 'extra' holds several values.*data.ignore"):
        load(tmp_path / "t.parquet")


def test_all_columns_that_cannot_be_read_are_named_at_once(save):
    content = "children,ticket,cost,size,y\n0,4209,$5,1,a\n3+,AB 61,$7,inf,\n1,17,$9,2,b\n"
    with pytest.raises(InputError, match=r"(?s)4 columns.*'ticket'.*'cost'.*'size'.*missing target"):
        load(save(content))
    with pytest.raises(InputError, match="'tiket'.*no such column, nor 'kost'"):
        load(save(content), ignore=("tiket", "kost"))
    mended = load(save(content.replace("inf,", "3,b")), ignore=("ticket", "cost"))
    assert kinds(mended) == {"children": "category", "size": "number"}

import bz2
import gzip
import lzma
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pbtune.data import limits
from pbtune.data.dataset import category_code
from pbtune.data.settings import DataSettings
from pbtune.data.tables.table import is_table, load_table, read_number_column, read_table_inputs
from pbtune.data.text_encoding import read_as_stored
from pbtune.errors import InputError

CLEAN = "town,price,rooms,label\nZürich,1234.5,3,yes\nOld Port,-0.25,,no\n,7.125,12,yes\nZürich,80,1,no\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SETTINGS = DataSettings(target="label")


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def load(save):
    def load(content, regression=False, name="table.csv", **settings):
        return load_table(save(content, name), replace(SETTINGS, **settings), regression=regression)

    return load


def assert_same(left, right):
    np.testing.assert_array_equal(left, right, strict=True)


def test_a_clean_table_gives_these_rows(load):
    data = load(CLEAN)
    zurich, port = category_code("Zürich"), category_code("Old Port")
    rows = [[zurich, 1234.5, 3], [port, -0.25, np.nan], [np.nan, 7.125, 12], [zurich, 80, 1]]
    assert_same(data.inputs, np.array(rows))
    assert_same(data.targets, np.array([1, 0, 1, 0]))
    assert data.schema.classes == ("no", "yes")
    assert [column.kind for column in data.schema.columns] == ["category", "number", "number"]
    assert "rooms: number, 1 missing (empty)" in data.notes


DIALECTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "exponent and minus sign": CLEAN.replace("1234.5", "+1.2345E3").replace("-", "\u2212"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "spaces": CLEAN.replace(",", " , ").replace("Old Port", '"Old\u00a0Port"'),
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "label,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n  \n,,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "missing words": CLEAN.replace(",,", ",N/A,").replace("\n,", "\n?,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_dialect_changes_nothing(load, save, dialect):
    clean = load(CLEAN)
    assert load(DIALECTS[dialect]).fingerprint() == clean.fingerprint()
    assert_same(read_table_inputs(save(DIALECTS[dialect]), clean.schema, SETTINGS), clean.inputs)


def test_other_formats_keep_the_fingerprint(load, save, tmp_path):
    frame = pd.read_csv(save(CLEAN)).set_axis([5, 3, 9, 4])
    frame.astype({"town": "category", "price": "float32"}).to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "")
    for source in (tmp_path / "t.parquet", tmp_path / "t.xlsx", tmp_path / "t.zip", frame):
        assert load_table(source, SETTINGS, regression=False).fingerprint() == load(CLEAN).fingerprint()


ENCODED_WORDS = [("cp1252", "Zürich"), ("cp932", "東京"), ("utf-16", "Bern"), ("utf-16-be", "Bern"), ("utf-32", "Уфа")]


@pytest.mark.parametrize(("encoding", "word"), ENCODED_WORDS)
def test_another_encoding_than_utf8_must_be_named(load, save, encoding, word):
    text = CLEAN.replace("Zürich", word)
    with pytest.raises(InputError, match=r"data.encoding.*cp1252 or utf-16.*--encoding"):
        load(text.encode(encoding))
    data = load(text.encode(encoding), encoding=encoding)
    assert data.inputs[0, 0] == category_code(word)
    for later in (text.encode(encoding), text):
        assert_same(read_table_inputs(save(later), data.schema, SETTINGS), data.inputs)


@pytest.mark.parametrize(("encoding", "word"), [*ENCODED_WORDS, ("cp1251", "Уфа")])
def test_the_stored_hash_tells_which_encoding_was_guessed(load, save, encoding, word):
    text = CLEAN.replace("Zürich", word)
    sha256, path = load(text).fingerprint(), save(text.encode(encoding))
    read = partial(load_table, path, regression=False)
    data = read_as_stored(read, SETTINGS, lambda found: found.fingerprint() == sha256, None)
    assert data.inputs[0, 0] == category_code(word)
    with pytest.raises(InputError, match="data.encoding"):
        read_as_stored(read, SETTINGS, lambda found: False, None)


def test_what_is_skipped_is_noted(load):
    note = load("Sales\n\n" + CLEAN.replace("\n", ",\n") + "\n").notes[0]
    assert all(part in note for part in ("header in row 3", "'Sales'", "1 empty row", "1 column with no name"))
    assert "empty row" not in load(CLEAN).notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("80", "about 80"),
            r"row 5, column 'price': 'about 80' is not a number.*data.categorical",
        ),
        (CLEAN.replace("80", "inf"), r"row 5, column 'price': 'inf' is not a finite"),
        (CLEAN.replace("80", "1e999"), r"row 5, column 'price'.* not a finite"),
        (CLEAN.replace("80", '"80,5"'), r"row 5, column 'price': '80,5' has a decimal comma"),
        ("x;label\n7;a\n1.234;b\n", r"data.decimal.*row 3, column 'x': '1.234'"),
        ('x,label\n"1,234",a\n7,b\n', r"data.decimal.*row 2, column 'x': '1,234'"),
        ("x,label\n$5,a\n$7.50,b\n", r"row 2, column 'x': '\$5' is a number with a unit"),
        (CLEAN.replace("12,yes", "12,"), r"row 4, column 'label': '' is a missing target"),
        (CLEAN.replace("12,yes", "12,None"), r"row 4.*'None' is a missing target.*data.missing"),
        (CLEAN.replace("Old Port", "Old, Port"), "row 3 has 5 cells, but the header has 4"),
        (CLEAN.replace("12,yes", "12"), "row 4 has 3 cells"),
        (CLEAN.replace("12,yes", "1,2,"), "row 4 has 5 cells"),
        (CLEAN.replace("12,yes", '12,"yes'), "row 4: a quote"),
        (CLEAN.replace("1,no", '1,"no'), "row 5: a quote"),
        (CLEAN.replace("yes", '"yes'), "row 2: a quote"),
        (CLEAN.replace("rooms", "price "), "column 2 and column 3 'price'"),
        (CLEAN + CLEAN, "row 6 repeats the header"),
        (CLEAN + "Total,1321,16,no\n", "row 6.*summary"),
        (CLEAN.replace("\n", ",\n").replace("1,no,", "1,no,check"), "row 5.*no name"),
        (CLEAN.replace("label", "lable"), "data.target.*Did you mean 'lable'"),
        (CLEAN.replace("no", "yes"), "only the label 'yes'"),
        ("x,label\n" + "".join(f"1,{i}.5\n" for i in range(30)), "task: regression"),
        ("x,label\n" + "".join(f"{i},a\nunknown,b\n" for i in range(30)), "row 3.*'unknown' is not a"),
        ("x,label\n", "no rows"),
        ("label\na\nb\n", "no column besides"),
        ("", "empty"),
        (bytes(range(1, 256)) * 4, "not a text file"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (CLEAN.replace("Zürich", "Züüüürich").encode() + b"\xff,1,1,no\n", "row 6 is not valid utf-8"),
        (CLEAN.replace("Old Port", "x" * 200_000), "row 3: a cell is longer"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 and "\n" not in value else "",
)
def test_a_fault_is_named_with_its_place(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": None}, "data.target.*'town'"),
        ({"ignore": ("twon",)}, "data.ignore.*Did you mean 'town'"),
        ({"ignore": ("label",)}, "is the target"),
        ({"numeric": ("town",)}, "row 2, column 'town'"),
        ({"numeric": ("rooms",), "categorical": ("rooms",)}, "also under"),
        ({"decimal": ","}, "data.decimal.*row 2"),
        ({"encoding": "zip"}, "data.encoding"),
        ({"encoding": "ascii"}, "row 2 is not valid ascii"),
        ({"separator": ",,"}, "data.separator"),
        ({"header_row": 99}, "data.header_row"),
        ({"regression": True}, "row 2, column 'label': 'yes' is not a number"),
    ],
)
def test_a_wrong_setting_is_named(load, settings, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN, **settings)


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [
        ("x;label\n1.234;a\n7;b\n", ".", 1.234),
        ("x;label\n1.234;a\n7;b\n", ",", 1234),
        ("x;y;label\n1.234;0,5;a\n7;1;b\n", None, 1234),
        ("x;label\n1,234;a\n0,5;b\n", None, 1.234),
        ("x,label\n1.234,a\n7,b\n", None, 1.234),
        ('x,label\n"1,234",a\n"1,234,567",b\n', None, 1234),
    ],
)
def test_an_ambiguous_number_follows_the_evidence(load, content, decimal, value):
    assert load(content, decimal=decimal).inputs[0, 0] == value


def test_settings_change_how_columns_are_read(load):
    content = 'A "title\nzip,note,size,label\n02134,x,-999.0,None\nNA,y,2,Mild\n'
    data = load(content, header_row=2, categorical=("ZIP",), ignore=("note",), missing=("-999",))
    assert_same(data.inputs, np.array([[category_code("2134"), np.nan], [category_code("NA"), 2]]))
    assert data.schema.classes == ("Mild", "None")
    assert "note: ignored" in data.notes


def test_labels_keep_their_spelling_and_sort_as_numbers(load):
    assert load("x,label\n1,10\n2, 02\n3,9\n").schema.classes == ("02", "9", "10")


def test_a_workbook_number_keeps_its_point_among_decimal_commas(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for title in ("2023", "2024"):
        sheet = book.create_sheet(title)
        for row in (["x", "label"], [1.234, 1], ["0,5", 2]):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="data.sheet.*'2023', '2024'"):
        load_table(tmp_path / "t.xlsx", SETTINGS, regression=False)
    data = load_table(tmp_path / "t.xlsx", replace(SETTINGS, sheet="2024"), regression=False)
    assert data.inputs.tolist() == [[1.234], [0.5]]
    assert data.schema.classes == ("1", "2")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_a_file_in_another_format_than_its_name_is_refused(load, name):
    with pytest.raises(InputError, match="cannot be read"):
        load(CLEAN, name=name)


def test_a_test_table_follows_the_training_schema(load, save):
    def with_test(content):
        return load(CLEAN, test=str(save(content, "test.csv")))

    data = with_test("label;rooms;price;town\nyes;2;1.500;12\n")
    assert (data.schema, data.given_test_rows) == (load(CLEAN).schema, 1)
    assert data.inputs[-1].tolist() == [category_code("12"), 1.5, 2]
    with pytest.raises(InputError, match="test.csv, row 2, column 'label': the label 'maybe'"):
        with_test("town,price,rooms,label\na,1,2,maybe\n")


def test_a_dataframe_gives_the_rows_of_its_file(load, save):
    content = "code, lift, size, label\n007,TRUE, 1.5, a\n,false, ?, b\n12,, 3, a\n"
    settings = replace(SETTINGS, categorical=("code",))
    data = load(content, categorical=("code",))
    frame = pd.read_csv(save(content))
    for given in (frame, frame.iloc[:, 2::-1], frame.convert_dtypes(), frame.astype("category")):
        assert_same(read_table_inputs(given, data.schema, settings), data.inputs)


def test_prediction_keeps_a_row_whose_cells_are_all_missing(load, save):
    rows = read_table_inputs(save("rooms,price,town\n,,\n\n1,2,x\n,,\n", "new.csv"), load(CLEAN).schema, SETTINGS)
    assert_same(rows, np.array([[np.nan] * 3, [category_code("x"), 2, 1]]))


def test_prediction_does_not_force_the_training_dialect(load, save):
    settings = replace(SETTINGS, separator=";", decimal=",", encoding="cp1252", header_row=3, sheet="x")
    data = load(CLEAN)
    assert_same(read_table_inputs(save(CLEAN), data.schema, settings), data.inputs)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("town,prize,rooms\na,1,2\n", "lacks 'price'.*'prize'"),
        ("town,price,rooms\na,b,2\n", "row 2, column 'price'"),
    ],
)
def test_prediction_names_what_does_not_fit(load, save, content, message):
    with pytest.raises(InputError, match=message):
        read_table_inputs(save(content, "new.csv"), load(CLEAN).schema, SETTINGS)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("1.125\n2\n", None),
        ("1.125e+00\n2e0", None),
        ("my loss\n1.125\n\n2\n", None),
        ("loss\n1,1250\n2\n", None),
        ("step,loss\n1,1.125\n2,2\n", "loss"),
        (" 1  1.125\n2 2 \n", "2"),
    ],
)
def test_one_column_of_numbers(save, content, column):
    assert read_number_column(save(content), column).tolist() == [1.125, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a,b\n1,2\n", "'a', 'b'; name one"), ("nan\n1\n", "row 1.*missing"), ("1\nx\n", "row 2.*not a number")],
)
def test_a_faulty_column_of_numbers(save, content, message):
    with pytest.raises(InputError, match=message):
        read_number_column(save(content), None)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_FILE_BYTES", "MAX_LINE_LENGTH"])
def test_limits_are_enforced(load, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="limit"):
        load(CLEAN)


@pytest.mark.timeout(10)
def test_a_long_cell_takes_time_in_proportion(load):
    assert len(load(f"x,label\n{'1' * 100_000}a,1\nb,2\n").targets) == 2
    assert len(load(f"title\n{' ' * 100_000}a\nx,label\n1,1\n1,2\n").targets) == 2


def test_tables_are_known_by_their_names(tmp_path):
    assert all(is_table(tmp_path / name) for name in ("a.CSV", "a.tsv.gz", "a.zip", "a.parquet", "a.xlsx"))
    assert not any(is_table(tmp_path / name) for name in ("a.npz", "a.tar.gz", "a.png", "a"))


@pytest.mark.parametrize(
    ("name", "target", "regression", "shape"),
    [("adult", "Income", False, (32561, 14)), ("california-housing", "median_house_value", True, (20640, 9))],
)
def test_public_tables_load_untouched(public_data, name, target, regression, shape):
    path, settings = public_data / "tables" / f"{name}.csv", DataSettings(target=target)
    data = load_table(path, settings, regression=regression)
    assert (data.inputs.shape, data.warnings) == (shape, [])
    assert_same(read_table_inputs(pd.read_csv(path), data.schema, settings), data.inputs)

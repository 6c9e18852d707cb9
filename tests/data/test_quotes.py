"""Quotes never take in rows silently, and a table whose rows are quoted whole is told so."""

import csv
import io
from dataclasses import replace

import pytest

from pbtune.data.settings import DataSettings
from pbtune.data.tables.proposal import propose
from pbtune.data.tables.table import load_table, read_number_column, read_table_inputs
from pbtune.errors import InputError

SETTINGS = DataSettings(target="y", text=("text",))


def texts_with(marks):
    return [marks.get(row, "{}").format(f"note number {row}") for row in range(40)]


def unquoted(texts, separator="\t", text_is_last=False):
    rows = [("text", "y"), *((text, "ab"[row % 2]) for row, text in enumerate(texts))]
    return "".join(separator.join(row[::-1] if text_is_last else row) + "\n" for row in rows)


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "t.txt").write_text(content)
        return tmp_path / "t.txt"

    return save


@pytest.fixture
def load(save):
    return lambda content, **settings: load_table(save(content), replace(SETTINGS, **settings), regression=False)


def texts_of(data):
    return data.texts.at(slice(None))[:, 0].tolist()


@pytest.mark.parametrize("text_is_last", [False, True])
@pytest.mark.parametrize(
    "marks",
    [
        {0: '"{}'},
        {39: '"{}'},
        {5: '"{}', 30: '{}"'},
        {5: '"{}', 6: '"{}', 7: '"Well" said {}', 9: 'a 12" {}'},
        {5: '"'},
    ],
)
def test_bare_quotes_in_tab_separated_text_are_plain_text(load, save, marks, text_is_last):
    content = unquoted(texts := texts_with(marks), text_is_last=text_is_last)
    data = load(content)
    assert texts_of(data) == texts
    assert "read as plain text" in data.notes[0]
    assert read_table_inputs(save(content), data.schema, SETTINGS)[:, 0].tolist() == texts
    assert propose(save(content), "y").target == "y"


@pytest.mark.parametrize("text_is_last", [False, True])
@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quotes_that_enclose_cells_still_do(load, separator, quoting, text_is_last):
    texts = texts_with({1: '"{}', 2: "{}\nand more", 3: "a\t{}", 4: "Dear Sir,\n{}, thanks", 5: "a\n" * 30 + "{}"})
    rows = [("text", "y"), *((text, "ab"[row % 2]) for row, text in enumerate(texts))]
    writer = csv.writer(content := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows(row[::-1] if text_is_last else row for row in rows)
    assert texts_of(load(content.getvalue())) == texts


@pytest.mark.parametrize(("separator", "last"), [("\t", 6), (",", 30), (";", 30)])
def test_in_doubt_the_setting_decides(load, separator, last):
    content = unquoted(texts := texts_with({5: '"{}', last: '{}"'}), separator)
    with pytest.raises(InputError, match="data.bare_quotes.*row 7: a quote.*look like rows"):
        load(content)
    assert texts_of(load(content, bare_quotes=True)) == texts
    assert len(load(content, bare_quotes=False).targets) == 40 - (last - 5)


@pytest.mark.parametrize("ragged", [{5: '"{}\tmore'}, {8: "{}\tmore"}])
def test_a_ragged_row_does_not_hide_that_rows_are_taken_in(load, ragged):
    with pytest.raises(InputError, match="row 7: a quote"):
        load(unquoted(texts_with({5: '"{}', 30: '{}"'} | ragged)))


def test_a_stored_study_keeps_the_rows_that_it_read(load):
    assert len(load(unquoted(texts_with({5: '"{}', 30: '{}"'})), reader=2).targets) == 15


@pytest.mark.parametrize(
    "content",
    [
        '"a,b,y"\n"1,2,no"\n"3,4,yes"\n',
        '"a;b;y"\n"1,5;2;no"\n"3;""x; z"";yes"\n',
        '"a,b,y";;\n"1,2,no";;\n"3,4,yes";;\n',
        'a,b,y\n"1,2,no"\n"3,4,yes"\n',
        'a,b,y\n1,2,no\n"3,""x, z"",yes"\n5,6,no\n',
    ],
)
def test_rows_that_are_one_quoted_cell_are_told_so(load, save, content):
    schema = load("a,b,y\n1,2,no\n3,4,yes\n", text=()).schema
    for read in (
        lambda: load(content, text=()),
        lambda: read_table_inputs(save(content), schema, SETTINGS),
        lambda: propose(save(content), None),
    ):
        with pytest.raises(InputError, match="whole row.* is one quoted cell, as a spreadsheet saves"):
            read()


def test_a_single_column_may_be_quoted(load, save):
    schema = load(unquoted(texts_with({}))).schema
    assert read_table_inputs(save('"text"\n"a, b"\n"c, d"\n'), schema, SETTINGS).tolist() == [["a, b"], ["c, d"]]
    assert read_number_column(save('"loss, mm"\n"1,5"\n"2,5"\n'), None).tolist() == [1.5, 2.5]

"""Rows are known again in any form, and fresh rows are not taken for them."""

import numpy as np
import pandas as pd
import pytest

from pbtune.checks.footprints import Finder, Footprint
from pbtune.data.inventory import inventory_of
from pbtune.data.settings import DataSettings
from pbtune.data.tables.table import load_table


def cells_of(frame):
    return inventory_of(load_table(frame, DataSettings(target="y"), regression=False))


def overlap(known, frame):
    return Finder(cells_of(frame)).overlap(Footprint.of(cells_of(known)))


def census(rows, seed=0):
    """No column tells rows apart by itself, and a few rows are equal by chance."""
    random = np.random.default_rng(seed)
    sizes = {"age": 60, "hours": 30, "job": 14, "region": 9, "school": 16, "home": 5, "cars": 4, "kids": 5}
    frame = pd.DataFrame({name: (size * random.random(rows) ** 2).astype(int) for name, size in sizes.items()})
    return frame.assign(job="job " + frame["job"].astype(str), y=random.integers(2, size=rows)).reset_index(names="no")


KNOWN = census(3000)


@pytest.mark.parametrize(
    "frame",
    [
        KNOWN,
        KNOWN.astype(str),
        KNOWN.rename(columns=lambda name: name if name == "y" else f"new {name}"),
        KNOWN.drop(columns=["age", "hours", "no"]).assign(extra=1.5),
        KNOWN.assign(**{name: np.log1p(KNOWN[name]) for name in KNOWN if name not in ("job", "y")}),
        KNOWN.assign(y=KNOWN["y"].mask(KNOWN.index == 7, 1 - KNOWN["y"])),
        pd.concat([KNOWN, census(500, 1)]),
    ],
)
def test_rows_in_their_order_are_matched_whatever_became_of_the_columns(frame):
    assert overlap(KNOWN, frame).in_order


@pytest.mark.parametrize(
    "frame",
    [
        KNOWN.sort_values("age"),
        KNOWN.sort_values("age").assign(no=range(3000)).drop(columns="hours"),
        KNOWN.sample(frac=1, random_state=0).drop(columns=["hours", "cars"]).assign(extra=np.arange(3000) % 7),
        KNOWN[KNOWN["age"] > 30],
        KNOWN.drop(index=2990),
        pd.concat([census(3000, 1), KNOWN.sample(300, random_state=0)]),
        pd.concat([KNOWN[:1500], KNOWN[1501:], census(5, 1)]),
    ],
)
def test_rows_in_other_places_are_found_but_not_matched(frame):
    found = overlap(KNOWN, frame)
    assert (found.rows > 0, found.in_order) == (True, False)


def test_a_column_that_was_drawn_again_after_sorting_matches_no_rows():
    fold = np.random.default_rng(5).integers(10, size=3000)
    assert not overlap(KNOWN.assign(fold=fold), KNOWN.sort_values("age").assign(fold=fold)).in_order


@pytest.mark.parametrize("values", [2, 30, 1000, 100_000])
@pytest.mark.parametrize(("old", "new"), [(300, 300), (60, 1000), (2000, 50)])
def test_fresh_rows_are_never_found_however_few_are_possible(values, old, new):
    random = np.random.default_rng(0)
    for _ in range(12):
        first = np.floor(values * random.random(old + new) ** 2) + 0.5  # skewed, and it fixes the second column
        rows = pd.DataFrame({"a": first, "b": first % 7, "y": random.integers(2, size=old + new)})
        known, fresh = (each.reset_index(drop=True).reset_index() for each in (rows[:old], rows[old:]))
        assert overlap(known, fresh).rows == 0
    assert overlap(known, known).in_order


def test_serial_names_dates_and_sorted_or_periodic_labels_make_no_two_tables_one():
    def table(seed):
        days = pd.date_range("2020-01-01", periods=600).astype(str)
        own = {"name": [f"row_{each}" for each in range(600)], "day": days, "step": np.linspace(0, 1, 600)}
        numbers = {"x": np.random.default_rng(seed).normal(size=600), "shift": np.arange(600) % 7}
        return pd.DataFrame(own | numbers | {"y": np.arange(600) // 200})

    assert overlap(table(0), table(1)).rows == 0


def test_one_copy_is_found_among_varied_rows_and_copies_among_rows_that_are_all_doubled():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4))).add_prefix("x").assign(y=np.arange(400) % 2)
    assert overlap(rows[:200], rows[199:]).rows == 1
    assert overlap(pd.concat([rows[:200]] * 2), rows[150:]).rows > 0


def test_a_table_of_few_kinds_of_rows_is_known_when_it_is_shuffled_or_cut():
    answers = pd.DataFrame(np.random.default_rng(0).choice(["yes", "no"], (2000, 5)), columns=[*"abcdy"])
    assert overlap(answers, answers.sample(frac=1, random_state=0)).rows == 2000
    assert overlap(answers, answers[:700]).rows > 0
    assert Footprint.of(cells_of(answers)).is_blind

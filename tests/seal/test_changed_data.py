"""The seal holds when the data changes in the ways that it does over a month."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import pbtune
from pbtune import InputError
from tests.seal.helpers import HERE, Home, bound_rows, is_certified, salt_of, visits
from tests.support import Study, invoke, pictures, tiny


def test_appended_rows_that_repeat_earlier_ones_are_neither_studied_nor_opened(home):
    home.run("first")
    overlapping = pd.concat([home.table, home.table[-60:], visits(100, 1, 400)])
    for step in (lambda: home.run("second"), lambda: home.unseal("first")):
        home.save(overlapping)
        with pytest.raises(InputError, match="repeat earlier ones"):
            step()
    home.save(home.table)
    home.unseal("first")
    home.save(overlapping)
    with pytest.raises(InputError, match="repeat earlier ones"):
        home.unseal("first")


def rescaled_wine():
    inputs, labels = load_wine(return_X_y=True)
    return (inputs, labels), ((inputs - inputs.mean(0)) / inputs.std(0), labels + 1)


def resized_pictures():
    images, labels = pictures()
    order = np.argsort(labels)
    return (images[order], labels[order]), (images[order][..., ::2, ::2], labels[order])


@pytest.mark.parametrize("versions", [rescaled_wine, resized_pictures])
def test_data_that_is_sorted_by_class_keeps_its_seal_when_it_is_transformed(tmp_path, versions):
    first, second = (
        Study(pbtune.run(tiny(name=name, data__sealed=0.3), data=data, workspace=tmp_path, **HERE).path)
        for name, data in zip("ab", versions(), strict=True)
    )
    assert (is_certified(second), salt_of(second)) == (False, salt_of(first))


def test_a_filtered_copy_with_half_the_columns_is_known(tmp_path):
    random = np.random.default_rng(0)
    table = visits().join(pd.DataFrame(random.normal(size=(400, 50))).add_prefix("x"))
    home = Home(tmp_path, table)
    home.run("first")
    narrow = table.drop(columns=random.choice(table.columns[-50:], 25, replace=False)).drop(index=range(0, 400, 20))
    with pytest.raises(InputError, match="sorted, removed"):
        home.run("second", home.save(narrow, "narrow.csv"))


def test_further_rows_of_sealed_groups_are_sealed_too(tmp_path):
    january, february = (visits(seed=seed).assign(patient=np.arange(400) % 100) for seed in (0, 1))
    home, grouped = Home(tmp_path, january), {"group": "patient"}
    first = home.run("first", data=grouped)
    options = {"target": "outcome", "predictions": "guess", "group": "patient", "workspace": home.runs}
    with pytest.raises(InputError, match="are sealed"):
        pbtune.certify(february.assign(guess="stays"), out=tmp_path / "out", **options)
    second = home.run("second", home.save(february, "february.csv"), grouped)
    assert (is_certified(second), salt_of(second)) == (False, salt_of(first))
    home.unseal("second")
    with pytest.raises(InputError, match="opened already"):
        home.unseal("first")


def test_the_export_holds_no_copy_of_a_sealed_row_and_no_row_of_other_data(tmp_path):
    home = Home(tmp_path, pd.concat([visits()] * 2, ignore_index=True))
    first = home.run("first", data={"copies": "drop"})
    first.save_open_rows(tmp_path / "open.csv")
    sealed = home.table["visit"][list(bound_rows(home.unseal("first")))]
    assert set(sealed).isdisjoint(pd.read_csv(tmp_path / "open.csv")["visit"])
    home.save(visits(seed=5))
    with pytest.raises(InputError, match="other data"):
        first.save_open_rows(tmp_path / "other.csv")


def test_an_opened_seal_is_neither_tried_again_by_certify_nor_broken_unasked(home):
    home.run("first")
    spent = home.table.iloc[list(bound_rows(home.unseal("first")))].assign(guess="stays")
    with pytest.raises(InputError, match="'first-final'.*has spent"):
        pbtune.certify(spent, target="outcome", predictions="guess", out=home.folder / "out", workspace=home.runs)
    home.save(pd.concat([home.table, visits(200, 1, 400)]))
    with pytest.raises(InputError, match="--break-seal"):
        home.run("second", data={"sealed": 0.2})


def test_the_scores_of_several_models_on_files_that_are_sorted_by_class_are_several_tries(tmp_path):
    rows = pd.DataFrame({"file": [f"img_{each}.png" for each in range(200)], "y": np.arange(200) // 120})
    for seed in range(2):
        scored = rows.assign(s=np.random.default_rng(seed).random(200))
        result = pbtune.certify(scored, target="y", scores="s", out=tmp_path / str(seed), workspace=tmp_path / "runs")
        assert result.certificate["attempt"] == seed + 1


def test_the_sealed_rows_that_a_filter_kept_from_one_opening_are_no_sample_for_the_next(home):
    own, older = {"id": "visit", "ignore": []}, home.table[home.table["age"] > 40]
    home.run("all", data=own)
    home.run("older", home.save(older, "older.csv"), own)
    home.unseal("older")
    with pytest.raises(InputError, match="'older-final' left out.*no fair sample"):
        home.unseal("all")
    fresh = visits(200, 1, 400)
    home.save(pd.concat([older, fresh[fresh["age"] > 40]]).sort_values("spend"), "older.csv")
    assert home.unseal("older").certificate["seal"]["opening"] == 2


def test_the_end_that_a_filter_cut_from_a_sorted_table_does_not_pass_for_appended_rows(tmp_path):
    home, own = Home(tmp_path, visits().sort_values("age")), {"id": "visit", "ignore": []}
    home.run("all", data=own)
    home.run("younger", home.save(home.table[home.table["age"] <= 40], "younger.csv"), own)
    home.unseal("younger")
    with pytest.raises(InputError, match="'younger-final' left out.*no fair sample"):
        home.unseal("all")


def test_a_later_opening_speaks_only_for_rows_like_the_added_ones(tmp_path):
    table = visits(600).sort_values("age")
    home = Home(tmp_path, table[table["age"] <= 40])
    home.run("younger")
    first = home.unseal("younger")
    home.save(table)
    second = home.unseal("younger")
    limit = "new rows like those added to the data of the previous opening"
    assert [limit in " ".join(str(each).split()) for each in (first, second)] == [False, True]
    assert limit.endswith(pbtune.verify(second.bundle).certificate["population"])


def test_lists_and_tables_give_a_later_openings_bound_with_its_limit(home):
    home.run("first")
    home.unseal("first")
    home.save(pd.concat([home.table, visits(200, 1, 400)]))
    pbtune.write_summary([home.unseal("first")], home.folder / "table.md")
    texts = invoke("list", "--workspace", home.runs), (home.folder / "table.md").read_text()
    assert [" ".join(each.split()).count("for new rows like those added") for each in texts] == [1, 1]


@pytest.mark.parametrize("own", [{}, {"id": "visit", "ignore": []}])
def test_added_rows_that_give_each_other_away_do_not_hide_among_the_older_ones(tmp_path, own):
    home, random = Home(tmp_path, visits(6000)), np.random.default_rng(0)
    home.run("first", data=own)
    home.unseal("first")
    people = visits(20, 1).assign(outcome=random.choice(["stays", "leaves"], 20))
    table = pd.concat([home.table, pd.concat([people] * 10).assign(visit=visits(200, 0, 6000)["visit"].to_numpy())])
    home.save(table.sample(frac=1, random_state=0) if own else table)
    with pytest.raises(InputError, match="among the added rows: the rows give each other away"):
        home.unseal("first")


@pytest.mark.parametrize("filtered", [False, True])
def test_an_opening_says_if_its_data_was_filtered_since_the_study(home, filtered):
    home.run("all", data={"id": "visit", "ignore": []})
    home.save(home.table.dropna() if filtered else home.table.sort_values("weight"))
    assert ("same filter" in (home.unseal("all").certificate["population"] or "")) == filtered


def test_rows_that_were_appended_before_an_opening_of_the_old_file_are_opened_next(home):
    own = {"id": "visit", "ignore": []}
    home.run("old", data=own)
    home.run("new", home.save(pd.concat([home.table, visits(200, 1, 400)]), "new.csv"), own)
    home.unseal("old")
    assert min(bound_rows(home.unseal("new"))) >= 400


def test_appended_rows_that_chose_the_settings_in_another_workspace_are_not_opened(home):
    (home.folder / "elsewhere").mkdir()
    elsewhere = Home(home.folder / "elsewhere", visits(200, 1, 400))
    elsewhere.run("search").save_best(best := home.folder / "best.yaml")
    pbtune.run(best, overrides={"data.source": str(home.file)}, workspace=home.runs, **HERE)
    home.save(pd.concat([home.table, elsewhere.table]))
    with pytest.raises(InputError, match="chosen_on: this data shares rows with the study search"):
        home.unseal("best")


def test_a_test_set_holds_no_further_rows_of_sealed_groups(tmp_path):
    january, february = (visits(seed=seed).assign(patient=np.arange(400) % 100) for seed in (0, 1))
    home, grouped = Home(tmp_path, january), {"group": "patient"}
    home.run("first", data=grouped)
    other = home.save(visits(seed=2).assign(patient=1000 + np.arange(400) % 100), "other.csv")
    with pytest.raises(InputError, match="test set holds sealed rows"):
        home.run("other", other, grouped | {"test": str(home.save(february, "february.csv"))})


def test_groups_that_were_in_a_test_set_are_not_opened_once_they_have_rows_in_the_data(tmp_path):
    home, grouped = Home(tmp_path, visits().assign(patient=np.arange(400) % 100)), {"group": "patient"}
    tested, later = (visits(200, seed).assign(patient=100 + np.arange(200) % 50) for seed in (1, 2))
    home.run("first", data=grouped)
    home.run("tested", data=grouped | {"test": str(home.save(tested, "test.csv"))})
    home.save(pd.concat([home.table, later]))
    with pytest.raises(InputError, match="have been read, by the study 'tested'"):
        home.unseal("first")

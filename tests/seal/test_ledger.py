"""What the ledger knows again, what it grants, and what it refuses."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune import InputError
from pbtune.study import beginning
from tests.released.test_format_2 import STORED, copy_of_release
from tests.seal.helpers import HERE, Home, bound_rows, is_certified, salt_of, visits
from tests.support import Study, command, create, invoke, resume, snapshot, tiny


def test_the_first_study_is_certified_and_later_ones_estimate_in_any_form_of_the_data(home):
    first = home.run("first")
    assert first.certificate["holdout"]["delta"] == pytest.approx(0.05 * 0.15 * 0.8)
    assert first.certificate["seal"] == {"share": 0.3, "opening": 0}
    later = [
        home.run("renamed", shutil.copy(home.file, home.folder / "other.csv"), seed=3),
        home.run("parquet", home.save(home.table, "t.parquet"), {"target": "plan"}),
        home.run("columns", home.save(home.table.drop(columns="age").assign(extra=np.arange(400) % 3), "c.csv")),
        home.run("appended", home.save(pd.concat([home.table, visits(100, 1, 400)]), "more.csv")),
        home.run("again"),
    ]
    assert [(is_certified(each), salt_of(each)) for each in later] == [(False, salt_of(first))] * 5
    assert is_certified(home.run("unrelated", home.save(visits(seed=4), "fresh.csv")))


@pytest.mark.parametrize(
    ("change", "data", "cause"),
    [
        (lambda table: table.sort_values("age"), {}, "sorted, removed"),
        (lambda table: table[table["plan"] != "pro"], {}, "sorted, removed"),
        (lambda table: table[:-1], {}, "sorted, removed"),
        (lambda table: table, {"sealed": 0.2}, "data.sealed was 0.3"),
        (lambda table: table, {"sealed": 0}, "data.sealed was 0.3"),
        (lambda table: table, {"id": "visit"}, "now named by data.id"),
        (lambda table: table, {"group": "visit"}, "now named by data.group"),
        (lambda table: table, {"copies": "drop"}, "data.copies was keep"),
    ],
)
def test_a_study_that_could_read_sealed_rows_stops_unless_it_may_break_the_seal(home, change, data, cause):
    home.run("first")
    source, before = home.save(change(home.table), "changed.csv"), snapshot(home.runs)
    with pytest.raises(InputError, match=f"(?s){cause}.*--break-seal.*--workspace"):
        home.run("second", source, data)
    assert snapshot(home.runs) == before
    assert not is_certified(home.run("second", source, data, break_seal=True))
    with pytest.raises(InputError, match="broken by the study 'second'"):
        home.unseal("first")
    assert home.run("third").store.manifest.data.training_rows == 400


def test_with_an_id_the_seal_survives_sorting_and_filtering_but_not_new_ids(home):
    own = {"id": "visit", "ignore": []}
    first = home.run("first", data=own)
    changed = home.table[home.table["age"] > 30].sort_values("spend")
    assert salt_of(home.run("second", home.save(changed, "sorted.csv"), own)) == salt_of(first)
    half = changed["visit"].where(np.arange(len(changed)) % 2 == 0, "new " + changed["visit"])
    for names in (home.table["visit"][: len(changed)].to_numpy(), half):
        with pytest.raises(InputError, match="ids name other rows"):
            home.run("third", home.save(changed.assign(visit=names), "renumbered.csv"), own)
    opened = set(changed["visit"].iloc[sorted(bound_rows(home.unseal("second")))])
    assert not opened & set(home.table["visit"].iloc[sorted(bound_rows(first))])


def test_another_grouping_is_refused(tmp_path):
    home = Home(tmp_path, visits().assign(shop=np.arange(400) % 80, town=np.arange(400) // 8))
    home.run("first", data={"group": "shop"})
    with pytest.raises(InputError, match="the groups differ"):
        home.run("second", data={"group": "town"})


@pytest.mark.parametrize(
    ("table", "data", "cause"),
    [
        (visits().replace({"visit": {"v7": "v3"}}), {"id": "visit"}, "data rows 4 and 8 are both 'v3'"),
        (visits().assign(visit=["7", "007", *range(10, 408)]), {"id": "visit"}, "ids repeat"),
        (visits().replace({"visit": {"v7": None}}), {"id": "visit"}, "missing in 1 row"),
        (visits(), {"id": "outcome"}, "is also the target"),
        (visits(), {"sealed": 0.005}, "a bound says nothing.*set it to 0"),
        (visits(), {"sealed": 1}, "at most 0.9"),
    ],
)
def test_bad_input_spends_no_row(tmp_path, table, data, cause):
    home = Home(tmp_path, table)
    with pytest.raises(InputError, match=cause):
        home.run("first", data=data)
    assert not home.runs.exists()


def test_a_test_set_with_sealed_rows_is_refused(home):
    with pytest.raises(InputError, match="test set holds sealed rows"):
        home.run("first", data={"test": str(home.save(home.table[::3], "test.csv"))})
    home.run("first", data={"test": str(fresh := home.save(visits(200, 2), "fresh.csv"))})
    with pytest.raises(InputError, match="(?s)test set holds sealed rows.*--break-seal"):
        home.run("other", home.save(visits(seed=3), "other.csv"), {"test": str(home.file)})
    home.save(pd.concat([home.table, pd.read_csv(fresh)]))
    with pytest.raises(InputError, match="sealed rows have been read, by the study 'first'"):
        home.unseal("first")


def test_without_a_seal_all_of_delta_goes_to_the_first_study_and_the_message_says_what_is_left(home, capsys):
    assert home.run("first", data={"sealed": 0}).certificate["holdout"]["delta"] == pytest.approx(0.04)
    assert not is_certified(home.run("second"))
    assert "Another --workspace starts afresh, but you may then not pick" in capsys.readouterr().err
    with pytest.raises(InputError, match="none is sealed.*fresh rows"):
        home.unseal("second")


@pytest.mark.parametrize("sealed", [0, 0.3])
def test_studies_with_extra_bits_are_certified_until_their_parts_sum_to_one(home, sealed):
    bits = [1, 2, 0, 1, 2, 2]
    studies = [home.run(f"s{n}", data={"sealed": sealed}, certificate__extra_bits=b) for n, b in enumerate(bits)]
    assert list(map(is_certified, studies)) == [True, True, False, False, True, False]


def test_deleting_a_study_forgets_no_row(home):
    home.run("first")
    assert command("delete", home.runs / "first", input="n\n").returncode == 1
    assert "Deleted" in invoke("delete", home.runs / "first", "--yes")
    assert not is_certified(home.run("first"))


def test_a_missing_ledger_is_rebuilt_and_a_damaged_one_is_refused(home):
    home.run("first"), home.run("second"), home.unseal("second")
    before = snapshot(ledger := home.runs / ".ledger")
    shutil.rmtree(ledger)
    with pytest.raises(InputError, match="opened already"):
        home.unseal("first")
    assert not is_certified(home.run("third"))
    assert snapshot(ledger).items() >= before.items()
    (ledger / "000001.json").write_text("{")
    with pytest.raises(InputError, match="ledger is damaged.*000001.json.*Restore"):
        home.run("fourth")
    (ledger / "000001.json").unlink()
    with pytest.raises(InputError, match="000001.json .it is missing"):
        pbtune.check(home.document("fourth"), workspace=home.runs)


def test_the_ledger_holds_no_value_and_check_never_enters_it(home):
    assert "will end with a certificate" in str(pbtune.check(home.document("first"), workspace=home.runs))
    assert not home.runs.exists()
    home.run("first", data={"id": "visit"}), home.unseal("first")
    stored = b"".join(snapshot(home.runs / ".ledger").values()).decode()
    values = {*(f'"{each}"' for each in home.table["visit"]), *map(str, home.table["weight"]), "basic", "leaves"}
    assert [each for each in values if each in stored] == []


def test_of_two_drivers_at_once_one_is_the_first_study_and_one_opens(home, monkeypatch):
    def overtaken_by(other):
        def enter_later(*arguments):
            monkeypatch.undo()
            other()
            beginning.enter(*arguments)

        monkeypatch.setattr(beginning, "enter", enter_later)

    overtaken_by(lambda: home.run("quick", seed=1))
    assert (is_certified(home.run("slow")), is_certified(Study(home.runs / "quick"))) == (False, True)
    overtaken_by(lambda: home.unseal("quick"))
    with pytest.raises(InputError, match="opened already, by the study 'quick-final'"):
        home.unseal("slow")
    assert not (home.runs / "slow-final").exists()


@pytest.mark.parametrize("has_its_data", [True, False])
def test_a_released_study_has_read_all_its_rows_and_keeps_its_certificate(tmp_path, has_its_data):
    home = copy_of_release(tmp_path)
    before, source = pbtune.Study(home / "runs" / "finished").certificate, tmp_path / "sorted.csv"
    pd.read_csv(STORED / "people.csv")[::-1].to_csv(source, index=False)
    if not has_its_data:
        (home / "people.csv").unlink()
    target = json.loads((home / "runs/finished/study.json").read_text())["settings"]["data"]["target"]
    later = pbtune.run(tiny(name="later", data={"source": source, "target": target}), workspace=home / "runs", **HERE)
    assert (is_certified(later), pbtune.Study(home / "runs" / "finished").certificate) == (False, before)


def test_code_is_not_mended_in_the_light_of_another_study(home):
    (code := home.folder / "net.py").write_text("def objective(risk): return risk")
    waiting = create(home.document("first", posterior__objective=f"{code}:objective"), home.runs)
    home.run("second")
    code.write_text("def objective(risk): return 2 * risk")
    with pytest.raises(InputError, match="the study 'second' has read this study's rows"):
        resume(waiting.path)


def test_two_copies_of_a_study_do_not_both_get_a_further_round(home):
    first = home.run("first", search={"trials": 1})
    copy = shutil.copytree(first.path, home.runs / "copy")
    resume(first.path, trials=2)
    with pytest.raises(InputError, match="a copy of this study that has gone further"):
        resume(copy, trials=3)


def scored(table, seed):
    wrong = np.random.default_rng(seed).random(len(table)) < 0.2
    return pd.DataFrame({"outcome": table["outcome"], "guess": np.where(wrong, "stays", table["outcome"])})


def test_each_further_try_of_certify_on_the_same_rows_pays_more(home):
    def share(table, name):
        result = pbtune.certify(
            table, target="outcome", predictions="guess", out=home.folder / name, workspace=home.runs
        )
        assert pbtune.verify(result.path, data=table).risks_measured
        return result.certificate["given"]["delta"] / 0.05

    tries = [scored(home.table, 0), scored(home.table, 1), scored(visits(seed=8), 0), scored(home.table, 2)]
    found = [share(each, f"out{number}") for number, each in enumerate([*tries, tries[1]])]
    assert found == pytest.approx([0.9, 0.05, 0.9, 0.1 / 6, 0.05])  # the last only repeats the second
    assert not is_certified(home.run("first"))


@pytest.mark.parametrize("rows", [lambda table: table, lambda table: table.sample(100, random_state=0)])
def test_certify_stops_at_sealed_rows_unless_it_may_break_the_seal(home, rows):
    home.run("first")
    table = rows(home.table.assign(guess="stays"))
    options = {"target": "outcome", "predictions": "guess", "out": home.folder / "out", "workspace": home.runs}
    with pytest.raises(InputError, match="are sealed.*--break-seal"):
        pbtune.certify(table, **options)
    pbtune.certify(table, break_seal=True, **options)
    with pytest.raises(InputError, match="broken by the certificate 'out'"):
        home.unseal("first")


def test_rows_that_certify_has_read_are_not_opened_once_they_are_appended(home):
    first, fresh = home.run("first"), visits(200, 1, 400)
    pbtune.certify(fresh, model=first.path, out=home.folder / "out")
    home.save(pd.concat([home.table, fresh]))
    with pytest.raises(InputError, match="have been read, by the certificate 'out'"):
        home.unseal("first")

"""The best trial as a study file, which certifies on other rows alone."""

import shutil

import jsonschema
import numpy as np
import pandas as pd
import pytest

import pbtune
from pbtune.config.document import read_document
from pbtune.config.schema import json_schema
from tests.support import ROOT, Study, blobs, customers, invoke, pictures, run, tiny, write_study


def table(rows, seed):
    return customers(rows, seed).assign(visits=np.random.default_rng(seed + 100).gamma(2, 9, rows).round(3))


OLD, FRESH = table(400, 0), table(600, 1)


@pytest.fixture(scope="module")
def chooser(tmp_path_factory):
    home = tmp_path_factory.mktemp("best")
    OLD.to_csv(home / "old.csv", index=False)
    (home / "mine.py").write_text("def objective(risk): return risk")
    document = tiny(
        data={"source": "old.csv", "target": "outcome"},
        prior__lr=[1e-5, 0.02],
        prior__model_args={"width": {"values": [8, 16]}},
        posterior__objective="mine.py:objective",
    )
    study = run(write_study(home / "first.yaml", document), home / "runs")
    (home / "elsewhere").mkdir()
    invoke("export", study.path, "--best", home / "elsewhere" / "best.yaml")
    return study


@pytest.fixture
def best(chooser):
    return chooser.path.parents[1] / "elsewhere" / "best.yaml"


def checked(file, frame, folder, *, at_hand=True, name="new.csv"):
    """Without `at_hand`, only what the file itself holds can recognise the rows."""
    frame.to_parquet(folder / name) if name.endswith("parquet") else frame.to_csv(folder / name, index=False)
    origins = [each | ({} if at_hand else {"study": "gone"}) for each in read_document(file)["chosen_on"]]
    return pbtune.check(file, overrides={"data.source": folder / name, "chosen_on": origins}, workspace=folder)


def test_it_runs_the_certified_trial_on_other_rows_and_pays_for_that_one(chooser, best, tmp_path):
    jsonschema.validate(read_document(best), json_schema())
    assert read_document(best)["chosen_on"][0]["sha256"] == chooser.certificate["data"]["sha256"]
    FRESH.to_csv(tmp_path / "new.csv", index=False)
    invoke(
        "run", best, "--set", f"data.source={tmp_path}/new.csv", "--workspace", tmp_path, "--in-process", "--no-mlflow"
    )
    study, chosen = Study(tmp_path / "best"), chooser.certificate[chooser.certificate["best"]]["params"]
    assert study.dataframe().iloc[0].to_dict().items() >= chosen.items()
    assert (study.certificate["trials"], study.certificate["priors"], chooser.certificate["priors"]) == (1, 2, 8)
    assert pbtune.verify(study.path).risks_measured
    assert [each for each in study.certificate["warning_ids"] if "overlap" in each] == []
    study.save_best(tmp_path / "again.yaml")
    for seen in (OLD, FRESH):
        with pytest.raises(pbtune.InputError, match="chose these settings"):
            checked(tmp_path / "again.yaml", seen, tmp_path, name="third.csv")
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        pbtune.certify(OLD, target="outcome", model=study.bundle, out=tmp_path / "given")


def test_of_the_trials_that_share_the_hold_out_network_it_is_the_best(tmp_path):
    starts = [{"posterior.lr": 10, "posterior.keep": "last"}]
    noisy = {"prior__variance": 1.0, "prior__train_noise": False}  # so that no draw beats the mean
    study = run(tiny(prior__model="linear", search__start_with=starts, **noisy), tmp_path, blobs())
    assert (study.certificate["best"], study.certificate["holdout"]["trial"]) == ("holdout", 0)
    study.save_best(tmp_path / "best.yaml")
    assert read_document(tmp_path / "best.yaml")["posterior"]["lr"] == 1e-4


def test_as_it_stands_it_makes_no_study(best, tmp_path):
    with pytest.raises(pbtune.InputError, match="shares rows with .*--set data.source"):
        run(best, tmp_path / "runs")
    assert list(tmp_path.glob("runs/*")) == []


@pytest.mark.parametrize("at_hand", [True, False])
@pytest.mark.parametrize(
    ("frame", "name"),
    [
        (OLD.sample(frac=1, random_state=0)[OLD.columns[::-1]], "new.parquet"),
        (OLD.assign(outcome=OLD["outcome"].str.upper()), "new.csv"),
        (OLD.assign(extra=np.arange(400) % 7), "new.csv"),
        (OLD[:150], "new.csv"),
        (pd.concat([FRESH, OLD[:120]]), "new.csv"),
        (pd.concat([OLD, FRESH]).assign(extra=np.arange(1000) % 7), "new.csv"),
        (pd.concat([OLD, FRESH]).assign(extra=np.arange(1000) % 7).rename(columns=str.upper), "new.csv"),
    ],
)
def test_the_rows_are_recognised_in_another_form(best, tmp_path, frame, name, at_hand):
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        checked(best, frame, tmp_path, at_hand=at_hand, name=name)


def test_with_the_old_data_at_hand_a_few_rows_in_fewer_columns_are_found(best, tmp_path):
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        checked(best, pd.concat([FRESH, OLD[:30]]).drop(columns="plan"), tmp_path)


@pytest.mark.parametrize("at_hand", [True, False])
def test_fresh_rows_pass_in_any_form(best, tmp_path, at_hand):
    for frame in (FRESH, FRESH[:60], FRESH.assign(extra=np.arange(600) % 7), FRESH.drop(columns="plan")):
        assert checked(best, frame, tmp_path, at_hand=at_hand).warnings == []


def test_a_file_of_format_2_whose_study_is_gone_narrows_the_statement(best, tmp_path):
    [origin] = read_document(best)["chosen_on"]
    released = {"study": "gone", "sha256": origin["sha256"], "rows": 400, "sketch": "distinct:/distinct:", "inputs": []}
    FRESH.to_csv(tmp_path / "new.csv", index=False)
    text = str(pbtune.check(best, overrides={"data.source": tmp_path / "new.csv", "chosen_on": [released]}))
    assert "only if none of these rows chose the settings" in " ".join(text.split())


def test_columns_of_nearly_one_name_are_not_mixed_up(tmp_path):
    old, fresh = (each.rename(columns={"age": "a_b", "visits": "A B"}) for each in (OLD, FRESH))
    run(tiny(data={"target": "outcome"}, prior__epochs=1), tmp_path, old).save_best(file := tmp_path / "b.yaml")
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        checked(file, pd.concat([fresh, old[:12]]).iloc[:, ::-1], tmp_path)


def test_a_column_that_is_read_as_another_kind_hides_no_rows(best, tmp_path):
    pd.concat([FRESH, OLD[:120]]).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        pbtune.check(best, overrides={"data.source": tmp_path / "new.csv", "data.categorical": ["age"]})


def test_where_rows_repeat_by_chance_a_fresh_sample_passes_and_the_shuffled_one_does_not(tmp_path):
    def survey(seed):
        answers = np.random.default_rng(seed).choice(["yes", "no"], (300, 6))
        return pd.DataFrame(answers, columns=[*"abcde", "outcome"])

    run(tiny(data={"target": "outcome"}, prior__epochs=1), tmp_path, survey(0)).save_best(file := tmp_path / "b.yaml")
    (tmp_path := tmp_path / "elsewhere").mkdir()
    assert checked(file, survey(1), tmp_path).priors == 1
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        checked(file, survey(0).sample(frac=1, random_state=0), tmp_path)


def test_new_rows_of_the_same_groups_are_refused(tmp_path):
    study = tiny(data={"target": "outcome", "group": "shop"}, prior__epochs=1, prior__model="linear")
    run(study, tmp_path, OLD.assign(shop=np.arange(400) % 40)).save_best(file := tmp_path / "b.yaml")
    assert checked(file, FRESH.assign(shop=40 + np.arange(600) % 40), tmp_path).priors == 1
    with pytest.raises(pbtune.InputError, match="groups such as '39'"):
        checked(file, FRESH.assign(shop=39 + np.arange(600) % 40), tmp_path)


def test_images_are_recognised_too(tmp_path):
    images, labels = pictures()
    run(tiny(prior__epochs=1, prior__model="linear"), tmp_path, (images, labels)).save_best(file := tmp_path / "b.yaml")
    assert pbtune.check(file, data=pictures(seed=1), workspace=tmp_path).warnings == []
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        pbtune.check(file, data=(images[::-2], labels[::-2]))
    with pytest.raises(pbtune.InputError, match="chose these settings"):  # cropped, with the same labels
        pbtune.check(file, data=(images[..., 1:-1, :], labels))


def test_a_study_of_format_1_gets_its_footprint_as_it_is_exported(tmp_path):
    home = shutil.copytree(ROOT / "tests" / "released" / "format-1", tmp_path / "home")
    study = pbtune.resume(home / "runs" / "regression", in_process=True, mlflow=False)
    study.save_best(file := home / "best.yaml")
    rows = pd.read_csv(home / read_document(file)["data"]["source"])
    with pytest.raises(pbtune.InputError, match="chose these settings"):
        checked(file, rows[::-1], tmp_path, at_hand=False)


def test_no_file_is_overwritten_and_a_damaged_record_is_refused(chooser, best):
    with pytest.raises(pbtune.InputError, match="exists already"):
        chooser.save_best(best)
    [origin] = read_document(best)["chosen_on"]
    for damaged in ({"footprint": origin["footprint"][:-80]}, {"sha256": ""}):
        with pytest.raises(pbtune.InputError, match="damaged"):
            pbtune.check(best, overrides={"chosen_on": [origin | damaged]})

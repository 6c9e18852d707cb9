"""Rows that give each other away stop `check`, `run` and `certify`, until the user says what a new row is."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pbtune
from benchmarks import synthetic_tables
from benchmarks.dependence import findings_of
from benchmarks.synthetic_tables import Table
from pbtune.checks.findings import examine
from pbtune.config.document import parse_yaml
from pbtune.data.settings import DataSettings
from pbtune.data.sources import is_at_hand
from pbtune.errors import InputError
from tests.support import command, load_dataset, resume, run, tiny, write_study


def noisy_rows(count, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, 8))
    is_positive = inputs[:, 0] + shift + 1.5 * random.normal(size=count) > 0
    return pd.DataFrame(inputs.round(4)).add_prefix("x").assign(y=np.where(is_positive, "pos", "neg"))


def visits(people=60, each=15):
    """A person's rows are nearly the same, and their label is the toss of a coin."""
    random, who = np.random.default_rng(0), np.repeat(np.arange(people), each)
    inputs = random.normal(size=(people, 5))[who] + 0.2 * random.normal(size=(len(who), 5))
    frame = pd.DataFrame(inputs).add_prefix("x").assign(mrn=who, y=random.integers(2, size=people)[who])
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def recordings(form="P{0:03}_take{1}.wav"):
    frame = visits()
    return frame.assign(recording=[form.format(*each) for each in zip(frame.pop("mrn"), frame.index, strict=True)])


def walk(rows=4000):
    places = np.cumsum(np.random.default_rng(0).normal(size=(rows + 30, 5)), 0)
    return (
        pd.DataFrame(places[:rows]).add_prefix("x").assign(y=np.where(places[30:, 0] > places[:rows, 0], "up", "down"))
    )


def objection(frame, regression=False, **settings):
    return findings_of(Table(frame, regression, settings)).objection


def study_of(frame, tmp_path, claims=None, **data):
    frame.to_csv(tmp_path / "table.csv", index=False)
    document = tiny(
        data={"source": "table.csv", "target": "y", "sealed": 0, **data}, claims=claims, prior__model="linear"
    )
    return write_study(tmp_path / "study.yaml", document)


def advised_group(error):
    return parse_yaml(re.search(r"data\.group: (.*) certifies", str(error.value))[1])


def sentence(study):
    return study.status()["statement"].partition(". ")[0]


@pytest.mark.parametrize("verb", ["check", "run"])
def test_copied_rows_stop_the_command_with_two_losses_and_three_ways_on(tmp_path, verb):
    file = study_of(pd.concat([noisy_rows(300)] * 5).sample(frac=1, random_state=0), tmp_path)
    done = command(verb, file, *["--in-process", "--no-mlflow"] * (verb == "run"), cwd=tmp_path)
    with_copies, without = map(float, re.findall(r"\d\.\d{3}", done.stderr))
    assert (done.returncode, with_copies, without > 0.3) == (2, 0, True)
    assert all(key in done.stderr for key in ("data.group", "data.copies: drop", "data.independent"))
    assert not (tmp_path / "runs" / "study").exists()


def test_with_copies_dropped_the_certificate_holds_on_new_rows_and_verifies(tmp_path):
    study = run(study_of(pd.concat([noisy_rows(300)] * 5), tmp_path, copies="drop"), tmp_path / "runs")
    new = noisy_rows(5000, seed=1)
    assert study.certificate["data"]["training_rows"] == 300
    assert np.mean(study.load().predict(new) != new.y) <= study.certificate["bound"]
    assert pbtune.verify(study.path).risks_measured


def test_an_oversampled_rare_class_is_found_in_a_long_table():
    frame = noisy_rows(30_000, shift=-5.5)
    assert "its copies" in objection(pd.concat([frame, frame[frame.y == "pos"], frame[frame.y == "pos"]]))
    assert objection(frame) is None


def test_copies_in_a_small_subgroup_matter_to_a_claim_about_it(tmp_path):
    frame = noisy_rows(3000).assign(site=["far"] * 30 + ["near"] * 2970)
    frame = pd.concat([frame, frame[:30]])
    assert objection(frame) is None
    with pytest.raises(InputError, match="whose 'site' is 'far'"):
        pbtune.check(study_of(frame, tmp_path, claims=[{"metric": "error", "by": "site"}]))


def test_a_row_number_hides_no_copies():
    frame = pd.concat([noisy_rows(200)] * 2).sample(frac=1, random_state=0).assign(row=range(400))
    assert "with 'row' under data.ignore" in objection(frame)


def test_a_few_copies_narrow_the_statement():
    frame = noisy_rows(1000)
    findings = findings_of(Table(pd.concat([frame, frame[:60]]), False))
    assert (findings.objection, "repeat the known rows" in findings.population) == (None, True)


@pytest.mark.parametrize("form", ["P{0:03}_take{1}.wav", "{1}-{0}.png", "site/{0}/{1}", "S{0}T{1}"])
def test_a_person_in_a_file_name_is_found_and_the_advice_works(tmp_path, form):
    with pytest.raises(InputError, match="of 'recording'") as stop:
        pbtune.check(study_of(recordings(form), tmp_path, ignore=["recording"]))
    assert "60 groups" in str(pbtune.check(study_of(recordings(form), tmp_path, group=advised_group(stop))))


def test_a_part_of_a_column_gives_a_true_certificate_for_new_people(tmp_path):
    group = {"column": "recording", "pattern": r"^(P\d+)_"}
    study = run(study_of(recordings(), tmp_path, group=group), tmp_path / "runs")
    assert (study.certificate["data"]["training_groups"], study.certificate["bound"] > 0.5) == (60, True)
    assert r"for a new group (recording, by ^(P\d+)_)" in sentence(study)
    assert pbtune.verify(resume(study.path, trials=2, overrides={"posterior.lr": 3e-4}).path).risks_measured


@pytest.mark.parametrize(
    ("group", "problem"),
    [
        ({"column": "recording", "pattern": "^(Q)"}, "finds nothing in 'P0"),
        ({"column": "recording", "pattern": "("}, "regular expression"),
        ({"column": "recording", "pattern": "a{99999999999}"}, "regular expression"),
        ({"pattern": "P"}, "name its `column`"),
        ({"column": "recording", "regex": "P"}, "unknown key"),
    ],
)
def test_a_bad_part_of_a_column_is_refused(tmp_path, group, problem):
    with pytest.raises(InputError, match=problem):
        pbtune.check(study_of(recordings(), tmp_path, group=group))


def test_a_statement_of_independence_changes_what_new_means(tmp_path):
    study = run(study_of(visits(), tmp_path, ignore=["mrn"], independent=True), tmp_path / "runs")
    assert "with these same 60 values of 'mrn'" in sentence(study)
    assert "60 values of 'mrn'" in str(pbtune.verify(study.path))


def test_a_built_in_set_says_itself_what_new_means(tmp_path):
    study = run(tiny(data={"source": "digits"}, prior__model="linear"), tmp_path)
    assert ("by the same 13 writers" in sentence(study), study.certificate["warnings"]) == (True, [])


def test_a_series_is_found_without_dates_and_by_its_dates_in_any_order():
    assert "cannot be certified for its future" in objection(walk())
    for spelling in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"):
        dated = walk().assign(seen=pd.date_range("2001-01-01", periods=4000).strftime(spelling))
        assert "in the order of 'seen'" in objection(dated.sample(frac=1, random_state=0), ignore=("seen",))


def test_a_level_that_drifts_is_found_though_no_input_shows_it():
    random = np.random.default_rng(0)
    frame = noisy_rows(3000).assign(y=0.1 * np.cumsum(random.normal(size=3000)) + random.normal(size=3000))
    assert "series" in objection(frame, regression=True)


def test_a_group_covers_its_person_only_if_it_is_no_finer():
    frame = visits().sort_values("mrn").assign(visit=np.arange(900) // 3)
    assert objection(frame, group="mrn", ignore=("visit",)) is None
    assert "data.group: 'mrn' certifies for new ones, in place of 'visit'" in objection(frame, group="visit")


def test_one_group_under_two_spellings_stops_the_study():
    frame = noisy_rows(100).assign(who=["p1", *(f"P{row // 2}" for row in range(99))])
    assert "'p1', 'P1'" in objection(frame, group="who")
    assert objection(frame, group="who", independent=True) is None


def test_pairs_are_found_in_a_long_table_and_a_person_among_thousands_of_columns():
    random = np.random.default_rng(0)
    who = random.permutation(50_000) // 2
    assert "'c'" in objection(noisy_rows(50_000).assign(c=who, y=random.integers(2, size=25_000)[who]), ignore=("c",))
    frame = visits()
    traits = frame.filter(like="x").to_numpy() @ random.normal(size=(5, 1000))
    assert "'mrn'" in objection(pd.DataFrame(traits * 20).round().add_prefix("w").assign(mrn=frame.mrn, y=frame.y))


def test_an_unused_array_may_name_the_people(tmp_path):
    frame = visits()
    np.savez(tmp_path / "a.npz", x=frame.filter(like="x"), y=frame.y, who=[f"p{each}" for each in frame.mrn])
    with pytest.raises(InputError, match="data.group: 'who'"):
        pbtune.check(tiny(data={"source": str(tmp_path / "a.npz")}))
    pbtune.check(tiny(data={"source": str(tmp_path / "a.npz"), "group": "who"}))


@pytest.mark.parametrize("has_table", [False, True])
def test_people_and_copies_are_found_in_images(tmp_path, has_table):
    random, rows = np.random.default_rng(0), []
    for person, face in enumerate(random.integers(30, 220, (30, 6, 6))):
        for shot in range(6):
            rows.append({"file": f"{'ab'[person % 2]}/p{person}_{shot}.png", "label": "ab"[person % 2]})
            (path := tmp_path / "images" / rows[-1]["file"]).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((face + shot // 2 * 5).astype(np.uint8)).save(path)
    data = {"source": str(tmp_path / "images")}
    if has_table:
        pd.DataFrame(rows).to_csv(tmp_path / "labels.csv", index=False)
        data = {"source": str(tmp_path / "labels.csv"), "target": "label"}
    with pytest.raises(InputError, match="of 'file'") as stop:
        pbtune.check(tiny(data=data))
    checked = str(pbtune.check(tiny(data=data | {"group": advised_group(stop), "copies": "drop", "sealed": 0})))
    assert ("30 groups" in checked, "90 training rows" in checked) == (True, True)


def test_certify_names_the_patient_behind_a_column_of_scores(tmp_path):
    random, who = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    truth = random.integers(2, size=40)[who]
    odds = 4 * truth - 2 + random.normal(0, 1.5, 40)[who] + random.normal(0, 0.3, 1000)
    frame = pd.DataFrame({"patient": [f"P{each}" for each in who], "y": truth, "p": 1 / (1 + np.exp(-odds))})
    with pytest.raises(InputError, match="--group 'patient'"):
        pbtune.certify(frame, target="y", scores="p", out=tmp_path / "a")
    grouped = pbtune.certify(frame, target="y", scores="p", group="patient", out=tmp_path / "a")
    stated = pbtune.certify(frame, target="y", scores="p", overrides={"data.independent": True}, out=tmp_path / "b")
    assert (grouped.certificate["given"]["m"], "same 40 values of 'patient'" in stated.statement) == (40, True)


@pytest.mark.parametrize("is_index", [False, True])
def test_certify_sees_people_in_the_errors_of_a_model(tmp_path, is_index):
    random, who = np.random.default_rng(0), np.arange(2000) // 20
    truth = random.integers(2, size=2000)
    frame = pd.DataFrame({"mrn": who, "y": truth, "guess": truth ^ (random.random(100) < 0.2)[who]})
    with pytest.raises(InputError, match="row's error .* 'mrn'"):
        pbtune.certify(frame.set_index("mrn") if is_index else frame, predictions="guess", target="y", out=tmp_path)


def test_certify_drops_copies_and_takes_a_part_of_a_column(tmp_path):
    frame = recordings().assign(guess=0)
    pd.concat([frame] * 3).to_csv(tmp_path / "a.csv", index=False)
    overrides = {"data.copies": "drop", "data.group": {"column": "recording", "pattern": r"^P\d+"}}
    done = pbtune.certify(tmp_path / "a.csv", target="y", predictions="guess", overrides=overrides, out=tmp_path / "a")
    assert (done.certificate["data"]["rows"], done.certificate["data"]["groups"]) == (900, 60)
    assert pbtune.verify(done.path, data=tmp_path / "a.csv").risks_measured


@pytest.mark.parametrize(("classes", "named", "least"), [(None, "'a', 'b'", 0), (["a", "b", "rare"], "'rare'", 1 / 3)])
def test_a_mean_over_classes_names_them(tmp_path, classes, named, least):
    frame = pd.DataFrame({"y": np.random.default_rng(0).choice(["a", "b"], 500)})
    options = {"target": "y", "predictions": "p", "claims": ["balanced_error"], "classes": classes}
    done = pbtune.certify(frame.assign(p=frame.y), **options, out=tmp_path)
    assert f"{named} is at most" in done.statement
    assert least < done.certificate["given"]["claims"][1]["bound"] < least + 0.05


@pytest.mark.parametrize("make", synthetic_tables.INDEPENDENT)
def test_independent_rows_pass_in_any_order(make):
    for random in map(np.random.default_rng, range(4)):
        assert findings_of(synthetic_tables.in_some_order(random, make(random))).objection is None


@pytest.mark.parametrize("make", synthetic_tables.DEPENDENT)
def test_dependent_rows_stop(make):
    for random in map(np.random.default_rng, range(2)):
        assert findings_of(make(random)).objection


PARKINSONS = {"source": "tables/parkinsons.csv", "target": "total_UPDRS", "ignore": ("motor_UPDRS",)}


@pytest.mark.parametrize(
    ("settings", "stops_at"),
    [
        ({"source": "tables/adult.csv", "target": "Income"}, None),
        ({"source": "tables/adult.csv", "target": "Income", "ignore": ("FNLWGT", "Country")}, None),  # rows repeat
        ({"source": "tables/california-housing.csv", "target": "median_house_value"}, None),
        ({"source": "tables/letter.csv", "target": "letter"}, None),
        ({"source": "tables/banking77.csv", "target": "category", "text": ("text",)}, None),
        ({"source": "tables/phoneme.csv", "target": "sound"}, None),
        (PARKINSONS, "'subject#'"),
        (PARKINSONS | {"ignore": ("motor_UPDRS", "subject#")}, "'subject#'"),
        (PARKINSONS | {"group": "subject#"}, None),
    ],
)
def test_public_tables_pass_or_stop_for_a_true_reason(public_data, tmp_path, settings, stops_at):
    settings = DataSettings(**settings)
    if not is_at_hand(settings, public_data):
        pytest.skip(f"{settings.source} is not installed")
    regression = settings.target in ("median_house_value", "total_UPDRS")
    findings = examine(load_dataset(settings, public_data, tmp_path, regression=regression), settings)
    assert findings.warnings == []
    assert stops_at in findings.objection if stops_at else findings.objection is None


def test_hundreds_of_small_classes_are_examined():
    frame = noisy_rows(2400).assign(y=np.arange(2400) % 300)
    assert findings_of(Table(frame, False, {})).objection is None


def test_copies_that_pass_for_a_columns_effect_are_in_the_statement_too():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"age": random.integers(18, 80, 300), "spend": random.normal(50, 20, 300).round(2)})
    rows["y"] = ((rows["age"] - 48) / 10 + random.normal(size=300) > 0).astype(int)
    copied = pd.concat([rows] * 5).sample(frac=1, random_state=0)
    assert "repeat the known rows" in objection(copied)
    assert "repeat the known rows" in findings_of(Table(copied, False, {"independent": True})).population
    assert "repeat" not in findings_of(Table(visits(), False, {"independent": True})).population


@pytest.mark.parametrize("seed", [15, 35, 45])
def test_a_bare_column_of_scores_is_not_taken_for_a_series(tmp_path, seed):
    random = np.random.default_rng(seed)
    labels = (random.random(1000) < 0.1).astype(int)
    rows = pd.DataFrame({"label": labels, "score": 1 / (1 + np.exp(2.5 - labels - random.normal(size=1000)))})
    assert pbtune.certify(rows, target="label", scores="score", out=tmp_path / "out").bound < 0.2

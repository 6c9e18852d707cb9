"""Rows that come in groups: whole groups are split, and the bound is about a new group."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.torch import load_file

import pbtune
from tests.certificate import formulas
from tests.support import create, pictures, resume, run, tiny, write_study

pytestmark = pytest.mark.usefixtures("every_epoch")

FACTORY = """
import torch

class Visits(torch.utils.data.TensorDataset):
    patient = [row // 3 for row in range(60)]

def make():
    return Visits(torch.arange(60.0)[:, None], torch.arange(60) % 2)
"""


def visits(people=120, seed=0):
    """A person's marks tell who it is, and nothing about the outcome. People have 1 to 14 visits."""
    random = np.random.default_rng(seed)
    who = random.permutation(np.repeat(np.arange(people), random.integers(1, 15, people)))
    marks = random.normal(size=(people, 8))[who] + random.normal(0, 0.01, (len(who), 8))
    frame = pd.DataFrame(marks.round(4)).add_prefix("mark")
    return frame.assign(who=[f"p{each + 1000 * seed}" for each in who], outcome=random.integers(2, size=people)[who])


def by_person(**changes):
    return tiny(**{"data": {"target": "outcome", "group": "who", "sealed": 0}, "prior__epochs": 12} | changes)


def test_by_group_the_bound_holds_for_new_people_and_by_row_it_does_not(tmp_path):
    grouped = run(by_person(name="grouped"), tmp_path, visits())
    naive = run(
        by_person(name="naive", data={"target": "outcome", "ignore": "who", "independent": True, "sealed": 0}),
        tmp_path / "other",
        visits(),
    )
    assert naive.certificate["bound"] < 0.3 < 0.5 < grouped.certificate["bound"]  # any network errs on half of them
    assert "these same 120 values of 'who'" in naive.certificate["population"]
    assert "for a new group (who), each group counting once" in " ".join(str(grouped).split())
    assert grouped.certificate["assumption_ids"][0] == "independent-groups"


@pytest.mark.parametrize("network", ["drawn", "holdout"])
def test_the_unit_is_a_groups_mean(tmp_path, network):
    table, claims = visits(), [{"metric": "recall", "at_least": 0.3}, "false_positive_rate"]
    study = run(by_person(claims=claims, data__test=0.25, prior__epochs=2), tmp_path, table)
    rows = table.iloc[load_file(study.bundle / f"{network}-rows.safetensors")["bound"].numpy()]
    wrong = rows.assign(wrong=study.load(network).predict(rows.drop(columns="who")) != rows["outcome"])
    entry = study.certificate[network]
    error, recall, false_positives = entry["claims"]
    assert (entry["m"], error["estimate"]) == (45, pytest.approx(wrong.groupby("who")["wrong"].mean().mean()))
    of_the_ill = wrong[wrong["outcome"] == 1].groupby("who")["wrong"].mean()
    assert (recall["rows"], recall["estimate"]) == (len(of_the_ill), pytest.approx(1 - of_the_ill.mean()))
    assert {(each["unit"], each["method"]) for each in entry["claims"]} == {("group", "betting")}
    assert false_positives["candidates"] == 401 * entry["candidates"]
    assert error["bound"] == pytest.approx(formulas.bound_of(error))
    assert pbtune.verify(study.path).risks_measured


def test_no_person_is_on_two_sides_and_bound_people_reach_no_prior(tmp_path):
    table, study = visits(), by_person(data__test=0.2, prior__epochs=2, claims=["balanced_error"])
    rows = create(study, tmp_path / "a", table).context().partition
    parts = [set(table["who"].iloc[each]) for each in (rows.prior_rows(0.5), rows.bound_rows(0.5), rows.test)]
    assert ([len(each) for each in parts], len(set.union(*parts))) == ([48, 48, 24], 120)
    table.loc[rows.bound_rows(0.5), ["mark0", "outcome"]] = [1e3, 1]
    studies = resume(tmp_path / "a" / "study"), run(study, tmp_path / "b", table)
    first, second = (
        {path.name: path.read_bytes() for path in each.path.glob("priors/*/*.safetensors")} for each in studies
    )
    assert first == second != {}


def test_the_size_of_a_bound_group_changes_no_default_of_the_prior(tmp_path):
    table, study = visits(), {"data": {"target": "outcome", "group": "who", "sealed": 0}}
    last = create(study, tmp_path, table).context().partition.bound_rows(0.7)[-1]
    swollen = pd.concat([table, table.iloc[[last] * 30_000]])
    assert pbtune.check(study, data=swollen).settings["prior"] == pbtune.check(study, data=table).settings["prior"]


def test_a_resume_refuses_other_groups(tmp_path):
    visits().to_csv(tmp_path / "visits.csv", index=False)
    study = create(write_study(tmp_path / "s.yaml", by_person(data__source="visits.csv")), tmp_path / "runs")
    visits().replace({"who": {"p3": "p4"}}).to_csv(tmp_path / "visits.csv", index=False)
    with pytest.raises(pbtune.InputError, match="the data has changed"):
        resume(study.path)


def test_arrays_images_and_datasets_can_name_their_groups(tmp_path):
    images, labels = pictures(60)
    people = np.arange(60) // 3
    np.savez(tmp_path / "rows.npz", x=images, y=labels, who=people.astype(str))
    (tmp_path / "data.py").write_text(FACTORY)
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "scans" / str(label) / f"case{row // 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"{row}.png")
    sources = [("rows.npz", "who"), ("scans", "folder"), ("scans", r"case(\d+)"), ("data.py:make", "patient")]
    for source, group in sources:
        checked = pbtune.check(write_study(tmp_path / "s.yaml", tiny(data={"source": source, "group": group})))
        assert "20 groups, which are split whole" in str(checked), source
    assert run(tiny(), tmp_path, (images, labels, people)).certificate["holdout"]["m"] == 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data__group": "person"}, "data.group = 'person'.*no such column"),
        ({"data__group": ""}, "it is empty"),
        ({"data__group": "outcome"}, "is also the target"),
        ({"data__source": "gaps.csv"}, "row 4, column 'who'.*missing group"),
        ({"data__test": "again.csv"}, "both have rows of 1 group, such as 'p7'"),
        ({"data__test": "nameless.csv"}, "nameless.csv has no such column"),
        ({"data__source": "digits"}, "digits has images and labels, and nothing else"),
        ({"certificate__bound": "hammer"}, "without groups"),
        ({"data__source": "alone.csv"}, "at least two training groups"),
    ],
)
def test_groups_that_cannot_be_split_are_refused(tmp_path, changes, message):
    table, later = visits(), visits(20, seed=1)
    files = {
        "visits": table,
        "gaps": table.assign(who=table["who"].mask(table.index == 2)),
        "again": later.replace({"who": {"p1003": "p7"}}),
        "nameless": later.drop(columns="who"),
        "alone": table.assign(who="me"),
    }
    for name, frame in files.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.check(write_study(tmp_path / "s.yaml", by_person(**{"data__source": "visits.csv"} | changes)))


def test_one_person_under_two_spellings_is_refused():
    table = visits()
    assert pbtune.check(by_person(), data=table).warnings == []
    table.loc[0, "who"] = table.loc[0, "who"].upper()
    with pytest.raises(pbtune.InputError, match="differ only in their spelling"):
        pbtune.check(by_person(), data=table)

"""A small study of each kind that a report must show."""

import html
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd

from pbtune.store.records import TrialRecord
from tests.certificate.test_claims import on_patients, patients
from tests.support import ROOT, Study, blobs, create, run, tiny, write_study

MARKUP = "<img src=x onerror=alert(1)> $a_{"
LONG_LABELS = [f"a_long_label_that_has_no_place_to_break_{number}" for number in range(14)]


def page_text(path):
    body = path.read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub(r"</?(b|code)>", "", body))).split())


def make_studies(home):
    """Each has a workspace of its own."""
    random = np.random.default_rng(0)

    def on_table(name, table, document):
        table.to_csv(home / f"{name}.csv", index=False)
        document["data"] |= {"source": f"{name}.csv", "sealed": 0}
        return run(write_study(home / f"{name}.yaml", document), home / name)

    claimed = on_patients(claims=[{"metric": "recall", "at_least": 0.8}, "false_positive_rate", "balanced_error"])
    claimed["data"]["test"] = 0.1
    people = pd.DataFrame({"who": np.arange(600) // 5, "x": random.normal(size=600).round(3)})
    grouped = tiny(data={"target": "y", "group": "who", "test": 0.25}, task="regression", prior__model="linear")
    labels = random.integers(14, size=400)
    many = pd.DataFrame({"x": random.normal(labels).round(2), "y": np.array(LONG_LABELS)[labels]})
    dead = create(tiny(name="dead"), home / "dead", blobs(seed=2))
    dead.store.add_trial(TrialRecord(number=0, params={}, state="running", started=1.0))
    searched = tiny(name="first", prior__split=[0.2, 0.5, 0.8], prior__lr=0.01)
    abstaining = tiny(name=MARKUP, claims=[{"metric": "answered_error", "at_most": 0.12}, "abstention"])
    return SimpleNamespace(
        first=run(searched, home / "first", blobs()),
        second=run(tiny(name="second", seed=1, certificate__delta=0.1), home / "second", blobs()),
        third=run(tiny(name="third", prior__split=0, data__standardize=False), home / "third", blobs()),
        claimed=on_table("claimed", patients(), claimed),
        unmet=on_table("unmet", patients(200, seed=1), on_patients(claims=[{"metric": "recall", "at_least": 0.95}])),
        abstaining=run(abstaining, home / "abstaining", blobs(600, seed=1)),
        grouped=on_table(
            "grouped", people.assign(y=random.normal(people["x"]).round(3)), grouped | {"loss": {"clip": 4}}
        ),
        many=on_table("many", many, tiny(data={"target": "y"}, prior__model="linear")),
        dead=dead,
        released=Study(shutil.copytree(ROOT / "tests/released/format-1", home / "format-1") / "runs" / "stored"),
    )

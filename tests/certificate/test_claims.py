"""Whole studies with claims: what is certified, and that every way of predicting decides as was certified."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file
from scipy import special

import pbtune
from tests.certificate import formulas
from tests.support import blobs, invoke, numbers, reseal, resume, run, tiny, write_study

CLAIMS = [
    {"metric": "recall", "at_least": 0.8},
    {"metric": "false_positive_rate"},
    {"metric": "recall", "by": "ward"},
    {"metric": "precision"},
    "balanced_error",
]
WARDS = ["(missing)", "<b>east</b>", "=west"]
COSTS = """
def cost(prediction, target):
    return 0 if prediction == target else 5 if target == "ill" else 1

def found(prediction, target):
    return None if target == "well" else prediction == target

def wild(prediction, target):
    return 7 * (prediction != target)
"""


def patients(rows=3000, seed=0):
    """One in twelve is ill. The positive class is not the second label."""
    random = np.random.default_rng(seed)
    ill = random.random(rows) < 0.08
    marks = {"mark": random.normal(2.5 * ill).round(3), "noise": random.normal(size=rows).round(3)}
    wards = random.choice(["", *WARDS[1:]], rows, p=[0.1, 0.45, 0.45])
    return pd.DataFrame(marks | {"ward": wards, "state": np.where(ill, "ill", "well")})


def on_patients(**changes):
    data = {"source": "patients.csv", "target": "state", "positive": "ill", "ignore": ["ward"], "sealed": 0}
    return tiny(**{"data": data, "prior__model": "linear", "prior__batch_size": 100, "prior__lr": 0.1} | changes)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    place = tmp_path_factory.mktemp("patients")
    patients().to_csv(place / "patients.csv", index=False)
    (place / "costs.py").write_text(COSTS)
    return place


def run_on(home, name, **changes):
    return run(write_study(home / f"{name}.yaml", on_patients(**changes)), home / f"runs-{name}")


@pytest.fixture(scope="module")
def study(home):
    return run_on(home, "claimed", claims=CLAIMS, certificate__draws=2, data__test=0.1, prior__variance=[1e-4, 1e-3])


def bound_rows(study, network, table):
    return table.iloc[load_file(study.bundle / f"{network}-rows.safetensors")["bound"].numpy()]


@pytest.mark.parametrize("network", ["drawn", "holdout"])
def test_each_estimate_is_what_predict_does_on_the_bound_rows(study, network):
    rows = bound_rows(study, network, patients())
    said, ill = study.load(network).predict(rows[["noise", "mark"]]) == "ill", (rows["state"] == "ill").to_numpy()
    by_ward = [said[ill & (rows["ward"].replace("", "(missing)") == ward)].mean() for ward in WARDS]
    balanced = (said[~ill].mean() + 1 - said[ill].mean()) / 2
    expected = [(said != ill).mean(), said[ill].mean(), said[~ill].mean(), *by_ward, ill[said].mean(), balanced]
    claims = study.certificate[network]["claims"]
    assert [each["estimate"] for each in claims] == pytest.approx(expected)
    assert [each["where"] for each in claims[2:6]] == [None, *({"ward": ward} for ward in WARDS)]
    assert [each["rows"] for each in claims[:3]] == [len(rows), ill.sum(), (~ill).sum()]


@pytest.mark.parametrize(("network", "share"), [("drawn", 0.05 * 0.2 * 0.8 / 2), ("holdout", 0.05 * 0.8)])
def test_each_statement_pays_its_share_and_anyone_can_recompute_it(study, network, share):
    entry = json.loads((study.bundle / "certificate.json").read_text())[network]
    claims, grid = entry["claims"], 401
    assert (entry["delta"], entry["candidates"], entry["bound"]) == (pytest.approx(share), 2 * 2, claims[0]["bound"])
    assert [each["delta"] for each in claims] == pytest.approx([share / 6] * 3 + [share / 18] * 3 + [share / 6] * 2)
    apart = grid if network == "drawn" else 1
    assert [each["candidates"] / 4 for each in claims[:7]] == [grid, 1, apart, grid, grid, grid, grid]
    requirement = claims.pop(1)
    assert (requirement["met"], requirement["bound"], requirement["side"]) == (True, 0.8, "lower")
    assert formulas.bound_of(requirement) >= 0.8
    assert [each["bound"] for each in claims] == pytest.approx([formulas.bound_of(each) for each in claims], abs=1e-8)
    assert not any("met" in each for each in claims)


def test_the_best_network_and_the_scores_follow_the_goal(study):
    certificate = study.certificate
    goals = {name: certificate[name]["claims"][2]["bound"] for name in ("drawn", "holdout")}
    assert certificate["best"] == min(goals, key=goals.get)
    for trial in study.store.trials():
        assert trial.score == pytest.approx(trial.metrics["claim/false_positive_rate"])
    assert "no-better-than-baseline" not in certificate["warning_ids"]


def test_the_command_line_python_and_mlflow_decide_at_the_certified_threshold(study, tmp_path):
    import mlflow.pyfunc

    (fresh := patients(500, seed=1).drop(columns=["state", "ward"])).to_csv(tmp_path / "new.csv", index=False)
    invoke("predict", study.bundle, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--probabilities")
    written, network = pd.read_csv(tmp_path / "out.csv"), study.load()
    assert list(written) == ["prediction", "probability_ill", "probability_well"]
    assert written.iloc[:, 1:].to_numpy() == pytest.approx(network.predict_proba(fresh))
    above = special.logit(written["probability_ill"]) > network.threshold
    assert (above != (written["probability_ill"] > 0.5)).any(), "the threshold changes nothing"
    expected = np.where(above, "ill", "well").tolist()
    assert expected == list(written["prediction"]) == list(network.predict(fresh))
    assert expected == list(mlflow.pyfunc.load_model(str(study.bundle)).predict(fresh))


def test_every_claim_is_a_line_in_the_report_and_a_metric_in_mlflow(study, tmp_path):
    from mlflow import MlflowClient

    page = pbtune.write_report(study, tmp_path / "report.html").read_text()
    assert (page.count("<tr><td>recall of"), page.count("&lt;b&gt;east"), "<b>east" in page) == (8, 2, False)
    assert "recall of 'ill' where ward is '=west'" in invoke("status", study.path)
    study.sync()
    client = MlflowClient(f"sqlite:///{study.path.parent}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("claimed").experiment_id], order_by=["metrics.score"])
    assert len([key for key in runs[0].data.metrics if key.startswith("claim/")]) == 8
    logged = [value for key, value in runs[-1].data.metrics.items() if key.startswith("certificate/holdout/claim/")]
    assert sorted(logged) == sorted(each["bound"] for each in study.certificate["holdout"]["claims"])


def test_verify_checks_every_number_of_every_claim(study, tmp_path):
    assert pbtune.verify(study.path).risks_measured
    bundle = shutil.copytree(study.path, tmp_path / "copy") / "certificate"
    changed = [
        path for path in numbers(study.certificate["holdout"]) if path[0] == "threshold" or path[:2] == ("claims", 1)
    ]
    changed += [("claims", 4, "bound"), ("claims", 7, "class_rows", "ill"), ("measured_recall", 0, "recall")]
    for *holders, key in changed:

        def change(content, holders=holders, key=key):
            for holder in ("holdout", *holders):
                content = content[holder]
            content[key] = round(content[key] + (1 if isinstance(content[key], int) else 0.1), 6)

        shutil.copy(study.bundle / "certificate.json", bundle)
        reseal(bundle / "certificate.json", change)
        with pytest.raises(pbtune.VerificationError):
            pbtune.verify(bundle)


def test_a_requirement_that_cannot_be_met_says_what_can_be_promised_and_what_it_would_take(home):
    study = run_on(home, "greedy", claims=[{"metric": "recall", "at_least": 0.995}, "false_positive_rate"])
    best = study.certificate[study.certificate["best"]]
    requirement = best["claims"][1]
    assert (requirement["met"], best["threshold"], requirement["estimate"]) == (False, -20, 1)
    level = requirement["delta"] / requirement["candidates"]
    assert requirement["bound"] == pytest.approx(level ** (1 / requirement["rows"]))
    warning = study.certificate["warnings"][study.certificate["warning_ids"].index("requirement-not-met")]
    assert f"would take about {np.ceil(np.log(level) / np.log(0.995)):,.0f} of" in warning
    predicted = invoke("predict", study.path, home / "patients.csv", "--out", home / "greedy.csv")
    assert "NOT met. With at least" in str(study)
    assert all("NOT met" in text for text in (str(study), invoke("status", study.path), predicted))
    assert (study.status()["requirement_met"], "nearly every row" in warning) == (False, True)
    assert pbtune.verify(study.path).risks_measured


def test_a_requirement_on_precision_pays_for_the_grid_and_is_best_at_the_goal(home):
    study = run_on(home, "precise", claims=[{"metric": "precision", "at_least": 0.4}, "recall"], prior__epochs=4)
    _, precision, recall = study.certificate["holdout"]["claims"]
    assert (precision["met"], precision["candidates"]) == (True, 401 * study.certificate["holdout"]["candidates"])
    assert (0.4 <= precision["bound"] < 0.5, recall["bound"] > 0.3) == (True, True)
    assert pbtune.verify(study.path).risks_measured


def test_a_network_abstains_to_meet_a_requirement_on_its_answers(tmp_path):
    inputs, labels = blobs(4000)
    claims = [{"metric": "answered_error", "at_most": 0.04}, "abstention", {"metric": "recall", "by": "class"}]
    study = run(tiny(claims=claims, prior__model="linear", prior__batch_size=100), tmp_path, (inputs, labels))
    best = study.certificate["best"]
    rows = load_file(study.bundle / f"{best}-rows.safetensors")["bound"].numpy()
    np.save(tmp_path / "rows.npy", inputs[rows])
    invoke("predict", study.bundle, tmp_path / "rows.npy", "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        said = np.array([row["prediction"] for row in csv.DictReader(file)])
    wrong = said != labels[rows].astype(str)
    error, answered, abstention, *recalls = study.certificate[best]["claims"]
    expected = [wrong.mean(), wrong[said != ""].mean(), (said == "").mean()]
    assert [each["estimate"] for each in (error, answered, abstention)] == pytest.approx(expected)
    assert (answered["met"], 0.05 < abstention["estimate"] < 0.6) == (True, True)
    assert [each["where"] for each in recalls] == [{"class": label} for label in "012"]
    assert pbtune.verify(study.path).risks_measured


def test_training_follows_a_goal_that_weighs_the_classes(home):
    def measured(name, **changes):
        study = run_on(home, name, claims=["balanced_error"], posterior__start="last", prior__epochs=8, **changes)
        return [study.certificate[network]["claims"][1]["estimate"] for network in ("holdout", "drawn")]

    weighted, _ = measured("weighted")
    unweighted, posterior = measured("unweighted", prior__class_weights="none", prior__variance=0.05, posterior__lr=0.1)
    assert max(weighted, posterior) < 0.15 < 0.18 < unweighted


def test_a_users_metric_reads_one_row_and_travels_with_the_study(home):
    claims = [
        {"metric": "costs.py:cost", "range": [0, 5]},
        {"metric": "costs.py:found", "zero_one": True, "higher_is_better": True},
        "recall",
    ]
    study = run_on(home, "costly", claims=claims, search={"sampler": "random", "trials": 1})
    rows = bound_rows(study, "holdout", patients())
    wrong = study.load("holdout").predict(rows) != rows["state"]
    _, cost, found, recall = study.certificate["holdout"]["claims"]
    assert (cost["estimate"], cost["method"]) == (
        pytest.approx((wrong * (1 + 4 * (rows["state"] == "ill"))).mean()),
        "betting",
    )
    assert cost["bound"] == pytest.approx(formulas.bound_of(cost))
    assert found | {"metric": "recall"} == recall
    assert "metric-code" in study.certificate["assumption_ids"]
    assert "pass --allow-code" in pbtune.verify(study.path).why_not_measured
    assert pbtune.verify(resume(study.path, trials=2).path, allow_code=True).risks_measured


def test_a_regression_bounds_how_often_it_misses(tmp_path):
    inputs, _ = blobs(1000)
    targets = inputs[:, 0] + np.random.default_rng(0).normal(0, 0.5, 1000)
    claims = [{"metric": "miss", "tolerance": 1}, {"metric": "miss", "tolerance": 2, "at_most": 0.05}]
    study = run(
        tiny(task="regression", claims=claims, prior__model="linear", prior__lr=0.1), tmp_path, (inputs, targets)
    )
    rows = load_file(study.bundle / "drawn-rows.safetensors")["bound"].numpy()
    distances = abs(study.load("drawn").predict(inputs[rows]) - targets[rows])
    error, near, far = study.certificate["drawn"]["claims"]
    assert (near["estimate"], far["estimate"], far["met"]) == ((distances > 1).mean(), (distances > 2).mean(), True)
    assert (error["method"], near["method"], "threshold" in study.certificate["drawn"]) == ("betting", "hammer", False)
    assert pbtune.verify(study.path).risks_measured
    with pytest.raises(pbtune.InputError, match="no probabilities"):
        study.load().predict_proba(inputs)


def test_without_claims_a_rare_class_is_pointed_out_before_and_after(home, capsys):
    study = run_on(home, "plain")
    for before in (capsys.readouterr().err, str(pbtune.check(home / "plain.yaml"))):
        assert "add `claims: [{metric: recall, at_least: 0.8}" in " ".join(before.split())
    rows, after = (
        bound_rows(study, study.certificate["best"], patients()),
        " ".join(invoke("status", study.path).split()),
    )
    recall = (study.load().predict(rows[rows["state"] == "ill"]) == "ill").mean()
    assert f"uncertified: 'ill' {recall:.3f}" in after
    assert ("`pbtune certify`" in after, "fresh rows" in after, "Hint" in after) == (True, True, False)
    assert "Hint" not in str(pbtune.check(tiny(), data=blobs()))


def test_a_run_says_at_its_start_that_the_default_positive_class_is_the_common_one(home, capsys):
    run_on(home, "careless", claims=["recall"], data__positive=None)
    assert "about 'well', the second label, which is the commoner" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"claims": ["recal"]}, "did you mean recall"),
        ({"claims": {"metric": "recall"}}, "it must be a list"),
        ({"claims": [{"at_most": 0.1}]}, "needs a `metric`"),
        ({"claims": [{"metric": "recall", "atleast": 0.8}]}, "did you mean at_least"),
        ({"claims": [{"metric": "recall", "by": "wart"}]}, "claims.by = 'wart'.*Did you mean 'ward'"),
        ({"claims": [{"metric": "recall", "by": "mark"}]}, "different values.*the limit is 100"),
        ({"claims": ["recall"], "data__positive": "sick"}, "no such label; the labels are 'ill', 'well'"),
        ({"claims": [CLAIMS[0], {"metric": "precision", "at_least": 0.5}]}, "each a requirement"),
        ({"claims": [{"metric": "recall", "at_most": 0.8}]}, "takes at_least"),
        ({"claims": [{"metric": "recall", "at_least": 80}]}, "between 0 and 1"),
        ({"claims": [{"metric": "recall", "by": ""}]}, "`by` is empty"),
        ({"claims": [{"metric": "recall", "by": "state"}]}, "write `by: class`"),
        ({"claims": ["recall", "recall"]}, "listed twice"),
        ({"claims": ["abstention"]}, "abstains only to meet a requirement"),
        ({"claims": [{"metric": "miss", "tolerance": 1}]}, "for regression"),
        ({"claims": ["costs.py:cost"]}, "declare either its `range`"),
        (
            {"claims": [{"metric": "costs.py:wild", "range": [0, 5]}]},
            "it is 7, but was declared to lie between 0 and 5",
        ),
        ({"claims": [{"metric": "costs.py:cost", "zero_one": True}]}, "declared to be 0 or 1"),
    ],
)
def test_a_bad_claim_is_refused_with_its_cause(home, changes, message):
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.check(write_study(home / "bad.yaml", on_patients(**changes)))


@pytest.mark.parametrize(("claim", "message"), [(CLAIMS[0], "needs two classes"), ("recall", "add `by: class`")])
def test_three_classes_take_no_threshold_and_no_unnamed_class(claim, message):
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.check(tiny(claims=[claim]), data=blobs())

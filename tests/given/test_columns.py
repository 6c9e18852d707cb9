"""Certificates of a column of predictions or of scores."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import beta

import pbtune
from pbtune import InputError, VerificationError
from tests.support import command, invoke, reseal

RECALL = [{"metric": "recall", "at_least": 0.8}, {"metric": "false_positive_rate"}]


def scored(rows=600, seed=0):
    random = np.random.default_rng(seed)
    ill = random.random(rows) < 0.3
    logit = (random.normal(size=rows) + 2 * ill - 1).round(5)
    return pd.DataFrame(
        {
            "truth": np.where(ill, "yes", "no"),
            "guess": np.where(logit > 0, "yes", "no"),
            "logit": logit,
            "chance": expit(logit),
            "sex": random.choice(["F", "M"], rows),
        }
    )


@pytest.fixture
def certify(tmp_path):
    def certified(table, **options):
        """Each call is the first try, in a workspace of its own."""
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        return pbtune.certify(table, out=out, workspace=f"{out}-runs", **{"target": "truth"} | options)

    return certified


@pytest.mark.parametrize(("wrong", "rows", "delta"), [(0, 59, 0.05), (7, 200, 0.05), (90, 1000, 0.001)])
def test_predictions_get_clopper_and_pearsons_bound(certify, wrong, rows, delta):
    truth = np.arange(rows) % 2
    table = pd.DataFrame({"truth": truth, "guess": truth ^ (np.arange(rows) < wrong)})
    result = certify(table, predictions="guess", delta=delta)
    assert result.bound == pytest.approx(beta.ppf(1 - 0.9 * delta, wrong + 1, rows - wrong), rel=1e-8)
    stated, given = result.certificate, result.certificate["given"]
    assert (stated["best"], stated["priors"], given["candidates"], given["delta"]) == ("given", 1, 1, 0.9 * delta)
    assert {"unseen-rows", "only-certificate"} <= set(stated["assumption_ids"])
    assert stated["warnings"] == []


def test_certifying_and_verifying_a_column_load_neither_torch_nor_ray(tmp_path):
    scored().to_csv(tmp_path / "rows.csv", index=False)
    program = """
import sys
from pbtune.cli.main import app
for line in ("certify rows.csv --target truth --predictions guess --out out", "verify out"):
    app(line.split(), standalone_mode=False)
assert not {"torch", "ray", "mlflow"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ok: the risks were measured again" in done.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["certificate.json"]


def test_labels_match_by_name_and_an_unknown_or_missing_one_is_wrong(certify):
    table = pd.DataFrame({"truth": ["1", "2", "10", "10", "2"], "guess": [1.0, 2.0, 10.0, 3.0, None]})
    stated = certify(table, predictions="guess").certificate
    assert stated["given"]["empirical_risk"] == 0.4
    assert "unusable-predictions" in stated["warning_ids"]


@pytest.mark.parametrize(
    ("truth", "column", "options", "error"),
    [
        (["no"] * 4, ["no"] * 4, {"predictions": "out"}, 0),
        (["no"] * 4, ["no", "no", "no", "yes"], {"predictions": "out", "claims": ["false_positive_rate"]}, 0.25),
        (["no"] * 4, ["yes"] * 4, {"predictions": "out", "classes": ["no", "yes"]}, 1),
        (["no", "no", "no", "yes"], ["no"] * 4, {"predictions": "out", "claims": ["precision"]}, 0.25),
        ([1] * 4, [0.9, 0.8, 0.7, 0.5], {"scores": "out"}, 0.25),
        (["ill"] * 4, [0.9, 0.8, 0.7, 0.5], {"scores": "out", "positive": "ill", "claims": ["recall"]}, 0.25),
        (["well"] * 4, [0.9, 0.8, 0.7, 0.5], {"scores": "out", "positive": "ill"}, 0.75),
    ],
)
def test_only_one_class_may_occur_or_be_predicted(certify, truth, column, options, error):
    result = certify(table := pd.DataFrame({"truth": truth, "out": column}), **options)
    assert result.certificate["given"]["empirical_risk"] == error
    assert pbtune.verify(result.path, data=table).risks_measured


@pytest.mark.parametrize(("column", "scale"), [("logit", "logit"), ("chance", "probability")])
@pytest.mark.parametrize("positive", ["yes", "no"])
def test_the_printed_threshold_gives_the_measured_rates(certify, capsys, column, scale, positive):
    table = scored()
    if positive == "no":
        table = table.assign(logit=-table["logit"], chance=1 - table["chance"])
    result = certify(table, scores=column, positive=positive, claims=RECALL)
    given, is_positive = result.certificate["given"], table["truth"] == positive
    above = table[column] > given["threshold"]
    assert [each["estimate"] for each in given["claims"]] == pytest.approx(
        [(above != is_positive).mean(), above[is_positive].mean(), above[~is_positive].mean()]
    )
    assert given["claims"][1]["met"]
    assert (result.certificate["outputs"]["kind"], result.certificate["outputs"]["detected"]) == (scale, True)
    assert "the scale of the scores" in result.certificate["assumptions"][1]
    assert f"above {given['threshold']!r}." in " ".join(capsys.readouterr().out.split())
    assert pbtune.verify(result.path, data=table).risks_measured


def test_without_a_requirement_scores_are_parted_in_the_middle(certify):
    table = scored()
    assert (
        len(
            {
                certify(table, **each).bound
                for each in ({"scores": "logit"}, {"scores": "chance"}, {"predictions": "guess"})
            }
        )
        == 1
    )


def test_scores_can_abstain(certify):
    table = scored(3000)
    given = certify(table, scores="chance", claims=[{"metric": "answered_error", "at_most": 0.1}]).certificate["given"]
    answered = table[np.maximum(table["chance"], 1 - table["chance"]) > given["threshold"]]
    assert given["claims"][1]["met"]
    assert given["claims"][1]["estimate"] == pytest.approx((answered["guess"] != answered["truth"]).mean())


def test_groups_count_once_and_a_shared_identifier_is_pointed_out(certify):
    table = scored().assign(patient_id=np.arange(600) // 10)
    for ignore in ([], ["patient_id"]):
        assert "shared-identifier" in certify(table, predictions="guess", ignore=ignore).certificate["warning_ids"]
    stated = certify(
        table, predictions="guess", group="patient_id", claims=[{"metric": "error", "by": "sex"}]
    ).certificate
    assert (stated["given"]["m"], stated["given"]["method"], stated["warnings"]) == (60, "betting", [])
    with pytest.raises(InputError, match="its copies"):
        certify(pd.concat([scored()] * 2), predictions="guess")


def test_a_group_under_two_spellings_is_refused(certify):
    table = scored().assign(patient=[f"p{row // 10}" for row in range(599)] + ["P59"])
    with pytest.raises(InputError, match="'p59', 'P59'"):
        certify(table, predictions="guess", group="patient")


def test_a_default_positive_class_that_is_the_common_one_is_pointed_out(certify):
    table = pd.DataFrame({"truth": ["fraud"] * 20 + ["ok"] * 380, "p": np.linspace(0.99, 0.01, 400)})
    for positive, warned in ((None, True), ("fraud", False), ("ok", False)):
        rows = table if positive == "fraud" else table.assign(p=1 - table["p"])
        stated = certify(rows, scores="p", positive=positive, claims=RECALL).certificate
        assert ("common-positive" in stated["warning_ids"]) is warned


def test_a_row_of_totals_is_refused(certify, tmp_path):
    (tmp_path / "rows.csv").write_text("name,truth,guess\na,1,2\nb,3,3\nTotal,4,5\n")
    with pytest.raises(InputError, match="looks like a summary"):
        certify(tmp_path / "rows.csv", predictions="guess", task="regression", clip=3)


def test_a_regression_is_certified_at_its_declared_clip(certify):
    table = pd.DataFrame({"truth": np.arange(100.0), "guess": np.arange(100.0) + np.tile([1, 5, np.nan, 0], 25)})
    result = certify(table, predictions="guess", task="regression", loss="absolute", clip=3)
    assert result.certificate["given"]["empirical_risk"] == pytest.approx(7 / 4)
    assert pbtune.verify(result.path, data=table).risks_measured


def test_a_metric_of_ones_own_needs_leave_and_travels_along(tmp_path):
    scored().to_csv(rows := tmp_path / "rows.csv", index=False)
    (tmp_path / "mine.py").write_text("def cost(prediction, target):\n    return 5 * (prediction != target)\n")
    (claims := tmp_path / "claims.yaml").write_text("- {metric: 'mine.py:cost', range: [0, 5]}\n")
    line = [
        "certify",
        rows,
        "--target",
        "truth",
        "--predictions",
        "guess",
        "--claims",
        claims,
        "--out",
        tmp_path / "out",
    ]
    with pytest.raises(InputError, match="--allow-code"):
        invoke(*line)
    assert "mine.py:cost" in invoke(*line, "--allow-code")
    (tmp_path / "mine.py").unlink()
    assert not pbtune.verify(tmp_path / "out").risks_measured
    assert pbtune.verify(tmp_path / "out", allow_code=True).risks_measured


def test_a_metric_is_found_beside_claims_in_the_home_folder(certify, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.py").write_text("def cost(prediction, target):\n    return prediction != target\n")
    (tmp_path / "claims.yaml").write_text("- {metric: 'mine.py:cost', zero_one: true}\n")
    result = certify(scored(), predictions="guess", claims="~/claims.yaml", allow_code=True)
    assert [each["metric"] for each in result.certificate["given"]["claims"]] == ["error", "mine.py:cost"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"predictions": "guess", "claims": ["recal"]}, "did you mean recall"),
        ({"predictions": "gues"}, "no such column"),
        ({"predictions": "truth"}, "is the target itself"),
        ({"predictions": "guess", "target": None}, "--target"),
        ({"predictions": "guess", "positive": "maybe"}, "no such label"),
        ({"predictions": "guess", "classes": ["no", "si"]}, "not one of the model's classes"),
        ({"predictions": "guess", "claims": RECALL}, "bare labels"),
        ({"predictions": "guess", "claims": [{"metric": "error", "by": "logit"}]}, "different values"),
        ({"predictions": "guess", "group": "gappy"}, "missing group"),
        ({"predictions": "guess", "delta": 1}, "delta"),
        ({"predictions": "guess", "scores": "logit"}, "exactly one"),
        ({"predictions": "guess", "overrides": {"data.test": 0.5}}, "takes only"),
        ({"predictions": "guess", "clip": 1}, "for a regression"),
        ({"predictions": "sex"}, "no prediction is one of the labels"),
        ({"predictions": "chance", "target": "logit", "task": "regression"}, "needs --clip"),
        ({"scores": "guess"}, "is not a number"),
        ({"scores": "percent"}, "neither probabilities"),
        ({"scores": "logit", "scale": "probability"}, "no probabilities"),
        ({"scores": "far", "scale": "logit", "claims": RECALL}, "no threshold"),
        ({"scores": "logit", "target": "three"}, "needs two classes"),
        ({"scores": "logit", "claims": [RECALL[0], {"metric": "precision", "at_least": 0.5}]}, "each a requirement"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_leaves_nothing(certify, tmp_path, options, cause):
    table = scored()
    table = table.assign(percent=100 * table["chance"], far=table["logit"] + 500, three=np.arange(600) % 3)
    with pytest.raises(InputError, match=cause):
        certify(table.assign(gappy=[None, *range(599)]), **options)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_is_never_overwritten(tmp_path):
    scored().to_csv(tmp_path / "rows.csv", index=False)
    done = command("certify", "rows.csv", "--target", "truth", "--scores", "logit", "--out", ".", cwd=tmp_path)
    assert (done.returncode, "never overwritten" in done.stderr) == (2, True)


def test_verify_finds_other_rows_and_other_scores_and_takes_another_dialect(certify, tmp_path):
    (table := scored()).to_csv(rows := tmp_path / "rows.csv", index=False)
    path = certify(rows, scores="logit", claims=RECALL).path
    table.to_csv(rows, index=False, sep=";", decimal=",")
    assert pbtune.verify(path).risks_measured
    for other, cause in ((table[1:], "not the data"), (table.assign(logit=table["logit"] + 1e-9), "column 'logit'")):
        with pytest.raises(VerificationError, match=cause):
            pbtune.verify(path, data=other)
    rows.unlink()
    assert "--data" in pbtune.verify(path).why_not_measured
    with pytest.raises(InputError, match="holds no model"):
        pbtune.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content.update(bound=0.01),
        lambda content: content.update(delta=0.01),
        lambda content: content.update(positive="no"),
        lambda content: content.update(assumptions=[], assumption_ids=[]),
        lambda content: content["given"]["claims"][2].update(bound=0.01),
        lambda content: content["given"].update(threshold=0.0),
        lambda content: content["data"].update(rows=6000),
        lambda content: content["outputs"].update(scored_class="no"),
        lambda content: content["declared_claims"].pop(),
    ],
)
def test_verify_finds_an_edited_entry(certify, change):
    file = certify(table := scored(), scores="logit", claims=RECALL).path / "certificate.json"
    before = json.loads(file.read_text())
    reseal(file, change)
    assert json.loads(file.read_text()) != before
    with pytest.raises(VerificationError):
        pbtune.verify(file, data=table)

"""Several studies on one page, in one list and in one export; and each kind of claim wherever it is shown."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
from mlflow import MlflowClient

import pbtune
from pbtune.certificate.wording import rounded_up
from pbtune.report.tightening import tightening_of
from pbtune.report.view import StudyView
from pbtune.tracking.address import embedded_uri
from pbtune.tracking.mirror import Mirror
from tests.report.studies import page_text
from tests.support import blobs, customers, invoke, reseal, resume, run, tiny

COVERAGE = {"metric": "coverage", "at_least": 0.9}


def words(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`fewer` reads a copy that lacks a column, and `other` has another target."""
    home, table = tmp_path_factory.mktemp("compared"), customers(200)
    table.to_csv(home / "rows.csv", index=False)
    table.drop(columns="spend").to_csv(home / "cut.csv", index=False)
    variants = {"all": {}, "fewer": {"source": str(home / "cut.csv")}, "slow": {}, "other": {"target": "plan"}}
    for name, own in variants.items():
        data = {"source": str(home / "rows.csv"), "target": "outcome"} | own
        run(tiny(name=name, data=data, prior__lr=1e-5 if name == "slow" else 0.02), home / "runs")
    (home / "runs" / "mlartifacts" / "1").mkdir(parents=True)
    (home / "runs" / "mlflow.db").touch()
    return home / "runs"


def test_a_comparison_has_each_estimate_and_bound_and_only_the_settings_that_differ(runs):
    assert invoke("report", runs) == f"{runs / 'report.html'}\n"
    page = page_text(runs / "report.html").partition("Each study's own report")[0]
    first, fewer, slow = (pbtune.Study(runs / name) for name in ("all", "fewer", "slow"))
    rows = [
        (
            first.estimate,
            f"all {first.estimate:.4g} {rounded_up(first.certificate['bound'])} Certified on the open rows",
        ),
        (fewer.estimate, f"fewer {fewer.estimate:.4g} – Estimate only does not read 'spend'"),
        (slow.estimate, f"slow {slow.estimate:.4g} – Estimate only prior.lr=1e-05"),
    ]
    for text in (page, words(invoke("list", "--workspace", runs)).replace(" - ", " – ")):
        places = [text.index(row) for _, row in sorted(rows)]
        assert places == sorted(places)
        assert (text.count("prior.lr=0.02"), "prior.epochs" in text) == (1, False)
        assert "data.target" not in text and "predicting plan" in text  # another target is another problem
    assert "confidence" not in page_text(pbtune.write_report(fewer, runs.parent / "one.html"))


def test_all_that_lies_in_a_workspace_may_be_given_but_nothing_else(runs, tmp_path):
    everything = sorted(each for each in runs.iterdir() if not each.name.startswith("."))
    invoke("report", *everything, "--out", tmp_path / "all.html")
    assert page_text(tmp_path / "all.html").startswith("4 studies compared")
    for given in (everything, [runs]):
        invoke("export", *given, "--summary", tmp_path / "summary.csv", "--csv", tmp_path / "trials.csv")
        assert [len(pd.read_csv(tmp_path / name)) for name in ("summary.csv", "trials.csv")] == [4, 4]
    for wrong in ([runs / "all", runs / "misspelt"], [runs / "mlartifacts"], [runs / "all", tmp_path]):
        with pytest.raises(pbtune.InputError, match="is not a study folder"):
            invoke("report", *wrong)
    with pytest.raises(pbtune.InputError, match="several studies"):
        invoke("export", runs, "--figures", tmp_path)


def test_the_branches_of_a_space_are_compared_key_by_key_and_no_line_has_an_empty_setting(tmp_path, capsys):
    branches = [{"model": "linear"}, {"model": "mlp", "model_args": {"width": 8}}]
    branched = run(tiny(name="branched", prior__one_of=branches), tmp_path, blobs())
    run(tiny(name="plain"), tmp_path, blobs())
    printed = capsys.readouterr().err + invoke("status", branched.path)
    assert "prior.model=linear" in printed and "={}" not in printed
    assert {each["name"]: each["settings"] for each in pbtune.list_studies(tmp_path)} == {
        "branched": {"prior.model": ["linear", "mlp"], "prior.model_args.width": [None, 8]},
        "plain": {"prior.model": "mlp", "prior.model_args.width": None},
    }


def test_sets_and_rankings_are_shown_in_their_own_terms(tmp_path):
    claims = ["set_size", COVERAGE, "macro_f1", "balanced_error", {"metric": "auroc", "by": "class"}]
    study = run(tiny(claims=[*claims, {"metric": "top_k_error", "k": 2}]), tmp_path, blobs(600))
    said = ("macro F1 score over the classes '0', '1', '2'", "balanced error over", "top-2 error", "of the rarer side")
    for text in (page_text(pbtune.write_report(study, tmp_path / "page.html")), words(invoke("status", study.path))):
        assert [each for each in (*said, "the true class is in the prediction set") if each not in text] == []
    assert json.loads(invoke("list", "--workspace", tmp_path, "--json"))[0]["claims"][0].startswith("coverage at least")
    view = StudyView.of(study.store)

    network = view.certificate.holdout
    for goal in network.claims[1:]:
        aimed = network.model_copy(update={"claims": [replace(each, goal=each is goal) for each in network.claims]})
        found = tightening_of(view.certificate.model_copy(update={"best": "holdout", "holdout": aimed}))
        [better] = [each for each in found.estimates if each.remedy == "a better model"]
        perfect = 1 if goal.side == "lower" or goal.metric == "set_size" else 0
        assert f" {(goal.estimate + perfect) / 2:.4g} in place of {goal.estimate:.4g}" in better.change
        assert all(goal.cost_of(each.value) <= goal.cost_of(goal.bound) for each in found.estimates)


def test_an_interval_has_a_margin_and_an_infinite_one_is_no_number(tmp_path, empty_database):
    inputs, varied = blobs(600)[0], {"posterior__keep": "last", "posterior__lr": [1e-4, 1]}
    document = tiny(task="regression", claims=[COVERAGE], search={"sampler": "grid"}, **varied)
    study = run(document, tmp_path, (inputs, inputs[:, 0] * inputs[:, 1]))
    margins = {str(each.number): each.metrics["threshold"] for each in study.store.trials()}
    assert sys.float_info.max in margins.values()  # a posterior that has moved far meets no requirement
    assert study.dataframe()["threshold"].max() == float("inf")
    shutil.copy(empty_database, tmp_path)
    list(Mirror(study.store, None).update())
    logged = {each.data.tags.get("pbtune.trial"): each.data.metrics for each in search(tmp_path, "1")}
    assert logged.pop(None)["certificate/holdout/margin"] == study.certificate["holdout"]["threshold"]
    assert {key: each.get("margin", sys.float_info.max) for key, each in logged.items()} == margins
    assert max(value for each in logged.values() for value in each.values()) < 1e300
    page = page_text(pbtune.write_report(study, tmp_path / "page.html"))
    assert "plus or minus" in page and "log-odds" not in page


def search(workspace, experiment, condition=""):
    return MlflowClient(embedded_uri(workspace)).search_runs([experiment], condition)


def test_the_mark_and_the_row_follow_the_certificate_when_a_study_is_extended(tmp_path, empty_database):
    starts = [{"prior.lr": 1e-5}, {"prior.lr": 0.02}]
    search_settings = {"sampler": "grid", "trials": 1, "start_with": starts[:1]}
    study = run(tiny(prior__lr=[1e-5, 0.02], search=search_settings), tmp_path, blobs())
    shutil.copy(empty_database, tmp_path)
    for trials in (1, 2):
        resume(study.path, trials=trials)
        list(Mirror(study.store, None).update())
        [certificate] = search(tmp_path, "1", "tags.`pbtune.kind` = 'certificate'")
        [marked] = search(tmp_path, "1", "tags.`pbtune.certified` != ''")
        [starred] = [each for each in search(tmp_path, "1") if "★" in each.info.run_name]
        assert marked.info.run_name == starred.info.run_name == f"★ trial {trials - 1} of study"
        assert marked.data.tags["pbtune.certificate_run"] == certificate.info.run_id
        assert certificate.data.tags["pbtune.trial_run"] == marked.info.run_id
        [row] = search(tmp_path, "2")
        assert row.data.metrics["certified_bound"] == study.certificate["bound"]
    pbtune.delete(study.path)
    assert search(tmp_path, "2") == []


def test_studies_with_one_goal_are_ranked_by_it_and_no_line_of_the_list_is_long(tmp_path):
    inputs, labels = blobs(600)
    data, claims = (inputs, (labels == 0) * 1), [{"metric": "recall", "at_least": 0.5}, "false_positive_rate"]
    many = {"prior__weight_decay": 0.123, "prior__label_smoothing": 0.01, "posterior__batch_size": 60, "seed": 1}
    for name, own in {"a": {}, "b": many, "c": {"prior__lr": 1e-5}}.items():
        study = run(tiny(name=name, claims=claims, **own), tmp_path, data)

    def measure(is_met, content):  # the last study now has the worst error and the best goal
        best = content[content["best"]]
        best["empirical_risk"], best["claims"][0]["value"], best["claims"][2]["value"] = 0.9, 0.9, -1.0
        best["claims"][1]["met"] = is_met

    for is_met, place in ((False, -1), (True, 0)):
        reseal(study.path / "network" / "estimate.json", partial(measure, is_met))
        assert pbtune.list_studies(tmp_path)[place]["name"] == "c"
    listed = invoke("list", "--workspace", tmp_path)
    assert "ranked by the measured false_positive_rate" in listed and "prior.weight_decay=0.123" in listed
    assert max(map(len, listed.splitlines())) <= 100
    run(tiny(name="d"), tmp_path, data)
    assert pbtune.list_studies(tmp_path)[-1]["name"] == "c"

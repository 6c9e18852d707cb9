"""Commands that a pipeline gates on fail when they should, and can be read by a program."""

import json

import numpy as np
import pytest
import typer.main
from typer.testing import CliRunner

import pbtune
from pbtune import InputError, VerificationError
from pbtune.cli.main import app
from tests.support import blobs, command, customers, invoke, run, tiny, write_study

CLAIMS = "[{metric: recall}, {metric: false_positive_rate, by: plan}]"


def outcome_of(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments])


@pytest.fixture
def certified(tmp_path):
    """What `certify --json` prints for predictions that are mostly right."""
    rows = customers()
    rows.assign(guess=np.where(rows["age"] > 55, "leaves", rows["outcome"])).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "claims.yaml").write_text(CLAIMS)
    options = ["--target", "outcome", "--predictions", "guess", "--positive", "leaves", "--out", tmp_path / "out"]
    return json.loads(
        invoke("certify", tmp_path / "rows.csv", *options, "--claims", tmp_path / "claims.yaml", "--json")
    )


def bounds_on(certified, metric):
    return [each["bound"] for each in certified["certificate"]["given"]["claims"] if each["metric"] == metric]


def test_a_requirement_is_compared_with_the_unrounded_bound_of_every_statement(certified):
    by_plan, [recall] = bounds_on(certified, "false_positive_rate"), bounds_on(certified, "recall")
    met = [f"error<={certified['bound']!r}", f"recall >= {recall!r}", f"false_positive_rate<={max(by_plan)!r}"]
    assert pbtune.verify(certified["path"], require=met).risks_measured
    for missed, reason in {
        f"error<={certified['bound'] - 1e-12!r}": "at most",
        f"recall>={recall + 1e-12!r}": "at least",
        f"false_positive_rate<={sorted(by_plan)[-2]!r}": "where plan is",
        "error>=0": "other side",
        "recall<=1": "other side",
        "precision>=0": "no claim about 'precision'",
    }.items():
        with pytest.raises(VerificationError, match=reason):
            pbtune.verify(certified["path"], require=[*met, missed])


@pytest.mark.parametrize(
    ("requirement", "group"),
    [("auroc>=0", None), ("balanced_error<=1", None), ("macro_f1>=0", None), ("recall>=0", "shop")],
)
def test_subgroups_do_not_pass_for_all_rows_where_the_whole_may_be_worse(tmp_path, requirement, group):
    rows, metric = customers(), requirement[:-3]
    rows = rows[["outcome", "plan"]].assign(score=np.where(rows["outcome"] == "leaves", 0.8, 0.2), shop=rows.index // 4)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    options = {"target": "outcome", "scores": "score", "positive": "leaves", "group": group}
    by_plan = {"metric": metric, "by": "plan"}
    pbtune.certify(tmp_path / "rows.csv", claims=[by_plan], out=tmp_path / "parts", **options)
    with pytest.raises(VerificationError, match="only for subgroups"):
        pbtune.verify(tmp_path / "parts", require=requirement)
    pbtune.certify(tmp_path / "rows.csv", claims=[by_plan, metric], out=tmp_path / "both", **options)
    assert pbtune.verify(tmp_path / "both", require=requirement).risks_measured


@pytest.mark.parametrize("text", ["error", "error<0.1", "error<=15%", "error<=nan", "<=0.1", "0.1>=error", ""])
def test_a_requirement_that_cannot_be_read_is_bad_input(text):
    with pytest.raises(InputError, match="cannot be read"):
        invoke("verify", "anywhere", "--require", text)


def test_verify_fails_if_it_could_not_measure_unless_it_is_told_not_to(certified, tmp_path):
    assert json.loads(invoke("verify", certified["path"], "--json", "--require", "error<=0.5"))["passed"]
    (tmp_path / "rows.csv").unlink()
    ended = command("verify", certified["path"], "--json", "--require", "error<=0.001")
    printed = json.loads(ended.stdout)
    assert (ended.returncode, printed["passed"], len(printed["failures"])) == (1, False, 2)
    assert "--data" in ended.stderr and printed["bound"] == certified["bound"]
    assert "Only PARTLY verified" in invoke("verify", certified["path"], "--no-strict")
    assert not pbtune.verify(certified["path"]).risks_measured
    with pytest.raises(VerificationError, match="could not be measured"):
        pbtune.verify(certified["path"], require="error<=0.5")


def test_a_damaged_folder_is_a_failure_in_json_too(certified, tmp_path):
    (tmp_path / "out" / "certificate.json").write_text("{")
    ended = outcome_of("verify", certified["path"], "--json")
    assert (ended.exit_code, json.loads(ended.stdout)["passed"]) == (1, False)


def test_a_study_says_how_many_trials_failed_and_is_gated_by_its_best_network(tmp_path):
    source = "def build(in_features, outputs):\n    import torch\n    return torch.nn.Linear(in_features, outputs)\n"
    (tmp_path / "net.py").write_text(source)
    document = tiny(prior__model="net.py:build", posterior__lr=[1e-4, 1e30])
    study = run(write_study(tmp_path / "s.yaml", document), tmp_path / "runs", data=blobs())
    assert "1 of 2 trials failed" in str(study)
    better, worse = sorted(study.certificate[kind]["bound"] for kind in ("drawn", "holdout"))
    assert better < worse and pbtune.verify(study.path, allow_code=True, require=f"error<={better!r}")


def test_every_command_refuses_each_option_twice():
    for name, known in typer.main.get_command(app).commands.items():
        for option in known.params:
            if option.param_type_name == "option" and not (option.multiple or option.is_flag):
                ended = outcome_of(name, option.opts[0], "1", f"{option.opts[0]}=2")
                assert (ended.exit_code, "given 2 times" in ended.stderr) == (2, True), (name, option.name)
    assert "given 2 times" in outcome_of("verify", "anywhere", "--strict", "--no-strict").stderr

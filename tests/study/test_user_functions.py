"""Objectives, surrogates and logged bounds of the user's own."""

import math

import pytest

import pbtune
from tests.support import blobs, customers, resume, run, tiny

MINE = """
import math
import torch
from pbtune.theory.surrogates import bounded_cross_entropy

def mcallester(risk, kl, m, priors, delta):
    from beside import HALF
    return risk + torch.sqrt((kl + math.log(2 * priors * math.sqrt(m) / delta)) / m * HALF)

def bounded(logits, labels, z):
    return bounded_cross_entropy(logits, labels, z)

def absolute(values, targets):
    return (values - targets).abs()

def too_good(risk):
    return risk / 100

def given(risk, kl, renyi2, log_ratio, m, priors, delta):
    return round(risk, 9) + 10 * kl + 100 * renyi2 + 1000 * log_ratio + m + priors + delta

def fragile(m):
    return 1 / (m - 150)

steps = 0

def counting(logits, labels):
    global steps
    steps += 1
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none") * (1 + steps % 7)

def wants_more(risk, temperature): ...
def plain_number(risk): return math.sqrt(risk.item())
def constant(risk): return torch.tensor(1.0)
def mean_only(logits, labels): return torch.nn.functional.cross_entropy(logits, labels)
def unbounded(logits, labels): return torch.nn.functional.cross_entropy(logits, labels, reduction="none")
def words(risk): return "small"
def raises(risk): return 1 / 0
def catoni(risk): return risk
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "beside.py").write_text("HALF = 0.5")
    monkeypatch.chdir(tmp_path)


def metrics_of(study):
    return [trial.metrics for trial in study.store.trials()]


def test_a_copy_of_our_objective_and_surrogate_trains_what_ours_do(tmp_path):
    common = {"posterior__lr": 1e-2, "posterior__epochs": 3, "posterior__z": 3, "posterior__keep": "last"}
    ours = run(tiny(name="ours", posterior__objective="mcallester", **common), tmp_path, blobs())
    changes = {"posterior__objective": "mine.py:mcallester", "posterior__surrogate": "mine.py:bounded"}
    own = run(tiny(name="own", **changes, **common), tmp_path / "a", blobs())
    other = run(tiny(name="other", posterior__objective="mine.py:too_good", **common), tmp_path, blobs())
    [expected], [found], [different] = (metrics_of(each) for each in (ours, own, other))
    assert found["divergence/kl"] == pytest.approx(expected["divergence/kl"], rel=1e-3)
    assert different["divergence/kl"] > 2 * expected["divergence/kl"]
    assert pbtune.verify(own.path).risks_measured, "the network itself needs none of this code"


def test_a_users_bound_is_logged_and_changes_no_score_and_no_certificate(tmp_path, capsys):
    logged = ["mine.py:too_good", "mine.py:given", "mine.py:mcallester", "mine.py:fragile"]
    common = {"certificate__samples": 1, "prior__lr": [0.01, 0.02]}
    plain = run(tiny(**common), tmp_path / "a", blobs())
    study = run(tiny(certificate__also_log=logged, **common), tmp_path / "b", blobs())
    for metrics, expected in zip(metrics_of(study), metrics_of(plain), strict=True):
        assert expected.items() < metrics.items()
        risk, kl = metrics["risk/bound_rows"], metrics["divergence/kl"]
        assert metrics["bound/too_good"] == risk / 100
        divergences = 10 * kl + 100 * metrics["divergence/renyi2"] + 1000 * metrics["divergence/log-ratio"]
        assert metrics["paper_bound/given"] == pytest.approx(risk + divergences + 150 + 2 + 0.05)
        assert metrics["paper_bound/mcallester"] == pytest.approx(
            risk + math.sqrt((kl + math.log(80 * 150**0.5)) / 300)
        )
        assert "bound/fragile" not in metrics
    assert "bound/fragile is no longer logged: it raised ZeroDivisionError" in capsys.readouterr().err
    assert "bound/too_good" in study.store.trial(0).curve[-1].metrics
    assert [study.certificate[key] for key in ("bound", "drawn")] == [plain.certificate[k] for k in ("bound", "drawn")]
    assert "bounds.svg" in {path.name for path in study.save_figures(tmp_path / "figures", "svg")}


def test_they_are_frozen_with_the_study(tmp_path):
    changes = {"posterior__objective": "mine.py:mcallester", "certificate__also_log": "mine.py:too_good"}
    study = run(tiny(search={"sampler": "random", "trials": 1}, **changes), tmp_path, blobs())
    (tmp_path / "mine.py").write_text(MINE.replace("/ 100", "/ 200"))
    with pytest.raises(pbtune.InputError, match="mine.py has changed"):
        resume(study.path, trials=2)
    for name in ("mine.py", "beside.py"):
        (tmp_path / name).unlink()
    assert ["bound/too_good" in metrics for metrics in metrics_of(resume(study.path, trials=2))] == [True, True]


def test_a_priors_surrogate_is_paid_for_and_carries_no_state_over_a_cut(tmp_path):
    study = tiny(prior__surrogate=["cross-entropy", "mine.py:counting"], prior__epochs=3)
    finished = run(study, tmp_path / "a", blobs())
    assert (finished.certificate["priors"], "model-code" in finished.certificate["assumption_ids"]) == (6, True)
    weights = {path: path.read_bytes() for path in finished.path.glob("priors/*/epoch-0003.safetensors")}
    assert len(set(weights.values())) == 2
    for cut_off in ("priors/*/epoch-0003.*", "trials/*/*", "rounds/*/*", "certificate/*.json"):
        for path in finished.path.glob(cut_off):
            path.unlink()
    finished.store.update_progress(state="running", certified_rounds=0)
    resume(finished.path)
    assert {path: path.read_bytes() for path in weights} == weights


def test_a_regression_takes_a_surrogate_of_values_and_targets(tmp_path):
    common = {"data__target": "age", "task": "regression", "posterior__lr": 1e-2, "posterior__keep": "last"}
    kls = [
        metrics_of(run(tiny(name=name, loss={"name": loss, "clip": 30}, **own, **common), tmp_path, customers()))[0]
        for name, loss, own in (
            ("own", "squared", {"posterior__surrogate": "mine.py:absolute"}),
            ("plain", "squared", {}),
        )
    ]
    assert kls[0]["divergence/kl"] != kls[1]["divergence/kl"]


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("posterior__objective", "mine.py:absent", "defines no 'absent'"),
        ("posterior__objective", "gone.py:f", "no file"),
        ("posterior__objective", "mine.py:wants_more", "asks for temperature, and can be given only risk, kl"),
        ("posterior__objective", "mine.py:plain_number", "not a float.*torch's functions"),
        ("posterior__objective", "mine.py:constant", "no gradient"),
        ("posterior__surrogate", "mine.py:mean_only", "one loss for each row"),
        ("posterior__surrogate", "mine.py:unbounded", r"loss in \[0, 1\]"),
        ("prior__surrogate", "mine.py:too_good", "raised TypeError"),
        ("certificate__also_log", "mine.py:words", "one number, not a str"),
        ("certificate__also_log", "mine.py:raises", "raised ZeroDivisionError"),
        ("certificate__also_log", "mine.py:catoni", "bound/catoni is taken"),
        ("certificate__also_log", "catoni", "write it as file.py:name"),
        ("certificate__bound", "mine.py:too_good", "it must be one of"),
    ],
)
def test_one_that_cannot_work_is_refused_before_any_training(key, name, message):
    with pytest.raises(pbtune.InputError, match=f"{key.replace('__', '.')} = .*{message}"):
        pbtune.check(tiny(**{key: name}), data=blobs())

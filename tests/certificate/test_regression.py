import json

import numpy as np
import pytest
from safetensors.torch import load_file
from scipy import integrate, linalg, stats

import pbtune
from tests.support import invoke, reseal, run, tiny

NOISES = {"gaussian": stats.norm(), "student": stats.t(3)}


def line(noise, rows=600, seed=0):
    """Ten equally likely inputs, so that a network's true risk is ten integrals."""
    random = np.random.default_rng(seed)
    inputs = random.integers(10, size=(rows, 1)).astype(np.float32)
    return inputs, 500 + 3 * inputs[:, 0] + NOISES[noise].rvs(rows, random_state=random)


def regression(**changes):
    return tiny(task="regression", prior__model="linear", prior__lr=0.1, prior__epochs=4, **changes)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    ("name", "loss"),
    [("squared", np.square), ("absolute", abs), ("huber", lambda r: r * r / 2 if abs(r) < 1 else abs(r) - 0.5)],
)
def test_the_certificate_covers_the_true_clipped_risk(tmp_path, noise, name, loss):
    grid, density = np.arange(10, dtype=np.float32)[:, None], NOISES[noise].pdf
    residuals = np.linspace(-12, 12, 4801)
    saved = 4 - np.minimum([loss(each) for each in residuals], 4)
    for seed in range(3):
        folder = run(regression(loss={"name": name, "clip": 4}), tmp_path / str(seed), line(noise, seed=seed))
        for which in ("drawn", "holdout"):
            network = pbtune.load(folder.bundle, which)
            offsets = network.predict(grid) - (500 + 3 * grid[:, 0])
            true_risk = 4 - np.mean(
                [integrate.trapezoid(saved * density(residuals - each), residuals) for each in offsets]
            )
            assert true_risk <= network.bound < true_risk + 0.9
    assert pbtune.verify(folder.bundle).risks_measured


def test_gibbs_reaches_the_closed_form_posterior(tmp_path):
    rows, gamma, variance, random = 64, 20.0, 0.25, np.random.default_rng(0)
    design = linalg.hadamard(rows)[:, 1:4] * np.array([0.5, 1.0, 2.0])
    targets = design @ [1.0, -0.5, 0.2] + 0.3 + random.normal(0, 0.3, rows)
    study = regression(
        loss={"name": "squared", "clip": 9}, data__standardize=False, prior__split=0, prior__variance=variance
    )
    study["posterior"] = {
        "objective": "gibbs",
        "lambda": 0,
        "gamma": gamma,
        "variance": "weight",
        "sampling": "outputs",
        "lr": 0.03,
        "variance_lr": 0.12,
        "epochs": 400,
        "keep": "last",
        "batch_size": rows,
    }
    folder = run(study, tmp_path, (design, targets))
    found = load_file(folder.bundle / "drawn-gaussian.safetensors")
    columns = np.column_stack([design, np.ones(rows)])
    precision = 1 / variance + 2 * gamma * np.square(columns).mean(0)
    assert found["w"].numpy() == pytest.approx(2 * gamma * columns.T @ targets / rows / precision, abs=0.02)
    assert found["s"].numpy() == pytest.approx(precision**-0.5, rel=0.06)


def test_gibbs_settings_are_searched_and_tail_figures_are_marked_as_estimates(tmp_path):
    study = regression(loss={"name": "squared", "second_moment": 50.0}, search={"sampler": "random", "trials": 4})
    study["posterior"] |= {
        "objective": "gibbs",
        "lambda": {"min": 0.01, "max": 1},
        "gamma": [10, 100],
        "eps": [0.1, 0.3],
        "tail": ["empirical", "gamma"],
    }
    folder = run(study, tmp_path, line("gaussian"))
    for trial in folder.store.trials():
        assert trial.metrics["estimate/eps"] == trial.params["posterior.eps"]
        assert all(key.startswith("estimate/") for key in trial.metrics if "delta_n" in key or "gamma" in key)
        assert 0 < trial.metrics["estimate/delta_n"] <= 1
        assert trial.score == trial.metrics["bound/betting"]
    certificate = folder.certificate
    assert certificate["unclipped_bound"] == pytest.approx(certificate["bound"] + 50 / (4 * certificate["clip"]))
    assert "E[loss^2] <= 50" in certificate["assumptions"][-1]
    assert "clipped at" in str(pbtune.Study(folder.path))


def test_a_loss_of_1e30_is_clipped_and_raises_the_heavy_tail_warning(tmp_path):
    inputs, targets = line("gaussian")
    targets[::100] = 1e15
    folder = run(regression(loss={"name": "squared", "clip": 9}), tmp_path, (inputs, targets))
    assert folder.certificate["bound"] < 4
    assert any("heavy-tailed" in text for text in folder.certificate["warnings"])


def test_awkward_targets_get_a_value_or_a_clear_error(tmp_path):
    inputs, targets = line("gaussian", 40)
    with pytest.raises(pbtune.InputError, match="loss.clip.*declare"):
        pbtune.check(regression(), data=(inputs, np.ones(40)))
    with pytest.raises(pbtune.InputError, match="row"):
        pbtune.check(regression(), data=(inputs, np.where(np.arange(40) == 7, np.inf, targets)))
    with pytest.raises(pbtune.InputError):
        pbtune.check(regression(), data=(inputs[:1], targets[:1]))
    constant = run(regression(loss={"clip": 1}), tmp_path / "a", (inputs, np.ones(40))).certificate
    assert constant["holdout"]["empirical_risk"] < 1e-2
    one_bound_row = run(regression(loss={"clip": 1}), tmp_path / "b", (inputs[:2], targets[:2])).certificate
    assert (one_bound_row["drawn"]["m"], one_bound_row["bound"] > 0.9) == (1, True)
    assert any("no better than" in text for text in one_bound_row["warnings"])


def test_verify_measures_closely_also_where_the_targets_lie_far_from_zero(tmp_path):
    inputs, targets = line("gaussian")
    study = run(regression(loss={"clip": 9}, data__test=0.2), tmp_path, (inputs, targets + 1e7))
    assert pbtune.verify(study.path).risks_measured
    risk = study.certificate["holdout"]["test_risk"]
    reseal(study.bundle / "certificate.json", lambda content: content["holdout"].update(test_risk=0.99 * risk))
    with pytest.raises(pbtune.VerificationError, match="test_risk"):
        pbtune.verify(study.path)


def test_the_tail_command_reads_a_column_of_losses(tmp_path):
    random = np.random.default_rng(0)
    for name, losses in (("light", random.normal(size=5000) ** 2), ("heavy", random.standard_t(2, size=5000) ** 2)):
        np.savetxt(tmp_path / f"{name}.csv", losses, header="loss", comments="")
        printed = invoke("tail", tmp_path / f"{name}.csv")
        assert ("not a guarantee" in printed, "heavy-tailed" in printed) == (True, name == "heavy")
    estimates = json.loads(invoke("tail", tmp_path / "light.csv", "--json"))["estimates"]
    assert (estimates["gamma_shape"], estimates["delta_n"]) == pytest.approx((0.5, 0.0455), rel=0.1)

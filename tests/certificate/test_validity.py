"""The rules that keep a certificate true after the search."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy import stats

import pbtune
from pbtune.gaussian.posterior import certified_normals
from pbtune.theory.bounds import bounds_for_one_draw
from pbtune.trial.run import run_trial
from tests.certificate import formulas
from tests.support import blobs, create, customers, pictures, resume, run, tiny

pytestmark = pytest.mark.usefixtures("every_epoch")


def stored_priors(folder):
    return {
        path.relative_to(folder.path): path.read_bytes() for path in folder.path.glob("priors/*/epoch-*.safetensors")
    }


def bound_rows(folder):
    return load_file(folder.bundle / "drawn-rows.safetensors")["bound"].numpy()


def test_changing_the_bound_rows_of_a_table_changes_no_prior_and_no_preprocessing(tmp_path):
    frame = customers()
    study = tiny(data__target="spend", task="regression", prior__lr=[0.01, 0.02])
    frame["spend"] = frame["spend"].fillna(1.0)
    first = run(study, tmp_path / "a", frame)
    frame.loc[bound_rows(first), ["age", "spend"]] *= 1000
    frame.loc[bound_rows(first)[:50], "plan"] = "aaa"
    frame.loc[bound_rows(first)[:9], "age"] = np.nan
    second = run(study, tmp_path / "b", frame)
    assert len(stored_priors(first)) == 4
    assert stored_priors(first) == stored_priors(second)
    fitted = [json.loads((each.bundle / "drawn.json").read_text())["preprocessing"] for each in (first, second)]
    assert fitted[0] == fitted[1]
    assert first.certificate["clip"] == second.certificate["clip"]
    assert first.certificate["bound"] < second.certificate["bound"]


def test_changing_bound_images_changes_no_batch_norm_statistic(tmp_path):
    images, labels = pictures()
    study = tiny(prior__model="convnet", prior__shift=1, prior__model_args={"dropout": 0.2})
    first = run(study, tmp_path / "a", (images, labels))
    images[bound_rows(first)] = 255 - images[bound_rows(first)]
    second = run(study, tmp_path / "b", (images, labels))
    assert stored_priors(first) == stored_priors(second) != {}


def test_test_rows_steer_nothing(tmp_path):
    inputs, labels = blobs()
    study = tiny(data__test=0.2, prior__lr=[0.01, 0.02])
    first = run(study, tmp_path / "a", (inputs, labels))
    inputs[create(study, tmp_path / "c", (inputs, labels)).context().partition.test] *= -5
    one, other = first.certificate, run(study, tmp_path / "b", (inputs, labels)).certificate
    assert one["drawn"].pop("test_risk") < other["drawn"].pop("test_risk")
    assert one["drawn"] == other["drawn"]


def test_what_gets_no_noise_is_the_priors_bit_for_bit(tmp_path):
    study = tiny(prior__model="convnet", prior__noise_on="head", posterior__rows="all", posterior__lr=1e-2)
    folder = run(study, tmp_path, pictures())
    epoch = folder.certificate["drawn"]["prior_epoch"]
    [prior] = map(load_file, folder.path.glob(f"priors/*/epoch-{epoch:04d}.safetensors"))
    drawn = load_file(folder.bundle / "drawn.safetensors")
    assert {name for name in prior if not torch.equal(prior[name], drawn[name])} == {"head.weight", "head.bias"}


def test_at_split_0_batch_norm_keeps_mean_0_and_variance_1(tmp_path):
    folder = run(tiny(prior__model="convnet", prior__split=0), tmp_path, pictures())
    drawn = load_file(folder.bundle / "drawn.safetensors")
    found = {(name.rpartition("_")[2], value) for name in drawn if "running" in name for value in drawn[name].tolist()}
    assert found == {("mean", 0), ("var", 1)}
    assert (folder.certificate["priors"], folder.certificate["drawn"]["m"]) == (1, 120)


def test_split_0_refuses_what_would_need_fitting():
    with pytest.raises(pbtune.InputError, match="prior.split.*no prior rows"):
        pbtune.check(tiny(prior__split=0, data__target="outcome"), data=customers())
    with pytest.raises(pbtune.InputError, match="loss.clip.*declare"):
        pbtune.check(tiny(prior__split=0, task="regression", data__standardize=False), data=blobs())


def test_no_prior_epochs_leaves_the_prior_rows_for_preprocessing(tmp_path):
    study = tiny(data__target="outcome", prior__epochs=0, prior__split=0.1, prior__model="linear", prior__variance=1.0)
    folder = run(study | {"posterior": {"lr": 0.1, "epochs": 5}}, tmp_path, customers())
    assert not load_file(folder.bundle / "drawn-gaussian.safetensors")["v"].any()
    assert (folder.certificate["priors"], folder.certificate["drawn"]["m"]) == (1, 360)


@pytest.mark.parametrize("method", bounds_for_one_draw())
def test_anyone_can_recompute_each_bound_from_the_file(tmp_path, method):
    study = tiny(
        certificate={"bound": method, "draws": 5, "extra_bits": 3, "delta": 0.1, "samples": 2},
        prior__variance=[1e-4, 1e-3],
        posterior__variance="weight",
    )
    folder = run(study, tmp_path, blobs())
    certificate = json.loads((folder.bundle / "certificate.json").read_text())
    assert (certificate["drawn"]["delta"], certificate["holdout"]["delta"]) == pytest.approx(
        (0.1 / 8 * 0.2 * 0.8 / 5, 0.1 / 8 * 0.8)
    )
    for each in (certificate["drawn"], certificate["holdout"]):
        assert each["bound"] == pytest.approx(formulas.bound_of(each["claims"][0]), abs=1e-9)
        assert each["claims"][0]["candidates"] == 2 * 2
    assert certificate["drawn"]["method"] == method
    assert pbtune.verify(folder.bundle).risks_measured


def test_the_log_ratio_is_that_of_the_exported_weights(tmp_path):
    folder = run(tiny(posterior__variance="layer", posterior__lr=1e-3, posterior__keep="last"), tmp_path, blobs())
    gaussian = {name: each.double() for name, each in load_file(folder.bundle / "drawn-gaussian.safetensors").items()}
    drawn = torch.cat([each.detach().flatten() for each in pbtune.load(folder.bundle, "drawn").module.parameters()])
    posterior, prior = (torch.distributions.Normal(gaussian[a], gaussian[b]) for a, b in (("w", "s"), ("v", "sigma")))
    expected = float((posterior.log_prob(drawn.double()) - prior.log_prob(drawn.double())).sum())
    assert folder.certificate["drawn"]["divergence"] == pytest.approx(expected, abs=1e-3)
    assert abs(expected) > 0.1


def test_certified_normals_are_standard_and_fixed_for_good():
    assert stats.kstest(certified_normals(1, 200_000).numpy(), "norm").pvalue > 0.01
    word = int.from_bytes(hashlib.shake_256(b"7").digest(8), "big")
    assert float(certified_normals(7, 3)[0]) == pytest.approx(stats.norm.ppf(word / 2**64))


def test_a_crash_repeats_the_draws_and_a_new_round_pays_more(tmp_path):
    study = tiny(search={"sampler": "random", "trials": 2}, posterior__lr={"min": 1e-5, "max": 1e-3})
    folder = run(study, tmp_path, blobs())
    [closed] = folder.store.rounds()
    opened = closed.model_copy(update={"results": None})
    with pytest.raises(pbtune.PbtuneError, match="written meanwhile, and stands"):
        folder.store.save_round(opened)
    folder.store.write("rounds/001/round.json", opened)
    folder.store.update_progress(state="running")
    certificate = resume(folder.path, trials=3).certificate
    assert folder.store.rounds()[0] == closed
    first, second = (each.results.drawn for each in folder.store.rounds())
    assert (first.delta, second.delta) == pytest.approx((0.01 * 0.8, 0.01 * 0.1))
    assert first.seed != second.seed
    assert (certificate["rounds"], certificate["drawn"]["bound"]) == (2, min(first.bound, second.bound))


def test_certification_does_not_read_the_curves(tmp_path):
    folder = run(tiny(prior__lr=[0.001, 0.02], prior__epochs=4), tmp_path, blobs())
    expected = folder.certificate
    for trial in folder.store.trials():
        folder.store.save_trial(trial.model_copy(update={"curve": []}))
    for name in ("rounds", "certificate"):
        shutil.rmtree(folder.path / name)
    folder.store.update_progress(state="running", certified_rounds=0)
    assert resume(folder.path).certificate == expected


def test_a_prior_is_the_same_whoever_trains_it_and_wherever_it_is_cut(tmp_path):
    (tmp_path / "model.py").write_text(
        "from torch import nn\n"
        "class Counting(nn.Linear):\n"
        "    steps = 0\n"
        "    def forward(self, x):\n"
        "        self.steps += self.training\n"
        "        return super().forward(x) * (1 + self.training * self.steps / 10)\n"
    )
    for name, model in (("own", f"{tmp_path}/model.py:Counting"), ("built-in", "mlp")):
        study = tiny(prior__model=model, prior__epochs=3, posterior__lr=[1e-4, 1e-3])
        whole, cut = (create(study, tmp_path / name / each, blobs()) for each in "ab")
        resume(whole.path)
        next(run_trial(cut.context(), 1, {"posterior.lr": 1e-3}))
        [first] = cut.path.glob("priors/*/epoch-*.safetensors")
        written = first.stat().st_mtime_ns
        resume(cut.path)
        assert stored_priors(whole) == stored_priors(cut)
        assert first.stat().st_mtime_ns == written


def test_a_layer_at_the_top_of_a_model_file_carries_nothing_between_splits(tmp_path):
    (tmp_path / "model.py").write_text(
        "from torch import nn\nBODY = nn.Linear(6, 64)\ndef make():\n    return nn.Sequential(BODY, nn.Linear(64, 3))\n"
    )
    studies = [tiny(prior__model=f"{tmp_path}/model.py:make", prior__split=splits) for splits in (0.3, [0.9, 0.3, 0.8])]
    alone, among = (stored_priors(run(each, tmp_path / str(n), blobs())) for n, each in enumerate(studies))
    assert alone.items() < among.items()


def test_a_non_finite_output_counts_as_an_error(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "class Holes(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        hole = (x[:, 5:] > 0) & (not self.training)\n"
        "        return super().forward(x) + torch.where(hole, torch.nan, 0.0)\n"
    )
    inputs, labels = blobs()
    folder = run(tiny(prior__model=f"{tmp_path}/model.py:Holes", posterior__epochs=0), tmp_path / "w", (inputs, labels))
    predictions = pbtune.load(folder.bundle, "drawn", allow_code=True).predict(inputs[bound_rows(folder)])
    assert folder.certificate["drawn"]["empirical_risk"] >= np.equal(predictions, None).mean() > 0.4

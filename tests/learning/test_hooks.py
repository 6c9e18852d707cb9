"""The user's own optimiser, scheduler, augmentation, step and files."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import pbtune
from pbtune import InputError
from pbtune.common.usercode import UserCallable, where_in_user_code
from pbtune.training.hyperparameters import PriorSettings
from pbtune.training.prior_trainer import PriorTrainer
from tests.support import blobs, pictures, resume, run, tiny, write_study

MINE = """
import json, os, pathlib, torch
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

transform = v2.Compose([v2.RandomResizedCrop(12, scale=(0.8, 1)), v2.RandomErasing(), v2.CutMix(num_classes=2)])

def note(hook, inputs):
    with open(os.environ["SEEN"], "a") as file:
        print(hook, *inputs[:, 0].tolist(), file=file)

def spying_augment(inputs, targets):
    note("augment", inputs)
    return inputs, targets

def spying_step(module, inputs, targets):
    note("step", inputs)
    return loss(module, inputs, targets)

def loss(module, inputs, targets, scale=1.0):
    outputs = module(inputs)
    right = (outputs.argmax(1) == targets).float().mean()
    return {"loss": scale * functional.cross_entropy(outputs, targets), "train accuracy": right, "outputs": outputs}

def squared(module, inputs, targets):
    return functional.mse_loss(module(inputs)[:, 0], targets)

def lazy(inputs, targets, sizes):
    import helper
    sizes.append(0)
    return helper.jitter(inputs), targets

normalising = v2.Compose([v2.RandomErasing(), v2.Normalize([0.5], [0.5])])

def raising(inputs, targets):
    return inputs, 1 / 0

def halving(inputs, targets):
    return inputs[:, :3], targets

def per_row(module, inputs, targets):
    return functional.cross_entropy(module(inputs), targets, reduction="none")

class Keeping(torch.optim.SGD):
    def state_dict(self):
        return super().state_dict() | {"kept": object()}

def beside(in_features, num_classes, path=pathlib.Path(__file__).with_name("arch.json")):
    width = json.loads(pathlib.Path(path).read_text())["width"]
    return nn.Sequential(nn.Linear(in_features, width), nn.ReLU(), nn.Linear(width, num_classes))
"""
LIGHTNING = """
import lightning, torch

class Net(lightning.LightningModule):
    def __init__(self, in_features, num_classes, rate=0.05, needs_trainer=False):
        super().__init__()
        self.layer, self.rate, self.needs_trainer = torch.nn.Linear(in_features, num_classes), rate, needs_trainer

    def forward(self, rows):
        return self.layer(rows)

    def training_step(self, batch, batch_idx):
        self.log("rate", self.optimizer.param_groups[0]["lr"] if hasattr(self, "optimizer") else 0, prog_bar=True)
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        self.optimizer = torch.optim.Adam(self.parameters(), self.rate)
        steps = self.trainer.estimated_stepping_batches if self.needs_trainer else 1
        return [self.optimizer], [torch.optim.lr_scheduler.StepLR(self.optimizer, steps, gamma=0.5)]
"""
SCHEDULERS = "torch.optim.lr_scheduler"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name, text in {"mine.py": MINE, "lit.py": LIGHTNING, "arch.json": '{"width": 8}'}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prior_curve(study, name):
    return [each.metrics[name] for each in study.store.trial(0).curve if each.phase == "prior"]


def with_prior(**prior):
    document = tiny()
    return document | {"prior": document["prior"] | prior}


@pytest.mark.parametrize(
    "prior",
    [
        {"optimizer": "torch.optim:RMSprop", "schedule": f"{SCHEDULERS}:OneCycleLR", "step": "mine.py:loss"},
        {"optimizer": "torch.optim:LBFGS", "optimizer_args": {"max_iter": 2}, "lr": 0.3, "clip_gradients": 5},
        {"optimizer": "sgd", "optimizer_args": {"momentum": 0.5}, "schedule": f"{SCHEDULERS}:ReduceLROnPlateau"},
        {"augment": "torchvision.transforms.v2:MixUp", "class_weights": "balanced", "accumulate": 2},
        {"augment": "mine.py:transform", "schedule": f"{SCHEDULERS}:CosineAnnealingLR", "schedule_every": "epoch"},
    ],
)
def test_each_hook_learns_and_a_resume_gives_the_same_bits(home, prior, monkeypatch):
    document, data = with_prior(epochs=4, **prior), pictures(240) if "augment" in prior else blobs()
    document["posterior"] |= {"optimizer": "torch.optim:NAdam", "schedule": f"{SCHEDULERS}:LinearLR"}
    whole, train = run(document, home / "whole", data), PriorTrainer.train_epoch
    assert whole.estimate < 0.25
    assert pbtune.verify(whole.path).risks_measured  # the hooks are not run again, so they need no permission
    assert "model-code" in whole.certificate["assumption_ids"]

    def interrupted(trainer, epoch):
        if epoch == 3:
            raise KeyboardInterrupt
        return train(trainer, epoch)

    with monkeypatch.context() as changes, pytest.raises(KeyboardInterrupt):
        changes.setattr(PriorTrainer, "train_epoch", interrupted)
        run(document, home / "cut", data)
    assert resume(home / "cut" / "study").certificate["files"] == whole.certificate["files"]


def test_no_hook_sees_a_bound_row_or_a_sealed_one(home, monkeypatch):
    monkeypatch.setenv("SEEN", str(home / "seen"))
    inputs, labels = blobs()
    inputs[:, 0] = np.arange(1, 301)
    document = with_prior(augment="mine.py:spying_augment", step="mine.py:spying_step", batch_size=1000)
    study = run(document | {"data": {"standardize": False}}, home / "runs", (inputs, labels))
    seen = {"augment": set(), "step": set()}
    for hook, *numbers in map(str.split, (home / "seen").read_text().splitlines()):
        seen[hook] |= {int(float(each)) - 1 for each in numbers} - {-1}  # `check` gives them zeros
    context = study.store.manifest
    bound = set(load_file(study.bundle / "holdout-rows.safetensors")["bound"].tolist())
    opening = pbtune.unseal(study.path, in_process=True, mlflow=False)
    sealed = set(load_file(opening.path / "certificate" / "holdout-rows.safetensors")["bound"].tolist())
    assert len(sealed) == context.data.sealed_rows
    assert seen["augment"] == seen["step"] == set(range(300)) - bound - sealed


def test_a_step_trains_as_the_same_loss_does_with_noise_and_logs_its_numbers(home, monkeypatch):
    monkeypatch.setattr(PriorSettings, "seed_key", "one stream")
    own = run(with_prior(variance=0.05, step="mine.py:loss"), home / "own", blobs())
    usual = run(with_prior(variance=0.05), home / "usual", blobs())
    assert prior_curve(own, "loss") == pytest.approx(prior_curve(usual, "loss"))
    first, second = prior_curve(own, "own/train_accuracy")
    assert 0 < first < second <= 1


def test_accumulated_batches_train_as_one_large_one(home, monkeypatch):
    monkeypatch.setattr(PriorSettings, "seed_key", "one stream")
    curves = [
        prior_curve(run(with_prior(train_noise=False, **prior), home / str(number), blobs()), "loss")
        for number, prior in enumerate([{"batch_size": 10, "accumulate": 3}, {"batch_size": 30}])
    ]
    assert curves[0] == pytest.approx(curves[1], rel=1e-4)


def test_clipped_gradients_bound_how_far_the_weights_move(home):
    prior = {"optimizer": "torch.optim:SGD", "lr": 1.0, "train_noise": False, "batch_size": 1000}
    first, second = prior_curve(run(with_prior(clip_gradients=1e-6, **prior), home / "a", blobs()), "loss")
    assert first == pytest.approx(second, abs=1e-4)


def test_a_regressions_step_gets_targets_in_the_modules_units(home):
    inputs = blobs()[0]
    document = with_prior(step="mine.py:squared", epochs=8) | {
        "task": "regression",
        "loss": {"name": "absolute", "clip": 1e4},
    }
    assert run(document, home / "runs", (inputs, 5000 + 1000 * inputs[:, 0])).estimate < 400


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        ({"augment": "mine.py:raising"}, r"prior.augment.*ZeroDivisionError.*mine.py:\d+: return inputs, 1 / 0"),
        ({"augment": "mine.py:halving"}, "prior.augment.*must keep its shape"),
        ({"augment": "mixup"}, "prior.augment.*module:name"),
        ({"step": "mine.py:per_row"}, "prior.step.*one number"),
        ({"step": "mine.py:loss", "step_args": {"skale": 2}}, "prior.step.*skale"),
        ({"optimizer": "torch.optim:Adam", "optimizer_args": {"momentum": 0.5}}, "prior.optimizer.*momentum"),
        ({"optimizer": "adam", "optimizer_args": {"momentum": 0.5}}, "prior.optimizer.*momentum"),
        ({"optimizer": "torch.optim:Adam", "weight_decay": 0.1}, "prior.weight_decay.*optimizer_args"),
        ({"optimizer": "mine.py:Keeping"}, "prior.optimizer.*cannot be stored"),
        ({"schedule": f"{SCHEDULERS}:StepLR"}, "prior.schedule.*step_size"),
        ({"schedule_args": {"gamma": 0.5}}, "prior.schedule.*no schedule_args"),
        ({"model": "lit.py:Net"}, "prior.optimizer.*would ignore prior.lr"),
        ({"augment": "mine.py:normalising"}, "prior.augment.*into the model"),
        ({"step_args": {"scale": 2}}, "prior.step_args.*nothing gets them"),
        ({"one_of": [{"model": "lit.py:Net"}, {"optimizer": "sgd", "step": None}]}, "prior.optimizer.*would ignore"),
        ({"step": "training_step"}, "prior.step.*has none"),
    ],
)
def test_check_refuses_a_hook_that_would_fail(prior, cause):
    with pytest.raises(InputError) as refusal:
        pbtune.check(with_prior(**prior), data=blobs())
    with pytest.raises(InputError, match=cause):
        raise InputError(f"{refusal.value}{where_in_user_code(refusal.value)}")


def test_a_lightning_module_trains_by_its_own_methods_or_is_refused(home):
    document = tiny(prior={"model": "lit.py:Net", "split": 0.5, "epochs": 3, "batch_size": 20})
    study = run(document, home / "runs", blobs())
    assert prior_curve(study, "own/rate") == pytest.approx([0.05, 0.025, 0.0125])
    assert study.estimate < 0.25
    assert pbtune.verify(study.path, allow_code=True).risks_measured
    with pytest.raises(InputError, match="Trainer.*prior.optimizer, prior.schedule and prior.step"):
        pbtune.check(document, data=blobs(), overrides={"prior.model_args.needs_trainer": True})


def test_listed_files_travel_with_the_code_and_check_builds_it_as_a_worker_will(home):
    np.savez("rows.npz", **dict(zip("xy", blobs(), strict=True)))
    file = write_study(home / "s.yaml", with_prior(model="mine.py:beside") | {"data": {"source": "rows.npz"}})
    for overrides, cause in [
        ({}, "`files`"),
        ({"files": ["arch.json"], "prior.model_args.path": "arch.json"}, r"Path\(__file__\)"),
        ({"files": ["absent.json"]}, "files.*no file"),
        ({"files": ["rows.npz"]}, "files.*the study's data"),
        ({"files": ["."]}, "files.*handed on"),
    ]:
        with pytest.raises(InputError, match=cause):
            pbtune.check(file, overrides=overrides)
    study = pbtune.run(
        file, overrides={"files": ["arch.json"], "search.sampler": "random"}, in_process=True, mlflow=False
    )
    folder = shutil.copytree(study.path / "certificate", home / "elsewhere")
    (home / "arch.json").write_text('{"width": 9}')
    assert pbtune.load(folder, allow_code=True).module[0].out_features == 8
    with pytest.raises(InputError, match="arch.json has changed"):
        pbtune.resume(study.path, trials=2, in_process=True, mlflow=False)


def test_a_package_that_was_installed_on_the_path_is_not_her_code(home, monkeypatch):
    (package := home / "deps" / "layers").mkdir(parents=True)
    (package / "__init__.py").write_text("from torch.nn import Linear\n")
    (home / "deps" / "layers-1.0.dist-info").mkdir()
    (home / "deps" / "layers-1.0.dist-info" / "RECORD").write_text("layers/__init__.py,,\n")
    (home / "deps" / "loose.py").write_text("from torch.nn import Linear\n")
    monkeypatch.syspath_prepend(home / "deps")
    roots = [UserCallable(f"{name}:Linear", home).root for name in ("layers", "loose")]
    assert roots == [None, home / "deps"]


def test_a_hook_carries_nothing_from_one_prior_to_the_next(home, monkeypatch):
    (home / "helper.py").write_text(
        "calls = []\ndef jitter(inputs):\n    calls.append(0)\n    return inputs + len(calls)\n"
    )
    monkeypatch.syspath_prepend(home)
    document = with_prior(augment="mine.py:lazy", augment_args={"sizes": [1]})
    first, second = (prior_curve(run(document, home / name, blobs()), "loss") for name in "ab")
    assert first == second


@pytest.mark.parametrize("side", ["prior", "posterior"])
def test_a_schedule_that_would_run_out_in_an_opening_spends_no_row(home, side):
    fixed = {f"{side}.schedule": f"{SCHEDULERS}:OneCycleLR", f"{side}.schedule_args.total_steps": 12}
    options = {"data": blobs(), "in_process": True, "mlflow": False}
    document = tiny(data__sealed=0.3, posterior__rows="all", posterior__batch_size=20)
    with pytest.raises(InputError, match=f"fixed length.*{side}.schedule"):
        pbtune.run(document, overrides=fixed, unseal=True, **options)
    free = {"name": "free", f"{side}.schedule": f"{SCHEDULERS}:OneCycleLR"}
    assert pbtune.run(document, overrides=free, unseal=True, **options).certificate["seal"]["opening"] == 1

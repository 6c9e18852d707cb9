"""Training and measuring on one device. Needs torch, numpy and scipy alone:

python -m tests.learning.test_device cuda

Under pytest, the device is a GPU if there is one.
"""

import sys
import unittest
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.rows import BoundRows, PriorRows, resident
from pbtune.gaussian.weights import load_tensors, tensor_digest, tensors_of
from pbtune.theory.bounds import Evidence
from pbtune.theory.losses import Loss
from pbtune.theory.objectives import GIBBS, OBJECTIVES
from pbtune.training.criterion import Criterion
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.measure import check_network, per_row, predict
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import build_network
from pbtune.training.optimizers import OPTIMIZERS
from pbtune.training.posterior_trainer import PosteriorTrainer
from pbtune.training.prior_trainer import PriorTrainer

PRIOR = PriorSettings(
    model="convnet", model_args={"width": 8}, variance=1e-4, epochs=3, batch_size=4, shift=1, flip=True
)
LINEAR = PriorSettings(model="linear", split=0, variance=1e-2)


class OnDevice(unittest.TestCase):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def setUp(self):
        random = np.random.default_rng(0)
        labels = random.integers(2, size=256)
        images = random.integers(0, 100, size=(256, 1, 12, 12), dtype=np.uint8)
        images[labels == 1, :, ::3] += 150
        inputs, targets = resident(images, self.device), torch.from_numpy(labels)
        self.prior_rows = PriorRows(inputs, targets, np.arange(128), self.device)
        self.bound_rows = BoundRows(inputs, targets, np.arange(128, 256), self.device)

    def network(self, settings, device=None):
        schema = Schema(kind="images", shape=(1, 12, 12), classes=("a", "b"))
        return build_network(
            settings, Preprocessing(schema), ModelSources(Path()), seed=0, device=device or self.device
        )

    def error(self, network, weights=None):
        return (predict(network, self.bound_rows, None, weights).values != self.bound_rows.targets.cpu().numpy()).mean()

    def prior_trainer(self, settings=PRIOR, epochs=3):
        trainer = PriorTrainer(self.network(settings), self.prior_rows, settings, Loss(), ModelSources(Path()), seed=0)
        for epoch in range(1, epochs + 1):
            trainer.train_epoch(epoch)
        return trainer

    def posterior_trainer(self, network, prior_variance, compile=False, **changes):
        settings = PosteriorSettings(**{"lr": 1e-2, "batch_size": 32, "epochs": 5} | changes)
        criterion = Criterion(network, settings, Loss(), Evidence(risk=0.5, m=500_000, priors=1, delta=0.05), eps=0.01)
        return PosteriorTrainer(
            network, self.bound_rows, settings, criterion, variance=prior_variance, epochs=5, seed=0, compile=compile
        )

    def test_a_prior_learns_at_each_precision(self):
        for precision in ("float32", "bfloat16"):
            network = self.prior_trainer(replace(PRIOR, precision=precision)).network
            check_network(network, self.bound_rows)
            self.assertLess(self.error(network), 0.1, precision)

    def test_a_prior_refuses_bound_rows(self):
        with self.assertRaises(TypeError):
            PriorTrainer(self.network(PRIOR), self.bound_rows, PRIOR, Loss(), ModelSources(Path()), seed=0)

    def test_every_optimizer_goes_on_from_its_stored_state(self):
        for optimizer in OPTIMIZERS:
            settings = replace(PRIOR, optimizer=optimizer, precision="float32")
            first, second = self.prior_trainer(settings, 1), self.prior_trainer(settings, 0)
            load_tensors(second.network.module, tensors_of(first.network.module))
            second.loop.restore(first.loop.state(), 1)
            first.train_epoch(2)
            second.train_epoch(2)
            flat = [trainer.network.space.flatten() for trainer in (first, second)]
            torch.testing.assert_close(*flat, rtol=0, atol=0)

    def test_posterior_learning_leaves_the_prior_bit_for_bit(self):
        network = self.prior_trainer(replace(PRIOR, noise_on=("head",))).network
        before, trainer = (
            tensor_digest(tensors_of(network.module)),
            self.posterior_trainer(network, 1e-4, variance_lr=0.1),
        )
        trainer.train_epoch(1)
        posterior = trainer.posterior()
        self.assertFalse(torch.equal(posterior.mean, posterior.prior_mean))
        self.assertTrue(torch.equal(posterior.prior_mean, network.space.flatten()))
        self.assertEqual(before, tensor_digest(tensors_of(network.module)))

    def test_every_objective_and_variance_lowers_the_risk_of_a_data_free_prior(self):
        cases = [{"objective": name} for name in OBJECTIVES]
        cases += [{"objective": GIBBS, "lambda_": 0.01, "tail": tail} for tail in ("empirical", "gamma")]
        cases += [{"variance": kind} for kind in ("layer", "weight")]
        cases += [{"sampling": "outputs", "variance": "weight", "surrogate": "soft-error", "warm_up_epochs": 2}]
        for case in cases:
            network = self.network(LINEAR)
            trainer = self.posterior_trainer(network, 1e-2, batch_size=16, **case)  # enough steps to replay
            for epoch in range(1, 6):
                trainer.train_epoch(epoch)
            posterior = trainer.posterior()
            self.assertLess(self.error(network, posterior.mean), 0.1, case)
            distinct = {"layer": 2, "weight": 100}.get(case.get("variance"), 1)
            self.assertGreaterEqual(len(posterior.std.unique()), distinct, case)

    def test_a_compiled_step_learns_what_an_eager_one_does(self):
        means = []
        for compile in (False, True):
            trainer = self.posterior_trainer(self.network(LINEAR), 1e-2, compile=compile)
            trainer.train_epoch(1)
            means.append(trainer.posterior().mean)
        torch.testing.assert_close(*means, rtol=0, atol=1e-3)

    def test_a_replayed_step_learns_what_an_eager_one_does(self):
        if self.device.type != "cuda":
            self.skipTest("needs a GPU")
        changes = ({"optimizer": "muon"}, {"optimizer": "sgd", "accumulate": 2, "clip_gradients": 0.1})
        cases = [replace(PRIOR, precision="float32", model_args={"dropout": 0.2}, **each) for each in changes]
        posteriors = ({}, {"variance": "weight", "sampling": "outputs", "surrogate": "soft-error", "warm_up_epochs": 1})

        def learned():
            found = [tensors_of(self.prior_trainer(settings, 2).network.module) for settings in cases]
            for case in posteriors:
                trainer = self.posterior_trainer(self.network(LINEAR), 1e-2, batch_size=8, **case)
                found.append([trainer.train_epoch(1), trainer.train_epoch(2), trainer.posterior().mean])
            return found

        replay = torch.cuda.CUDAGraph.replay
        with mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as replays:
            replayed = learned()
        with mock.patch("pbtune.training.cuda_graph.can_replay", return_value=False):
            eager = learned()
        self.assertEqual(replays.call_count, 2 * (31 + 15 + 15 + 15) + 63)  # all steps but the first, and Muon's
        torch.testing.assert_close(replayed, eager, rtol=0, atol=0)

    def test_measuring_ignores_the_callers_precision_and_agrees_with_the_cpu(self):
        network, on_cpu = self.prior_trainer().network, self.network(PRIOR, torch.device("cpu"))
        load_tensors(on_cpu.module, tensors_of(network.module))
        expected = (
            on_cpu.module(on_cpu.inputs(self.bound_rows.inputs(torch.arange(len(self.bound_rows))).cpu()))[:, 0]
            .detach()
            .double()
        )
        torch.set_float32_matmul_precision("medium")
        self.addCleanup(torch.set_float32_matmul_precision, "highest")
        with torch.autocast(self.device.type, torch.bfloat16):
            found = per_row(network, self.bound_rows, lambda outputs, targets: outputs[:, 0])
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)

    def test_a_step_never_waits_for_a_gpu(self):
        if self.device.type != "cuda":
            self.skipTest("needs a GPU")
        trainer = self.posterior_trainer(self.network(PRIOR), 1e-4)
        batch = self.bound_rows.inputs(torch.arange(32)), self.bound_rows.targets[:32]
        trainer.batch_loss(*batch).backward()
        torch.cuda.set_sync_debug_mode("error")
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        trainer.batch_loss(*batch).backward()


if __name__ == "__main__":
    OnDevice.device = torch.device(sys.argv.pop(1))
    unittest.main()

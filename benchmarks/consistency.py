"""Does the consistency pseudo-prior (lambda > 0) lower the true risk? Does its estimate cover?

Usage: python -m benchmarks.consistency [--seeds 20]

Linear regression with 50 weights and 30 rows, standard normal inputs and a data-free prior, so the true squared
risk of a posterior is known: |w - truth|^2 + |s|^2 + the noise's variance. The estimate covers if a draw's true risk
is within the eps at which its delta_n is 0.05.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.rows import BoundRows
from pbtune.gaussian.posterior import Posterior
from pbtune.theory.bounds import Evidence
from pbtune.theory.losses import Loss
from pbtune.theory.tail_analysis import analyse
from pbtune.training.criterion import Criterion
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.model_sources import ModelSources
from pbtune.training.network import build_network
from pbtune.training.posterior_trainer import PosteriorTrainer

ROWS, WEIGHTS, STEPS, EPS = 30, 50, 250, 0.25
LAMBDAS = (0.0, 0.03, 0.3)
NOISE_VARIANCE = 0.25
NOISES = {
    "Gaussian": lambda random: random.normal(size=ROWS),
    "Student t(3)": lambda random: random.standard_t(3, size=ROWS) / np.sqrt(3),
}


def fit(inputs: np.ndarray, targets: np.ndarray, weight: float, seed: int) -> Posterior:
    prior = PriorSettings(model="linear", split=0, variance=1 / WEIGHTS)
    schema = Schema(kind="array", shape=(WEIGHTS,), classes=None)
    network = build_network(prior, Preprocessing(schema), ModelSources(Path()), seed=0)
    # With this gamma and lambda 0, the pseudo-posterior is the Bayesian one for Gaussian noise.
    settings = PosteriorSettings(
        objective="gibbs",
        lambda_=weight,
        gamma=ROWS / (2 * NOISE_VARIANCE),
        variance="weight",
        lr=0.02,
        variance_lr=0.03,
    )
    criterion = Criterion(network, settings, Loss("squared"), Evidence(risk=0, m=ROWS, priors=1, delta=0.05), EPS)
    rows = BoundRows(torch.from_numpy(inputs).float(), torch.from_numpy(targets), np.arange(ROWS), network.device)
    trainer = PosteriorTrainer(network, rows, settings, criterion, variance=prior.variance, epochs=STEPS, seed=seed)
    for epoch in range(1, STEPS + 1):
        trainer.train_epoch(epoch)
    return trainer.posterior()


def one_run(noise: str, weight: float, seed: int) -> tuple[float, float, bool]:
    """Return the true risk of the average draw and of the mean, and whether the estimate covered one draw's."""
    random = np.random.default_rng(seed)
    truth, inputs = np.append(random.normal(size=WEIGHTS) / np.sqrt(WEIGHTS), 0), random.normal(size=(ROWS, WEIGHTS))
    targets = inputs @ truth[:-1] + np.sqrt(NOISE_VARIANCE) * NOISES[noise](random)
    posterior = fit(inputs, targets, weight, seed)
    of_mean = np.square(posterior.mean.numpy() - truth).sum() + NOISE_VARIANCE
    drawn = posterior.weights_at(
        torch.randn(len(truth), generator=torch.Generator().manual_seed(seed)).double()
    ).numpy()
    analysis = analyse(np.square(inputs @ drawn[:-1] + drawn[-1] - targets))
    gap = abs(np.square(drawn - truth).sum() + NOISE_VARIANCE - analysis.mean)
    return of_mean + float(posterior.std.square().sum()), of_mean, bool(gap <= analysis.eps_at_confidence)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    print("| Noise | lambda | True risk of a draw | Change from lambda 0 | Of the mean | Change | Estimate covers |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for noise in NOISES:
        runs = {each: np.array([one_run(noise, each, seed) for seed in range(seeds)]) for each in LAMBDAS}
        for weight, results in runs.items():
            changes = (results - runs[0])[:, :2]
            errors = changes.std(0, ddof=1) / np.sqrt(seeds)
            cells = [
                f"{results[:, k].mean():.3f} | " + (f"{changes[:, k].mean():+.3f} ± {errors[k]:.3f}" if weight else "")
                for k in (0, 1)
            ]
            print(f"| {noise} | {weight:g} | {' | '.join(cells)} | {results[:, 2].sum():.0f} of {seeds} |", flush=True)


if __name__ == "__main__":
    main()

"""The search of study.yaml, in plain Ray Tune and Optuna. It ends with a validation error, and no bound."""

import tempfile
from pathlib import Path

import mine
import ray
import torch
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 5


def space(trial):
    trial.suggest_float("lr", 1e-3, 1e-1, log=True)
    if trial.suggest_categorical("optimizer", ["sgd", "sign"]) == "sgd":
        trial.suggest_float("momentum", 0.5, 0.99)
    else:
        trial.suggest_categorical("beta", [0.9, 0.99])


def train(config):
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(torch.tensor(pixels / 16).float(), torch.tensor(labels), random_state=0)
    train_inputs, validation_inputs, train_targets, validation_targets = parts
    loader = DataLoader(TensorDataset(train_inputs, train_targets), batch_size=32, shuffle=True)
    model = mine.make_model(64, 10)
    if config["optimizer"] == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), config["lr"], momentum=config["momentum"])
    else:
        optimizer = mine.SignMomentum(model.parameters(), config["lr"], beta=config["beta"])
    schedule = mine.make_schedule(optimizer, EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for batch in loader:
            inputs, targets = mine.mixup(*batch, num_classes=10)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
            schedule.step()
        tune.report({"error": (model(validation_inputs).argmax(1) != validation_targets).float().mean().item()})


if __name__ == "__main__":
    ray.init(include_dashboard=False, runtime_env={"env_vars": {"PYTHONPATH": str(Path(__file__).parent)}})
    search = OptunaSearch(space, metric="error", mode="min", seed=0)
    config = tune.TuneConfig(search_alg=search, num_samples=6, reuse_actors=True)
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(train, tune_config=config, run_config=tune.RunConfig(storage_path=folder, verbose=0)).fit()
        print("Validation error:", results.get_best_result("error", "min").metrics["error"])

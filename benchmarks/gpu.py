"""All that a real GPU should prove, in one command. It needs no download, no Ray and no MLflow.

Usage: python -m benchmarks.gpu [DEVICE]

DEVICE is `cuda` (choose the card with CUDA_VISIBLE_DEVICES), or `cpu` for a small run of the same checks.
It prints a table, and exits with status 1 if any check fails.
"""

import argparse
import gc
import io
import os
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pbtune
from benchmarks import steps
from pbtune.common.hashing import file_digest
from pbtune.config.document import overridden, to_yaml
from pbtune.config.sections import ResourceSettings
from pbtune.data.dataset import Schema
from pbtune.data.rows import memory_budget
from pbtune.execution.resources import claim_device, device_name
from pbtune.store.disk import scratch_folder

PATIENCE = 180  # seconds, for another process
LEARNED = 0.4  # a bound that guessing among four classes is far from
LEAK_BYTES = 1 << 20
FACTORY = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body, self.head = nn.Linear(inputs, 64).cuda(), nn.Linear(64, outputs)

    def forward(self, rows):
        return self.head(self.body(rows.to("cuda")).relu())

def net(in_features, outputs):
    return Net(in_features, outputs).to("cuda")
"""


class CheckError(Exception):
    pass


class NeedsGpuError(Exception):
    pass


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckError(problem)


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: torch.device

    @property
    def small(self) -> bool:
        return self.device.type == "cpu"

    def write_inputs(self) -> None:
        count, side = (600, 12) if self.small else (8000, 28)
        for name, seed in (("images", 0), ("fresh", 1)):
            random = np.random.default_rng(seed)
            labels, images = random.integers(4, size=count), random.integers(140, size=(count, 1, side, side))
            for label in range(4):
                images[labels == label, :, :: label + 2] += 100
            np.savez(self.folder / f"{name}.npz", x=images.astype(np.uint8), y=labels)
        numbers = random.normal(size=(count, 4)) + 4 * np.eye(4)[labels]
        table = np.column_stack([numbers, labels])
        np.savetxt(self.folder / "table.csv", table, ["%.4f"] * 4 + ["%d"], ",", header="a,b,c,d,label", comments="")
        (self.folder / "mine.py").write_text(FACTORY)

    def study_file(self, name: str, changes: dict[str, Any]) -> Path:
        study = {
            "data": {"source": "images.npz", "sealed": 0},
            "prior": {"split": 0.5, "variance": 1e-6, "model": "convnet", "epochs": 4, "lr": 0.01, "batch_size": 32},
            "posterior": {"lr": 1e-5, "epochs": 2, "batch_size": 64},
            "certificate": {"extra_bits": 2},  # up to four studies share these rows
            "search": {"sampler": "grid"},
            "resources": {"gpus": 0 if self.small else 1},
        }
        (path := self.folder / f"{name}.yaml").write_text(to_yaml(overridden(study, changes)))
        return path

    def run(self, name: str, changes: dict[str, Any]) -> str:
        file = self.study_file(name, changes)
        return judged(pbtune.run(file, workspace=self.folder, in_process=True, mlflow=False))


def judged(study: pbtune.Study) -> str:
    states, certificate = set(study.dataframe()["state"]), study.certificate
    require(states == {"complete"}, f"its trials are {', '.join(sorted(states))}")
    assert certificate is not None
    require(certificate["bound"] < LEARNED, f"it has not learned: its bound is {certificate['bound']:.3f}")
    return f"bound {certificate['bound']:.4f}"


def python(program: str, *arguments: object, **environment: str) -> str:
    """Return what a program prints in a process of its own."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE)
    require(done.returncode == 0, done.stderr.strip().rpartition("\n")[2])
    return done.stdout.strip()


def product(bench: Bench) -> str:
    device = claim_device(ResourceSettings(gpus=0 if bench.small else 1), alone=True)
    return f"{device_name(device)}, torch {torch.__version__}"


def images(bench: Bench) -> str:
    return bench.run("convnet", {"prior.shift": 1, "prior.optimizer": ["adamw", "muon"], "data.test": 0.1})


def table(bench: Bench) -> str:
    model = {"prior.model": "mine.py:net", "posterior.variance": "weight", "posterior.sampling": "outputs"}
    return bench.run("factory", {"data.source": "table.csv", "data.target": "label"} | model)


def table_defaults(bench: Bench) -> str:
    study = {
        "name": "defaults",
        "data": {"source": str(bench.folder / "table.csv"), "target": "label", "sealed": 0},
        "prior": {"steps": 100} if bench.small else {},
        "certificate": {"extra_bits": 2},
        "resources": {"gpus": 0 if bench.small else 1},
    }
    return judged(pbtune.run(study, workspace=bench.folder, in_process=True, mlflow=False))


def other_tasks(bench: Bench) -> str:
    """Run the losses that plain classification does not, each of which must be fit for a CUDA graph."""
    table = {"data.source": "table.csv", "prior.model": "tabular"}
    regression = table | {"data.target": "a", "task": "regression", "loss": {"name": "huber", "clip": 4}}
    studies = {
        "weighted": table | {"data.target": "label", "claims": ["balanced_error"]},
        "miss": regression | {"claims": [{"metric": "miss", "tolerance": 2}]},
        "gibbs": regression | {"posterior.objective": "gibbs", "posterior.lambda": 0.01},
    }
    for name, changes in studies.items():
        file, workspace = bench.study_file(name, changes), bench.folder / name
        states = set(pbtune.run(file, workspace=workspace, in_process=True, mlflow=False).dataframe()["state"])
        require(states == {"complete"}, f"the trials of {name} are {', '.join(sorted(states))}")
    return ", ".join(studies)


def killed(bench: Bench) -> str:
    file, study = bench.study_file("killed", {"prior.epochs": 12}), bench.folder / "killed"
    command = [sys.executable, "-m", "pbtune", "run", str(file), f"--workspace={bench.folder}"]
    log, deadline = bench.folder / "killed.log", time.monotonic() + PATIENCE
    with log.open("w") as output, subprocess.Popen([*command, "--in-process", "--no-mlflow"], stderr=output) as child:
        try:
            while child.poll() is None and time.monotonic() < deadline and not any(study.glob("priors/*/*-0002.json")):
                time.sleep(0.005)
        finally:
            child.kill()
    stored = {path: file_digest(path) for path in study.glob("priors/*/epoch-????.json")}  # each has its weights' hash
    require(child.returncode == -signal.SIGKILL and stored, f"it was not killed in training: {log.read_text()[-300:]}")
    require(pbtune.Study(study).certificate is None, "it ended before it was killed")
    result = judged(pbtune.resume(study, in_process=True, mlflow=False))
    require(stored == {path: file_digest(path) for path in stored}, "a stored epoch was replaced")
    pbtune.run(file, workspace=bench.folder / "undisturbed", in_process=True, mlflow=False)
    networks = (each / "certificate/drawn.safetensors" for each in (study, bench.folder / "undisturbed/killed"))
    require(len(set(map(file_digest, networks))) == 1, "an undisturbed study ends with another network")
    return f"killed after {len(stored)} of 12 epochs, and the same network as undisturbed; {result}"


def compiled(bench: Bench) -> str:
    return bench.run("compiled", {"resources.compile": True, "prior.model": "linear" if bench.small else "convnet"})


def certify(bench: Bench) -> str:
    fresh, study, out = (bench.folder / name for name in ("fresh.npz", "convnet", "given"))
    bound = pbtune.certify(fresh, model=study, out=out, device=str(bench.device)).bound
    require(bound < LEARNED, f"its bound is {bound:.3f}")
    return f"bound {bound:.4f}"


def verify_on_cpu(bench: Bench) -> str:
    folders = [bench.folder / name for name in ("convnet", "factory", "defaults", "killed", "compiled", "given")]
    program = "import sys, pbtune; print(sum(pbtune.verify(p, allow_code=True).risks_measured for p in sys.argv[1:]))"
    measured = python(program, *folders, CUDA_VISIBLE_DEVICES="")
    require(measured == str(len(folders)), f"the risks of only {measured} were measured again")
    return f"{measured} certificates, with every GPU hidden"


def memory_release(bench: Bench) -> str:
    """Check that a study hands its GPU memory back.

    The earlier studies have made cuBLAS's lasting workspaces, so another one must leave nothing more.
    """
    if bench.small:
        raise NeedsGpuError
    before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    bench.run("released", {"prior.lr": [0.003, 0.01]})
    peak = torch.cuda.max_memory_reserved()
    left = torch.cuda.memory_allocated() - before
    require(left < LEAK_BYTES, f"{left / 1e6:.1f} MB is still allocated")
    require(torch.cuda.memory_reserved() - reserved < (peak - reserved) / 2, "torch's cache was not handed back")
    return f"{left / 1e6:.1f} MB left of a peak of {peak / 1e6:.0f} MB"


def memory_limit(bench: Bench) -> str:
    if bench.small:
        raise NeedsGpuError
    return python("from benchmarks.gpu import overdraw; print(overdraw())")


def overdraw() -> str:
    """Ask for more than a share of the card. The limit lasts, so this runs in a process of its own."""
    device = claim_device(ResourceSettings(gpus=0.25))
    budget = memory_budget(device)
    require(budget <= torch.cuda.get_device_properties(device).total_memory / 4, "the limit is over the share")
    torch.empty(budget // 2, dtype=torch.uint8, device=device)
    try:
        torch.empty(budget + (64 << 20), dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:
        return f"a quarter of the card is held to {budget / 1e9:.1f} GB"
    raise CheckError("a trial took more than its share")


def device_tests(bench: Bench) -> str:
    if bench.small:
        raise NeedsGpuError
    python("import unittest; unittest.main('tests.learning.test_device')")
    return "every optimiser, objective and precision; replayed as eager; no wait in a step"


def step_time(model: str, schema: Schema, size: int, count: int, bench: Bench) -> str:
    count, rounds = (1, 2) if bench.small else (10 * count, 5)
    rows = steps.random_rows(size * count, bench.device, schema)
    network = partial(steps.network_of, model, bench.device, schema)
    epochs = (
        steps.posterior_epoch(network(), rows, size, False),
        steps.adam_epoch(network().module, rows, size, tuned=True),
    )
    timings = [[steps.seconds(epoch, bench.device) * 1000 / count for epoch in epochs] for _ in range(rounds + 1)]
    ours, adam = map(statistics.median, zip(*timings[1:], strict=True))
    return f"posterior {ours:.2f} ms, Adam {adam:.2f} ms, at batch {size}"


CHECKS: dict[str, Callable[[Bench], str]] = {
    "The device works": product,
    "A study on images": images,
    "A table, and a factory that names `cuda`": table,
    "A table, with its defaults": table_defaults,
    "Weighted classes, and regressions": other_tasks,
    "A kill and a resume": killed,
    "Memory is released": memory_release,
    "A share of the card is enforced": memory_limit,
    "`resources.compile`": compiled,
    "`certify`": certify,
    "`verify` on the CPU": verify_on_cpu,
    "The device's unit tests": device_tests,
} | {
    f"A step of `{model}`": partial(step_time, model, schema, size, count)
    for model, schema, size, count in steps.CASES
    if schema is not steps.TABLE
}


def report(name: str, check: Callable[[Bench], str], bench: Bench) -> bool:
    """Print one check's line. Return whether it did not fail."""
    start, printed = time.perf_counter(), io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            result, detail = "ok", check(bench)
    except NeedsGpuError:
        result, detail = "skipped", "it needs a GPU"
    except Exception as error:
        result, detail = "FAILED", " ".join(f"{type(error).__name__}: {error}".split())
        print(printed.getvalue(), traceback.format_exc(), file=sys.stderr)
    gc.collect()
    print(f"| {name} | {result} | {time.perf_counter() - start:.1f} | {detail} |", flush=True)
    return result != "FAILED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda", choices=("cuda", "cpu"))
    device = torch.device(parser.parse_args().device)
    torch.set_num_threads(1)
    print("| Check | Result | Seconds | Detail |\n| --- | --- | ---: | --- |", flush=True)
    with scratch_folder() as folder:
        bench = Bench(folder, device)
        bench.write_inputs()
        results = (report(name, check, bench) for name, check in CHECKS.items())
        passed = next(results) and all([*results])  # without the device, the rest would only repeat its error
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

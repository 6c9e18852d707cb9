"""Assembles the certificate folder, which stands alone, from the best networks of all rounds."""

import os
import shutil
from pathlib import Path
from typing import Any

from pbtune import __version__
from pbtune.config.document import to_yaml
from pbtune.config.spec import Spec
from pbtune.hashing import file_digest
from pbtune.store.files import read_json, write_bytes, write_json, writing
from pbtune.store.folder import SETTINGS, StudyFolder
from pbtune.store.shelf import read_tensors
from pbtune.theory.losses import unclipped_bound
from pbtune.usercode import is_reference

NETWORKS = ("drawn", "holdout")

# With this file, mlflow.pyfunc.load_model calls pbtune._load_pyfunc on the folder.
_MLMODEL = {
    "flavors": {"python_function": {"loader_module": "pbtune", "config": {"allow_code": False, "network": "best"}}}
}


def write_bundle(folder: StudyFolder, spec: Spec) -> None:
    rounds = [record for record in folder.rounds() if record["closed"]]
    building, old = folder.path / ".certificate.new", folder.path / ".certificate.old"
    for leftover in (building, old):
        shutil.rmtree(leftover, ignore_errors=True)
    networks = {}
    for name in NETWORKS:
        record = min(rounds, key=lambda each: each[name]["bound"])
        for file in folder.round_folder(record["round"]).glob(f"{name}[.-]*"):
            # Reading checks the file's own checksum: damage must not get a fresh hash and replace a good bundle.
            (read_json if file.suffix == ".json" else read_tensors)(file)
            write_bytes(building / file.name, file.read_bytes())
        weights = f"{name}.safetensors"
        networks[name] = record[name] | {"weights": weights, "sha256": file_digest(building / weights)}
    for file in (name for name in folder.manifest["files"] if name.startswith("code/")):
        write_bytes(building / file, (folder.path / file).read_bytes())
    write_bytes(building / SETTINGS, to_yaml(folder.settings()).encode())
    write_bytes(building / "MLmodel", to_yaml(_MLMODEL).encode())
    write_json(
        building / "certificate.json",
        _statement(folder, spec, rounds, networks) | {"files": _hashes(building)},
    )
    with writing(folder.bundle):
        if folder.bundle.exists():
            folder.bundle.rename(old)
        building.rename(folder.bundle)
    shutil.rmtree(old, ignore_errors=True)


def terms(spec: Spec, *, pretrained: bool) -> dict[str, Any]:
    """The entries of certificate.json that follow from the settings alone."""
    loss = spec.certified_loss
    return {
        "name": spec.name,
        "seed": spec.seed,
        "task": spec.task,
        "loss": loss.name,
        "clip": None if loss.zero_one else loss.clip,
        "huber_delta": loss.huber_delta if loss.name == "huber" else None,
        "second_moment": spec.loss.second_moment if spec.loss else None,
        "delta": spec.certificate.delta,
        "extra_bits": spec.certificate.extra_bits,
        "priors": spec.priors,
        "draws": spec.certificate.draws,
        "pretrained": pretrained,
        "assumptions": _assumptions(spec, pretrained),
    }


def headline(spec: Spec, networks: dict[str, Any]) -> dict[str, Any]:
    best = min(NETWORKS, key=lambda name: networks[name]["bound"])
    bound, moment = networks[best]["bound"], spec.loss.second_moment if spec.loss else None
    unclipped = moment and unclipped_bound(bound, clip=spec.certified_loss.clip, second_moment=moment)
    return {"best": best, "bound": bound, "unclipped_bound": unclipped}


def _statement(
    folder: StudyFolder, spec: Spec, rounds: list[dict[str, Any]], networks: dict[str, Any]
) -> dict[str, Any]:
    facts, base = folder.manifest["data"], folder.data_bases()[0]
    return {
        **headline(spec, networks),
        **terms(spec, pretrained=folder.manifest["pretrained"]),
        "rounds": len(rounds),
        "trials": rounds[-1]["trials"],
        **networks,
        "data": {key: facts[key] for key in ("sha256", "training_rows", "test_rows", "baseline")}
        | {"base": os.path.relpath(base, folder.bundle) if base.is_relative_to(folder.path) else str(base)},
        "warnings": _warnings(folder, networks),
        "pbtune": __version__,
    }


def _assumptions(spec: Spec, pretrained: bool) -> list[str]:
    assumptions = [
        "The rows are independent draws from one distribution, and future rows come from it too.",
        "The schema (input shape, column types, notation and label names) was known before the rows were seen.",
        "The study file, its seed and the model's code were chosen without regard to the bound rows"
        + (
            f", or are one of 2^{spec.certificate.extra_bits:g} fixed in advance."
            if spec.certificate.extra_bits
            else "."
        ),
        "Seeded random streams behave as independent randomness, and the network runs in float32.",
    ]
    if any(is_reference(text or "") for key in ("model", "backbone") for text in spec.prior.values(key)):
        assumptions.append("The model's code reads no data of its own, and keeps what it learns in its tensors.")
    if is_reference(spec.data.source):
        assumptions.append("The data factory treats each row on its own, and fits nothing on the rows.")
    if pretrained:
        assumptions.append("As the study file states, the pretrained weights never saw any of these rows.")
    if spec.loss and spec.loss.second_moment:
        assumptions.append(
            f"For the unclipped bound alone: as the study file asserts, E[loss^2] <= {spec.loss.second_moment:g}."
        )
    return assumptions


def _warnings(folder: StudyFolder, networks: dict[str, Any]) -> list[str]:
    warnings, facts = list(folder.manifest["warnings"]), folder.manifest["data"]
    if winner := folder.trial(networks["drawn"]["trial"]):
        warnings += winner.warnings
    if min(network["bound"] for network in networks.values()) >= facts["baseline"]:
        guess = "predicting the median" if facts["schema"]["classes"] is None else "guessing the commonest class"
        warnings.append(f"This certificate is no better than always {guess}, whose risk is {facts['baseline']:.4g}.")
    return warnings


def _hashes(bundle: Path) -> dict[str, str]:
    return {
        path.relative_to(bundle).as_posix(): file_digest(path) for path in sorted(bundle.rglob("*")) if path.is_file()
    }

"""A table with an id, and short studies on it in one workspace."""

import hashlib

import numpy as np

import pbtune
from tests.support import Study, customers, tiny

HERE = {"in_process": True, "mlflow": False}


def visits(rows=400, seed=0, first=0):
    table = customers(rows, seed).assign(weight=np.random.default_rng(seed + 50).normal(70, 9, rows).round(3))
    return table.assign(visit=[f"v{each}" for each in range(first, first + rows)])


class Home:
    """A folder with `visits.csv` and a workspace."""

    def __init__(self, folder, table=None):
        self.folder, self.runs, self.table = folder, folder / "runs", visits() if table is None else table
        self.file = self.save(self.table)

    def save(self, table, name="visits.csv"):
        path = self.folder / name
        {".csv": table.to_csv, ".parquet": table.to_parquet, ".xlsx": table.to_excel}[path.suffix](path, index=False)
        return path

    def document(self, name, source=None, data=None, **changes):
        own = {"source": str(source or self.file), "target": "outcome", "ignore": ["visit"]} | (data or {})
        return tiny(**{"name": name, "data": own, "prior__model": "linear"} | changes)

    def run(self, name, source=None, data=None, break_seal=False, **changes):
        document = self.document(name, source, data, **changes)
        return Study(pbtune.run(document, workspace=self.runs, break_seal=break_seal, **HERE).path)

    def unseal(self, name, **options):
        return Study(pbtune.unseal(self.runs / name, **HERE | options).path)


def is_certified(study):
    return (study.path / "certificate" / "certificate.json").exists()


def salt_of(study):
    return study.store.manifest.standing["salt"]


def is_sealed(salt, name, share=0.3):
    """The rule of the manual, written out again."""
    return int(hashlib.sha256(f"{salt}:{name}".encode()).hexdigest()[:16], 16) < share * 2**64


def bound_rows(study, network="holdout"):
    from safetensors.numpy import load_file

    return set(load_file(study.path / study.store.result_folder / f"{network}-rows.safetensors")["bound"].tolist())

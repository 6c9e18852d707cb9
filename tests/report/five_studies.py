"""Five studies of one table, as a user who compares them would have. The first has over 100 trials."""

import numpy as np

from tests.support import customers, run, tiny

_RATES = {"min": 1e-6, "max": 9e-5, "log": True}


def five_studies(home, first="first", rows=600):
    """The column `branch` is noise, and in the first study `prior.lr` is all that matters."""
    branches = np.random.default_rng(1).integers(40, size=rows)
    customers(rows).assign(branch=[f"b{each}" for each in branches]).to_csv(home / "customers.csv", index=False)
    variants = {
        first: {
            "prior__lr": [1e-5, 1e-4, 1e-3, 0.02],
            "prior__split": [0.5, 0.55],
            "posterior__lr": [float(f"{each:.2g}") for each in np.geomspace(1e-6, 1e-3, 13)],
            "search": {"sampler": "grid"},
        },
        "widths": {"prior__model_args": {"width": {"values": [8, 16]}}, "search__trials": 5},
        "no-branch": {"data__ignore": ["branch"]},
        "linear": {"prior__model": "linear"},
        "longer": {"prior__epochs": 6},
    }
    shared = {
        "data": {"source": str(home / "customers.csv"), "target": "outcome"},
        "prior__epochs": 3,
        "prior__batch_size": rows // 30,
        "posterior__batch_size": rows // 4,
        "posterior__lr": _RATES,
        "search": {"sampler": "random", "trials": 3},
    }
    return {name: run(tiny(name=name, **shared | own), home / "runs") for name, own in variants.items()}

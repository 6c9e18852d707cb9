"""Defaults that suit the kind and the amount of data. They read no value of any row."""

from typing import Any

from pbtune.config.document import Document
from pbtune.config.spec import Spec
from pbtune.data.dataset import Schema
from pbtune.errors import SettingError

_FEW_ROWS = 5000


def with_defaults(document: Document, spec: Spec, schema: Schema, rows: int) -> Document:
    """`spec` is `document` as read without these defaults; `rows` counts the training rows."""
    given = document.get("prior") or {}
    on_features = any(spec.prior.values("backbone")) or spec.prior.values("features") != ("none",)
    convolutional = schema.kind == "images" and min(schema.shape[1:]) >= 16 and not on_features
    if schema.kind == "tokens" and "model" not in given:
        raise SettingError("prior.model", None, "integer inputs need a model of your own; give file.py:factory")
    prior: dict[str, Any] = {
        "model": "linear" if on_features else "convnet" if convolutional else "mlp",
        "split": [0.7] if convolutional else [0.5, 0.7],
        "variance": [1e-6] if convolutional else [1e-6, 1e-4],
        "lr": [3e-4, 1e-3] if False in spec.prior.values("frozen") else [3e-3, 1e-2],
        "epochs": min(30, max(6, 400_000 // rows)),
        "batch_size": 32 if rows < _FEW_ROWS else 128,
    }
    posterior: dict[str, Any] = {
        "lr": {"min": 1e-6, "max": 1e-4, "log": True},
        "batch_size": prior["batch_size"],
    }
    if spec.prior.values("split") == (0,):
        prior |= {"variance": [1e-3, 1e-2], "lr": 3e-3}
        posterior |= {"lr": {"min": 3e-4, "max": 1e-2, "log": True}, "epochs": prior["epochs"]}
    if spec.posterior.values("epochs") == (0,) or spec.search.sampler == "grid":
        posterior["lr"] = 1e-3 if spec.prior.values("split") == (0,) else 1e-5
    if spec.search.sampler == "grid":
        # A grid is what the user wrote, so defaults add nothing to it.
        prior = {key: value[0] if isinstance(value, list) else value for key, value in prior.items()}
    return document | {"prior": prior | given, "posterior": posterior | (document.get("posterior") or {})}

"""Defaults that suit the kind and the amount of data. They read no value of any row."""

import math
from typing import Any

from pbtune.common.usercode import is_reference
from pbtune.config.document import Document
from pbtune.config.space import ONE_OF, mentioned
from pbtune.config.spec import Spec
from pbtune.data.dataset import Schema
from pbtune.data.split import share_of
from pbtune.data.versions import PREPROCESSINGS
from pbtune.errors import SettingError
from pbtune.training.hyperparameters import PriorSettings

Settings = dict[str, Any]

_FEW_ROWS = 5000
_MANY_ROWS = 10_000
_FEWEST_FOR_A_NETWORK = 20
_MOST_BINS = 96
_BINS_IN_ALL = 1024  # over a table's columns, so that a wide one stays affordable
_MEMBERS = 4  # of the model `ensemble`
_SET_BY_REGIMES = {"model", "model_args", "epochs", "steps", "batch_size", "weight_decay", "optimizer", ONE_OF}
_DECOUPLED = {"adamw", "muon"}  # the optimisers whose weight decay is apart from the gradient
_ABOUT_LAYERS = {"weights", "noise_on", "train_only"}  # without a model, they speak of `mlp`


def with_defaults(document: Document, spec: Spec, schema: Schema, rows: int) -> Document:
    """Fill in the defaults for `rows` training rows. `spec` is `document` as read without them."""
    given = mentioned(document.get("prior"))
    on_features = any(spec.prior.values("backbone")) or spec.prior.values("features") != ("none",)
    convolutional = schema.kind == "images" and min(schema.shape[1:]) >= 16 and not on_features
    if schema.kind == "tokens" and "model" not in given:
        raise SettingError("prior.model", None, "integer inputs need a model of your own; give file.py:factory")
    if schema.kind != "table" and any(spec.prior.values("bins")):
        raise SettingError("prior.bins", given["bins"], "only a table's numbers have bins; remove it")
    decays = set(spec.prior.values("weight_decay")) - {0, PriorSettings().weight_decay}
    if decays and all(map(is_reference, spec.prior.values("optimizer"))):
        raise SettingError("prior.weight_decay", given["weight_decay"], "give it to your optimiser in optimizer_args")
    tunes = False in spec.prior.values("frozen") or bool(given.get("lora"))
    network = "convnet" if convolutional else "mlp"
    prior: Settings = {
        "model": "linear" if on_features else network,
        "split": [0.7] if convolutional else [0.5, 0.7],
        "variance": [1e-6] if convolutional else [1e-6, 1e-4],
        "lr": [3e-4, 1e-3] if tunes else [3e-3, 1e-2],
        "epochs": min(30, max(6, 400_000 // rows)),
        "batch_size": 32 if rows < _FEW_ROWS else 128,
    }
    posterior: Settings = {
        "lr": {"min": 1e-6, "max": 1e-4, "log": True},
        "batch_size": prior["batch_size"],
    }
    on_columns = schema.kind == "table" and (schema.text_positions or not on_features)
    if tunes and schema.text_positions:
        prior |= _prior_for_tuned_text(given, rows)
        posterior |= {"lr": 1e-5, "start": "last"}
    elif on_columns and _takes_table_defaults(given, spec, schema, rows):
        prior = _prior_for_table(given, spec, schema, rows)
        posterior["batch_size"] = prior["batch_size"]
        if "epochs" not in given:  # the schedule ends at its best, and a choice among epochs would be paid for
            posterior["start"] = "last"
        if (spec.search.trials or 0) <= max(4, len(prior.get(ONE_OF, ()))):  # each trial goes to another prior
            posterior["lr"] = 1e-5
    if spec.prior.values("split") == (0,):
        prior |= {"variance": [1e-3, 1e-2], "lr": 3e-3}
        posterior |= {"lr": {"min": 3e-4, "max": 1e-2, "log": True}, "epochs": prior["epochs"]}
    if spec.posterior.values("epochs") == (0,) or spec.search.sampler == "grid":
        posterior["lr"] = 1e-3 if spec.prior.values("split") == (0,) else 1e-5
    if spec.search.sampler == "grid":
        # A grid is what the user wrote, so defaults add nothing to it.
        prior = {key: value[0] if isinstance(value, list) else value for key, value in prior.items()}
    return document | {
        "prior": prior | (document.get("prior") or {}),
        "posterior": posterior | (document.get("posterior") or {}),
    }


def _prior_for_tuned_text(given: Settings, rows: int) -> Settings:
    """Propose one short training, since each costs minutes, with noise on the head alone."""
    return {
        "split": 0.7,
        "variance": 1e-6,
        "train_noise": "variance" in given,
        "noise_on": ["head"],
        "lr": 1e-3 if given.get("lora") else 1e-4,
        "epochs": min(10, max(2, 12_000 // rows)),
        "batch_size": 32,
    }


def _takes_table_defaults(given: Settings, spec: Spec, schema: Schema, rows: int) -> bool:
    """Tell whether a table's defaults apply.

    A study that names other models keeps their inputs, and one that began with other defaults keeps those.
    """
    splits = spec.prior.values("split")
    if "model" in given:
        return "tabular" in spec.prior.values("model") and any(splits)
    trains = all(splits) and all(spec.prior.values("epochs"))
    about_mlp = _ABOUT_LAYERS & given.keys() and not schema.text_positions
    on_one_row = min(share_of(min(splits), rows), *spec.prior.values("batch_size")) < 2  # batch norm needs two
    has_them = PREPROCESSINGS[spec.versions.preprocessing].has_table_defaults
    return has_them and spec.data.standardize and trains and not (about_mlp or on_one_row)


def _steps(rows: int, usual_size: int, size: int) -> int:
    """Return the steps of at least six passes.

    Batches that are larger than usual get fewer steps, so that they cost no more.
    """
    usual = min(35 * math.sqrt(rows), 2500) * min(1, usual_size / min(size, rows))
    return int(round(max(100, usual, 6 * rows / size), -2))


def _prior_for_table(given: Settings, spec: Spec, schema: Schema, rows: int) -> Settings:
    """Propose the `_regimes`, unless the study sets one of their keys itself.

    Then propose two splits, and for each a flexible fit and a cautious one: `linear` on few rows, else a short
    training.
    """
    grouped = spec.data.group is not None  # however many the rows, the groups may be few
    small, batch_size = rows < _FEW_ROWS or grouped, 128 if rows < _MANY_ROWS else 256
    steps = _steps(rows, batch_size, max(spec.prior.values("batch_size")) if "batch_size" in given else batch_size)
    bins = min(_MOST_BINS, _BINS_IN_ALL // max(1, sum(column.kind == "number" for column in schema.columns)))
    prior: Settings = {
        "model": "tabular",
        "split": [0.5, 0.7] if small else [0.6, 0.8],
        "bins": [bins, 0] if grouped and bins else bins,  # a cut may only tell one group from the others
        "variance": 1e-6,
        "train_noise": "variance" in given,
        "lr": 1e-2,
        "batch_size": batch_size,
    }
    if set(spec.prior.values("optimizer")) <= _DECOUPLED:  # as a penalty in the loss, so much would swamp the data
        prior["weight_decay"] = 0.5
    if "epochs" not in given:
        prior |= {"epochs": 5, "steps": steps if small else [steps, steps // 5]}
    if spec.loss is None and not spec.claims:  # it would blur the scores that a threshold cuts
        prior["label_smoothing"] = 0.1
    if small and "model_args" not in given:
        prior["model"] = ["tabular", "linear"] if rows >= _FEWEST_FOR_A_NETWORK else "linear"
    if rows >= _MANY_ROWS and not small and "model" not in given:
        prior["model_args"] = {"width": 192}
    tries_regimes = PREPROCESSINGS[spec.versions.preprocessing].tries_regimes and spec.search.sampler != "grid"
    if tries_regimes and rows >= _FEWEST_FOR_A_NETWORK and not _SET_BY_REGIMES & given.keys():
        shared = {key: value for key, value in prior.items() if key not in ("model", "model_args", "steps")}
        split = 0.5 if grouped else 0.7  # a bound on few groups needs half of them
        return shared | {"split": split, ONE_OF: _regimes(steps, batch_size, prior.get("model_args"), small=small)}
    return prior


def _regimes(steps: int, batch_size: int, sizes: Settings | None, *, small: bool) -> list[Settings]:
    """Propose fits from flexible to cautious, since how noisy a table's labels are shows only in training.

    One wide network suits clean labels. Ensembles that train briefly, or with dropped inputs, suit noisy ones.
    """
    ensemble: Settings = {"model": "ensemble", "batch_size": _MEMBERS * batch_size, "weight_decay": 2.0}
    regimes = [
        {"model": "tabular", "steps": steps} | ({"model_args": sizes} if sizes else {}),
        ensemble | {"steps": steps * 3 // 10},
        ensemble | {"steps": steps * 3 // 10, "model_args": {"input_dropout": 0.25}},
        ensemble | {"steps": steps * 8 // 100},
    ]
    return [*regimes, {"model": "linear", "steps": steps // 2}] if small else regimes

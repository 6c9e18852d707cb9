"""Scaling, imputation and category vocabularies, fitted on prior rows and on nothing else."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbtune.data.dataset import Dataset, Schema, rows_per_chunk
from pbtune.data.split import Partition

MAX_CATEGORIES = 100
_MISSING_CATEGORY = -1.0
_FARTHEST = 100.0  # deviations; keeps one wild cell from overflowing a network
_LARGEST = 1e150  # its square is still finite
_FITTED_VALUES = 1 << 25


@dataclass(frozen=True)
class Preprocessing:
    """Plain numbers, so that a bundle stores it as JSON. Without `steps`, rows pass as they are."""

    schema: Schema
    steps: tuple[dict[str, Any], ...] = ()  # one for each column of a table, or one for a whole array
    target_center: float = 0.0
    target_scale: float = 1.0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preprocessing":
        restored: dict[str, Any] = {
            "schema": Schema.from_json(stored["schema"]),
            "steps": tuple(stored["steps"]),
        }
        return cls(**stored | restored)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.schema.kind != "table":
            return self.schema.shape
        widths = (len(step["codes"]) if "codes" in step else 1 + step["flag"] for step in self.steps)
        return (sum(widths),)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        if not self.steps:
            return rows
        if self.schema.kind == "array":
            return _scaled(rows, self.steps[0]).astype(np.float32)
        blocks = [_encoded(rows[:, position, None], step) for position, step in enumerate(self.steps)]
        return np.concatenate(blocks, axis=1, dtype=np.float32)


def needs_prior_rows(schema: Schema, standardize: bool) -> bool:
    has_numbers_to_scale = schema.kind in ("table", "array") or schema.classes is None
    has_categories = any(column.kind == "category" for column in schema.columns)
    return has_categories or (standardize and has_numbers_to_scale)


def fit(dataset: Dataset, rows: Partition, split: float, *, standardize: bool) -> Preprocessing:
    schema, chosen = dataset.schema, rows.prior_rows(split)
    steps: list[dict[str, Any]] = []
    if schema.kind == "table":
        cells = dataset.inputs[chosen]
        steps = [
            _fit_category(values) if column.kind == "category" else _fit_number(values, standardize)
            for column, values in zip(schema.columns, cells.T, strict=True)
        ]
    elif schema.kind == "array" and standardize:
        enough = max(rows_per_chunk(dataset.inputs), _FITTED_VALUES // math.prod(schema.shape))
        steps = [_moments(dataset.inputs[chosen[:enough]], axis=0 if len(schema.shape) == 1 else None)]
    if schema.classes is not None or not standardize:
        return Preprocessing(schema, tuple(steps))
    center, scale = robust_location(dataset.targets[chosen])
    return Preprocessing(schema, tuple(steps), center, scale)


def robust_location(values: np.ndarray) -> tuple[float, float]:
    """The median and a spread that one wild value cannot swamp."""
    center = float(np.median(values))
    distances = np.abs(values - center)
    return center, float(np.quantile(distances, 0.68)) or float(distances.mean()) or 1.0


def _moments(values: np.ndarray, axis: int | None = None) -> dict[str, Any]:
    values = np.clip(values.astype(np.float64), -_LARGEST, _LARGEST)
    center, spread = values.mean(axis), values.std(axis)
    varies = spread > 1e-12 * np.abs(center)
    return {"center": center.tolist(), "scale": np.where(varies, spread, 1.0).tolist()}


def _fit_number(values: np.ndarray, standardize: bool) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    if not standardize or not len(known):
        return {"fill": 0.0, "flag": False}
    return {"fill": float(np.median(known)), "flag": len(known) < len(values), **_moments(known)}


def _fit_category(values: np.ndarray) -> dict[str, Any]:
    codes, counts = np.unique(np.nan_to_num(values, nan=_MISSING_CATEGORY), return_counts=True)
    return {"codes": codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]].tolist()}


def _scaled(values: np.ndarray, step: dict[str, Any]) -> np.ndarray:
    if "center" not in step:
        return np.clip(values, np.finfo(np.float32).min, np.finfo(np.float32).max)
    centered = np.clip(values.astype(np.float64), -_LARGEST, _LARGEST) - np.asarray(step["center"])
    return np.clip(centered / np.asarray(step["scale"]), -_FARTHEST, _FARTHEST)


def _encoded(column: np.ndarray, step: dict[str, Any]) -> np.ndarray:
    if "codes" in step:
        # A category that the prior rows lack is all zeros.
        return np.nan_to_num(column, nan=_MISSING_CATEGORY) == np.asarray(step["codes"])
    missing = np.isnan(column)
    scaled = _scaled(np.where(missing, step["fill"], column), step)
    return np.hstack([scaled, missing]) if step["flag"] else scaled

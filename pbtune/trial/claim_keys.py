"""The names under which statements, and the epoch that a posterior ends with, are logged as metrics."""

import re
from collections.abc import Sequence

from pbtune.certification.statements import Statement
from pbtune.common.usercode import name_in

KEPT_EPOCH = "kept_epoch"
SCORE_BEFORE = "before/score"
_LONGEST_PART = 50


def claim_metrics(statements: Sequence[Statement]) -> dict[str, float]:
    """Return the statements as metrics.

    Each bound is named `claim/METRIC/COLUMN/VALUE`, and its estimate likewise under `claim_estimate/`.
    """
    metrics: dict[str, float] = {}
    for position, each in enumerate(statements):
        name = name_in(each.metric) + ("" if each.tolerance is None else f"_{each.tolerance:g}")
        name += f"_{each.k}" if each.k else ""
        parts = [name, *(text for pair in (each.where or {}).items() for text in pair)]
        # MLflow takes few characters in a key, so two users' names can become one.
        key = "/".join(re.sub(r"[^\w -]", "_", part)[:_LONGEST_PART] or "_" for part in parts)
        while f"claim/{key}" in metrics:
            key += f"-{position}"
        metrics[f"claim/{key}"] = each.bound
        if each.estimate is not None:
            metrics[f"claim_estimate/{key}"] = each.estimate
    return metrics

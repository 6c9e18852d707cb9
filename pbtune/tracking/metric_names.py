"""Chooses the metrics that a run gets. Azure ML takes 50 names in a run, and a table of more helps nobody.

The study's own records keep every metric.
"""

import re
from collections.abc import Iterable, Sequence

from pbtune.store.records import TrialRecord
from pbtune.theory.bounds import BOUNDS

MOST_NAMES = 50
_MOST_OWN_CURVES = 12  # a curve is logged before the final metrics are known, so it must leave them room
_OWN_CURVE = re.compile(r"(prior/own|posterior/bound)/")


def trial_names(record: TrialRecord, method: str) -> tuple[set[str], int]:
    """Return the names of a trial's metrics to log, and how many more found no room.

    `method` is the study's bound. A name that is chosen stays chosen as the trial goes on.
    """
    curves = list(dict.fromkeys(f"{point.phase}/{key}" for point in record.curve for key in point.metrics))
    own = [name for name in curves if _OWN_CURVE.match(name)]
    beyond = set(own[_MOST_OWN_CURVES:])
    finals = [name for name in record.metrics if _is_wanted(name, method)]
    ranks = (
        rf"score|threshold|kept_epoch|divergence/kl|(risk|before)/.*|(paper_)?bound/({method}|holdout)",
        "claim/.*",
        "bound/.*",
        "(?!claim_estimate/|estimate/).*",
    )
    chosen = [*(name for name in curves if name not in beyond), *_ranked(finals, ranks)][:MOST_NAMES]
    return set(chosen), len(curves) + len(finals) - len(chosen)


def certificate_names(names: Iterable[str], best: str) -> tuple[set[str], int]:
    """Return the names of a certificate's metrics to log, and how many more found no room. `best` is its network."""
    ranks = ("(?!.*/claim(_estimate)?/).*", f"certificate/{best}/claim/.*", ".*/claim/.*", f"certificate/{best}/.*")
    ranked = _ranked(names, ranks)
    return set(ranked[:MOST_NAMES]), len(ranked[MOST_NAMES:])


def _is_wanted(name: str, method: str) -> bool:
    """Leave out the deviations and the paper's figures of the bounds that a study logs only for comparison."""
    family, _, bound = name.partition("/")
    if family == "paper_bound":
        return bound in (method, "holdout", "renyi") or bound not in BOUNDS
    return not family.endswith("_std") or name == f"bound_std/{method}"


def _ranked(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Order names by the first pattern that each matches. Those that match none come last."""

    def rank(name: str) -> int:
        return next((place for place, pattern in enumerate(patterns) if re.fullmatch(pattern, name)), len(patterns))

    return sorted(names, key=rank)

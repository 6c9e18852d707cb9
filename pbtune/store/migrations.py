"""Reads the records of earlier formats as today's. Stored files are left as they are.

A migration takes a record's content, and the study's manifest where the record lies in a study. What is written
here describes released formats, so it never changes and calls none of today's logic.
"""

from collections.abc import Callable
from typing import Any

from pbtune.common.caveats import AssumptionId, WarningId
from pbtune.store.certificates import Certificate, Round
from pbtune.store.given_certificate import GivenCertificate
from pbtune.store.records import Checkpoint, Document, FinishedPosterior, Manifest, Record, StudyProgress, TrialRecord

FORMAT = 3

Content = dict[str, Any]
Migration = Callable[[Content, Manifest | None], Content]

_VERSIONS_1 = {"accounting": 1, "reader": 1, "preprocessing": 1}

# Format 1 stored words alone. These are the fixed parts of all that it could say.
_ASSUMPTIONS_1 = {
    "The rows are independent": AssumptionId.INDEPENDENT_ROWS,
    "The schema": AssumptionId.SCHEMA_KNOWN,
    "The study file, its seed": AssumptionId.CHOSEN_IN_ADVANCE,
    "Seeded random streams": AssumptionId.SEEDED_RANDOMNESS,
    "The model's code": AssumptionId.MODEL_CODE,
    "The data factory": AssumptionId.DATA_FACTORY,
    "As the study file states": AssumptionId.PRETRAINED_WEIGHTS,
    "For the unclipped bound": AssumptionId.SECOND_MOMENT,
}
_WARNINGS_1 = {
    "a time series cannot be certified.": WarningId.TIME_COLUMN,
    "It says nothing about new rows": WarningId.IDENTIFIER_COLUMN,
    "looks like an identifier that rows share": WarningId.SHARED_IDENTIFIER,
    "copies the target, so a low certified risk": WarningId.TARGET_COPY,
    "are duplicates of an earlier row.": WarningId.DUPLICATE_ROWS,
    "test rows are duplicates of training rows": WarningId.DUPLICATE_TEST_ROWS,
    "count as different classes.": WarningId.SIMILAR_LABELS,
    "different numbers each count as a class.": WarningId.NUMBERS_AS_CLASSES,
    "The losses look heavy-tailed": WarningId.HEAVY_TAIL,
    "Some losses are not finite": WarningId.NON_FINITE_LOSS,
    "This certificate is no better than": WarningId.NO_BETTER_THAN_BASELINE,
}
_ASSUMPTIONS_ADDED_IN_2 = (
    AssumptionId.INDEPENDENT_GROUPS,
    AssumptionId.MACHINE_CHOICE,
    AssumptionId.METRIC_CODE,
    AssumptionId.UNSEEN_ROWS,
    AssumptionId.ONLY_CERTIFICATE,
    AssumptionId.FIXED_FUNCTION,
)
# The assumptions that each format's certificates list where they apply. A later one is not missing from them.
KNOWN_ASSUMPTIONS = {
    1: frozenset(_ASSUMPTIONS_1.values()),
    2: frozenset((*_ASSUMPTIONS_1.values(), *_ASSUMPTIONS_ADDED_IN_2)),
    3: frozenset((*_ASSUMPTIONS_1.values(), *_ASSUMPTIONS_ADDED_IN_2, AssumptionId.SEAL_KEPT)),
}


def migrated(kind: type[Record], content: Content, format: int, manifest: Manifest | None) -> Content:
    for step in range(format, FORMAT):
        if migration := _MIGRATIONS[step].get(kind):
            content = migration(content, manifest)
    return content


def migrated_settings(frozen: Document) -> Document:
    """Return a study's frozen settings. They spell out every key, so one that is absent had not been invented."""
    versions, data = frozen.get("versions", dict(_VERSIONS_1)), frozen["data"]
    return frozen | {"versions": versions, "data": data | {"sealed": data.get("sealed", 0.0)}}


def _id_of(text: str, known: dict[str, Any]) -> Any:
    # The last match, since a user's column or label comes before the fixed words.
    return known[max((words for words in known if words in text), key=text.rfind)]


def _warnings(texts: list[str]) -> list[Content]:
    return [{"id": _id_of(text, _WARNINGS_1), "text": text} for text in texts]


def _curve(points: list[Content]) -> list[Content]:
    return [{key: value for key, value in point.items() if key != "measured_on_all_rows"} for point in points]


def _manifest(content: Content, manifest: Manifest | None) -> Content:
    data = dict(content["data"])
    data["row_schema"] = data.pop("schema")
    settings, warnings = migrated_settings(content["settings"]), _warnings(content["warnings"])
    return content | {"settings": settings, "data": data, "warnings": warnings}


def _trial(content: Content, manifest: Manifest | None) -> Content:
    measured = [point for point in content["curve"] if point["measured_on_all_rows"]]
    means = [{"epoch": point["epoch"], "score": point["metrics"]["bound"]} for point in measured]
    best = min(means, key=lambda mean: mean["score"], default=None)
    return content | {"curve": _curve(content["curve"]), "best_mean": best, "warnings": _warnings(content["warnings"])}


def _checkpoint(content: Content, manifest: Manifest | None) -> Content:
    return {"curve": _curve(content["curve"])}


def _finished_posterior(content: Content, manifest: Manifest | None) -> Content:
    outcome = content["outcome"] | {"warnings": _warnings(content["outcome"]["warnings"])}
    return {"curve": _curve(content["curve"]), "outcome": outcome}


def _networks(content: Content, priors: int, clip: float | None) -> Content:
    """Give the networks of an earlier format their claims.

    Each network had one bound, on its error, and paid for all K priors.
    """
    networks = {}
    for name in ("drawn", "holdout"):
        network = content[name]
        statement = {key: network[key] for key in ("bound", "method", "delta", "divergence", "alpha") if key in network}
        statement |= {"metric": "error", "estimate": network["empirical_risk"], "rows": network["m"]}
        statement |= {"risk": network["empirical_risk"] / (clip or 1), "range": (0, clip or 1), "goal": True}
        networks[name] = network | {"candidates": priors, "claims": [statement | {"candidates": priors}]}
    return networks


def _round(content: Content, manifest: Manifest | None) -> Content:
    assert manifest is not None
    choice, clip = ("trial", "params", "prior_epoch"), (manifest.settings["loss"] or {}).get("clip")
    return {
        "round": content["round"],
        "trials": content["trials"],
        "drawn": {key: content["drawn"][key] for key in (*choice, "posterior")},
        "holdout": {key: content["holdout"][key] for key in choice},
        "results": _networks(content, manifest.priors, clip) if content["closed"] else None,
    }


def _certificate(content: Content, manifest: Manifest | None) -> Content:
    return content | {
        **_networks(content, content["priors"], content["clip"]),
        "versions": _VERSIONS_1,
        "assumption_ids": [_id_of(text, _ASSUMPTIONS_1) for text in content["assumptions"]],
        "warning_ids": [_id_of(text, _WARNINGS_1) for text in content["warnings"]],
    }


# Format 2 gave these warnings beside a statement about any new rows. Each narrows it to the rows that it is true of.
_LIMITS_OF_WARNINGS_2 = {
    WarningId.FEW_WRITERS: "by the same 13 writers",
    WarningId.TIME_COLUMN: "from the same period",
    WarningId.SHARED_IDENTIFIER: "from the same people or devices",
    WarningId.DUPLICATE_ROWS: "that repeat the known rows as often as those do each other",
    WarningId.NEAR_COPIES: "that nearly repeat the known rows as often as those do each other",
    WarningId.IDENTIFIER_COLUMN: "whose identifiers are in the same range",
    WarningId.TARGET_COPY: "whose columns give the target away as these do",
    WarningId.OVERLAP_NOT_CHECKED: "only if the model owes nothing to the rows that were measured",
    WarningId.POSSIBLE_OVERLAP: "only if the model owes nothing to the rows that were measured",
}


def _population(warning_ids: list[str]) -> Content:
    limits = [text for id, text in _LIMITS_OF_WARNINGS_2.items() if id in warning_ids]
    return {"population": ", and ".join(dict.fromkeys(limits)) or None}


def _narrowed_manifest(content: Content, manifest: Manifest | None) -> Content:
    data = {key: value for key, value in content["data"].items() if key not in ("sketch", "targets_sha256")}
    changes = {"data": data, "settings": migrated_settings(content["settings"])}
    return content | changes | _population([each["id"] for each in content["warnings"]])


def _progress(content: Content, manifest: Manifest | None) -> Content:
    """Format 2 listed the other studies on a study's rows, and warned of them whenever it showed a bound."""
    content = dict(content)
    if others := content.pop("siblings", []):
        text = (
            f"These rows were also used by the studies {', '.join(others)}. If you pick among them by their results, "
            "the stated confidence does not hold; `pbtune certify` on fresh rows restores it."
        )
        content["later_warnings"] = [
            *content.get("later_warnings", []),
            {"id": WarningId.SIBLING_STUDIES, "text": text},
        ]
    return content


def _narrowed_certificate(content: Content, manifest: Manifest | None) -> Content:
    return content | _population(content["warning_ids"])


# From each format to the next. A record that is not listed did not change.
_MIGRATIONS: dict[int, dict[type[Record], Migration]] = {
    1: {
        Manifest: _manifest,
        TrialRecord: _trial,
        Checkpoint: _checkpoint,
        FinishedPosterior: _finished_posterior,
        Round: _round,
        Certificate: _certificate,
    },
    2: {
        StudyProgress: _progress,
        Manifest: _narrowed_manifest,
        Certificate: _narrowed_certificate,
        GivenCertificate: _narrowed_certificate,
    },
}

"""The `claims` of a study file, or of a file of their own."""

from dataclasses import asdict
from typing import Any

from pbtune.certification.claims import Claim, check_claims
from pbtune.config.document import Document
from pbtune.config.keys import read_section
from pbtune.errors import SettingError


def read_claims(given: Any, *, regression: bool) -> tuple[Claim, ...]:
    """A claim is a mapping with a `metric`, or the metric's name alone."""
    if not isinstance(given, list | None):
        raise SettingError("claims", given, "it must be a list, such as [{metric: recall, at_least: 0.8}]")
    claims = []
    for position, entry in enumerate(given or []):
        claims.append(
            read_section(Claim, f"claims[{position}]", {"metric": entry} if isinstance(entry, str) else entry)
        )
        if not isinstance(entry, str) and "metric" not in (entry or {}):
            raise SettingError(f"claims[{position}]", entry, "it needs a `metric`")
    check_claims(claims, regression=regression)
    return tuple(claims)


def written_claims(claims: tuple[Claim, ...]) -> list[Document]:
    unset = asdict(Claim())
    return [
        {key: value for key, value in asdict(each).items() if key == "metric" or value is not unset[key]}
        for each in claims
    ]

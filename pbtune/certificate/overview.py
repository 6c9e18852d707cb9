"""What stands for a study where several are compared: on the terminal, on a page and in MLflow."""

from collections.abc import Iterator, Sequence
from typing import Any

from pbtune.certificate.current import current_certificate, intact_estimate
from pbtune.config.dimensions import is_search
from pbtune.config.space import ONE_OF
from pbtune.store.certificates import Certificate
from pbtune.store.estimates import Estimate
from pbtune.store.records import Document, Manifest, Params, StudyState
from pbtune.store.study_store import StudyStore

_OF_NO_INTEREST = ("name", "standing.", "resources.", "versions.", "chosen_on", "data.source", "data.root")


def current_result(store: StudyStore) -> Certificate | Estimate | None:
    """Return a study's certificate as it now stands, or else its estimate, if it has either."""
    return current_certificate(store)[0] or intact_estimate(store)


def standing_text(manifest: Manifest, state: StudyState, result: Certificate | Estimate | None) -> str:
    """Say in a few words what a study has ended with, and so how far its figures can be trusted."""
    if result is None:
        return "Failed: no trial completed" if state is StudyState.FAILED else f"No result yet: {state}"
    if isinstance(result, Estimate):
        text = "Estimate only"
    elif opening := manifest.standing.get("opening"):
        text = "Certified on the sealed rows" if opening == 1 else "Certified on the added rows alone"
    elif not manifest.standing:
        text = "Certified alone, by an earlier release"
    else:
        text = "Certified on the open rows" if manifest.data.sealed_rows else "Certified"
    if isinstance(result, Certificate) and result.networks[result.best].assessment.unmet:
        text += "; requirement NOT met"
    return text if state is StudyState.COMPLETE else f"{text}; now {state}"


def loss_text(manifest: Manifest) -> str:
    """Name what a study's estimate and bound are of."""
    loss = manifest.settings["loss"]
    return f"{loss['name']}, clipped at {loss['clip']:.15g}" if loss else "error"


def is_empty(value: Any) -> bool:
    """Tell whether a setting's value says nothing, as None and an empty list do."""
    return value is None or value in ([], (), {})


def compared_settings(manifest: Manifest) -> Params:
    """Return the settings by which a study may differ from another, by their dotted names.

    A key that is searched, or that has another value in each branch of `one_of`, has the list of its values.
    """
    found: Params = {}
    for name, entries in manifest.settings.items():
        found |= _merged(list(_branches(name, entries))) if isinstance(entries, dict) else {name: entries}
    return {key: value for key, value in found.items() if not (key.startswith(_OF_NO_INTEREST) or is_empty(value))}


def differing_keys(settings: Sequence[Params]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def _branches(section: str, entries: Document) -> Iterator[Params]:
    """Yield a section's settings once for each of its branches, with a factory's arguments one by one."""
    own: Params = {}
    for key, value in entries.items():
        if key.endswith("_args") and isinstance(value, dict) and not is_search(value):
            own |= {f"{section}.{key}.{name}": each for name, each in value.items()}
        elif key != ONE_OF:
            own[f"{section}.{key}"] = value
    if not entries.get(ONE_OF):
        yield own
    for branch in entries.get(ONE_OF) or ():
        yield from (own | leaf for leaf in _branches(section, branch))


def _merged(branches: list[Params]) -> Params:
    merged: Params = {}
    for key in dict.fromkeys(key for each in branches for key in each):
        values: list[Any] = []
        for value in (value for branch in branches for value in _values(branch.get(key))):
            if value not in values:
                values.append(value)
        merged[key] = values[0] if len(values) == 1 else values
    return merged


def _values(written: Any) -> list[Any]:
    if isinstance(written, dict) and "values" in written:
        return list(written["values"])
    return [written["value"] if isinstance(written, dict) and set(written) == {"value"} else written]

"""`search.start_with`: the settings of the first trials."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pbtune.config.dimensions import Dimension, as_declared
from pbtune.config.document import plain
from pbtune.config.keys import refuse_unstorable, suggestion
from pbtune.config.space import Space
from pbtune.errors import SettingError, with_error_prefix
from pbtune.store.records import Params


def read_starts(entries: Sequence[Mapping[str, Any]], sides: Sequence[Space[Any]], *, grid: bool) -> list[Params]:
    """Read each entry by dotted name. In a grid, a key that is left out takes its first value.

    Keys are not looked up in the space here, since the data's defaults may yet add to it.
    """
    refuse_unstorable("search.start_with", entries)
    dimensions = {name: each for side in sides for name, each in side.dimensions.items()}
    keys = {f"{side.side}.{name}": key for side in sides for name, key in side.keys.items()}
    starts = []
    for position, entry in enumerate(entries):
        with with_error_prefix(f"search.start_with[{position}]"):
            given = dict(_dotted(entry, dimensions))
            given |= {name: keys[name].check(name, value) for name, value in given.items() if name in keys}
            given = {name: as_declared(each, dimensions.get(name)) for name, each in given.items()}
            firsts = {name: value for side in sides if grid for name, value in side.first_point(given).items()}
            starts.append(plain(firsts | given))
    return starts


def check_start(start: Params, dimensions: Mapping[str, Dimension]) -> None:
    """Refuse an unknown key, and a prior-side value that K does not count."""
    for name, value in start.items():
        if name not in dimensions:
            remedy = suggestion(name, dimensions).strip() or "give the study's own keys under prior and posterior"
            raise SettingError(name, value, f"unknown key; {remedy}")
        if name.startswith("prior.") and value not in dimensions[name]:
            problem = f"the study declares {dimensions[name].written()}, and pays for nothing else; add it to {name}"
            raise SettingError(name, value, problem)


def _dotted(entry: Mapping[str, Any], dimensions: Mapping[str, Dimension], lead: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        if isinstance(value, dict) and f"{lead}{key}" not in dimensions:
            yield from _dotted(value, dimensions, f"{lead}{key}.")
        else:
            yield f"{lead}{key}", value

"""`chosen_on`: the data on which a study file's settings were chosen, and on which it therefore certifies nothing."""

import base64
import re
import zlib
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from pbtune.checks.footprints import Footprint
from pbtune.common.fields import setting
from pbtune.config.keys import read_section
from pbtune.errors import SettingError

_REMEDY = "`pbtune export --best` writes it; export the file again"
_OF_FORMAT_2 = ("sketch", "inputs")  # hashes of another kind, which are no longer compared
_LONGEST = 1 << 22


@dataclass(frozen=True, kw_only=True)
class ChosenOn:
    study: str = setting("", "The study that chose the settings. While it is at hand, more rows are compared.")
    sha256: str = setting("", "The hash of its data, as in its certificate.")
    rows: int = setting(1, "How many rows that data has.", ge=1)
    footprint: str | None = setting(None, "Hashes of its columns and of a sample of its rows, to know them elsewhere.")

    def read_footprint(self) -> Footprint | None:
        if self.footprint is None:
            return None
        content = zlib.decompressobj().decompress(base64.b64decode(self.footprint), _LONGEST)
        return TypeAdapter(Footprint).validate_json(content)


def footprint_text(footprint: Footprint) -> str:
    """Write a footprint as one word, so that it stays one line of a study file."""
    return base64.b64encode(zlib.compress(TypeAdapter(Footprint).dump_json(footprint.thinned()))).decode()


def read_chosen_on(given: Any) -> tuple[ChosenOn, ...]:
    if not isinstance(given, list | None):
        raise SettingError("chosen_on", given, f"it must be a list. {_REMEDY}")
    return tuple(_read_entry(f"chosen_on[{position}]", each) for position, each in enumerate(given or []))


def _read_entry(path: str, given: Any) -> ChosenOn:
    if isinstance(given, dict):
        given = {key: value for key, value in given.items() if key not in _OF_FORMAT_2}
    entry = read_section(ChosenOn, path, given)
    try:
        entry.read_footprint()
    except (ValueError, zlib.error) as error:
        raise SettingError(path, None, f"its footprint is damaged. {_REMEDY}") from error
    if not re.fullmatch("[0-9a-f]{64}", entry.sha256):
        raise SettingError(path, None, f"its sha256 is damaged. {_REMEDY}")
    return entry

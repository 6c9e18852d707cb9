"""`chosen_on`: the data on which a study file's settings were chosen, and on which it therefore certifies nothing."""

import re
from dataclasses import dataclass
from typing import Any

from pbtune.common.fields import setting
from pbtune.config.keys import read_section
from pbtune.data.row_sketch import BottomK, RowSketch
from pbtune.errors import SettingError

_HASHES = r"(distinct|repeated):((?:[0-9a-f]{13})*)"
_SKETCH = re.compile(f"{_HASHES}/{_HASHES}")


@dataclass(frozen=True, kw_only=True)
class ChosenOn:
    study: str = setting("", "The study that chose the settings. While its data is at hand, every row is compared.")
    sha256: str = setting("", "The hash of its data, as in its certificate.")
    rows: int = setting(1, "How many rows that data has.", ge=1)
    sketch: str | None = setting(None, "Hashes of a sample of its rows and columns, which recognise them elsewhere.")
    inputs: tuple[str, ...] = setting((), "The columns that those rows were hashed in, or the shape of a row.")

    @property
    def row_sketch(self) -> RowSketch | None:
        if not (found := _SKETCH.fullmatch(self.sketch or "")):
            return None
        return RowSketch(_bottom_k(found[1], found[2]), _bottom_k(found[3], found[4]))


def sketch_text(sketch: RowSketch) -> str:
    """Write the sketch as one word, so that it stays one line of a study file."""
    return "/".join(
        ("distinct:" if each.distinct else "repeated:") + "".join(f"{value:013x}" for value in each.smallest)
        for each in (sketch.rows, sketch.columns)
    )


def read_chosen_on(given: Any) -> tuple[ChosenOn, ...]:
    remedy = "`pbtune export --best` writes it; export the file again"
    if not isinstance(given, list | None):
        raise SettingError("chosen_on", given, f"it must be a list. {remedy}")
    entries = tuple(read_section(ChosenOn, f"chosen_on[{n}]", each) for n, each in enumerate(given or []))
    for position, each in enumerate(entries):
        if not re.fullmatch("[0-9a-f]{64}", each.sha256) or (each.sketch is not None and each.row_sketch is None):
            raise SettingError(f"chosen_on[{position}]", None, f"its sha256 or its sketch is damaged. {remedy}")
    return entries


def _bottom_k(kind: str, digits: str) -> BottomK:
    return BottomK(tuple(int(digits[at : at + 13], 16) for at in range(0, len(digits), 13)), kind == "distinct")

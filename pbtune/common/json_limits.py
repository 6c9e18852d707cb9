"""Parses JSON that a stranger may have written. Parsed, a file of tiny values takes over twenty times its size."""

import json
from pathlib import Path
from typing import Any

from pbtune.errors import DamagedFileError

MAX_JSON_BYTES = 128 << 20
MAX_JSON_VALUES = 5_000_000
MAX_JSON_KEYS = 1_000_000


def check_json_size(file: Path, origin: object) -> None:
    """Refuse a JSON file of a certificate folder that is too large to be read into memory."""
    if file.is_file() and (size := file.stat().st_size) > MAX_JSON_BYTES:
        raise DamagedFileError(origin, f"it has {size >> 20:,} MiB, and the limit is {MAX_JSON_BYTES >> 20} MiB")


def parse_json(stored: bytes, origin: object) -> Any:
    """Parse JSON, unless it holds too many values or keys. Those are counted by the marks beside them."""
    if sum(map(stored.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise DamagedFileError(origin, f"it holds more than {MAX_JSON_VALUES:,} values, the limit")
    if stored.count(b":") > MAX_JSON_KEYS:
        raise DamagedFileError(origin, f"it holds more than {MAX_JSON_KEYS:,} keys, the limit")
    try:
        return json.loads(stored)
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(origin, "it is not JSON") from error

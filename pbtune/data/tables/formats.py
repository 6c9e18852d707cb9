"""Tells which files and folders are tables, without loading any library.

A folder may hold Parquet parts, as Spark, Dask and pyarrow write them, or a saved Hugging Face Dataset.
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from pbtune.common.spelling import listed
from pbtune.errors import InputError

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_COMPRESSED = (".gz", ".bz2", ".xz")
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")  # recognised, to say how to convert them
PARQUET = (".parquet", ".pq", ".parq")
_REMARKS = (".md", ".json", ".crc")
_SPLIT = re.compile(r"(?<![a-z=])(train|test|val|dev(?![a-z]))")


def is_table(path: Path) -> bool:
    """Tell whether a folder holds a table, or a file is named like one."""
    if path.is_dir():
        is_dataset = (path / "dataset_info.json").is_file() and (path / "state.json").is_file()
        return is_dataset or is_dataset_dict(path) or bool(parquet_parts(path))
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED:
        return Path(path.stem).suffix.lower() in ("", *_TEXT, *_JSON_LINES)
    return suffix in (*_TEXT, *_JSON_LINES, ".zip", *PARQUET, *WORKBOOKS, *OTHER_SPREADSHEETS)


def is_json_lines(path: Path) -> bool:
    """Tell by its name whether a file is JSON Lines, which may be compressed."""
    unpacked = Path(path.stem) if path.suffix.lower() in (*_COMPRESSED, ".zip") else path
    return unpacked.suffix.lower() in _JSON_LINES


def is_dataset_dict(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() and not parquet_parts(folder)


def parquet_parts(folder: Path) -> list[Path]:
    """Return the folder's parts in the order of their numbers.

    There are none if the folder holds other data too, such as images.
    """
    parts = []
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if "=" in name or not name.startswith((".", "_"))]
        for path in (Path(place, name) for name in files if not name.startswith((".", "_"))):
            if (path.suffix or folder.suffix).lower() in PARQUET:
                parts.append(path)
            elif path.suffix.lower() not in _REMARKS:
                return []
    return sorted(parts, key=lambda path: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path)), path))


def require_one_table(folder: Path, parts: list[Path]) -> None:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose parts may hold deleted rows; export it as plain Parquet")
    splits = {str(_SPLIT.findall(name)[:1]): name for name in (str(part.relative_to(folder)).lower() for part in parts)}
    if len(splits) > 1:
        raise InputError(
            f"{folder} seems to hold several splits ({listed(list(splits.values()))}); give each a folder of its own, "
            "and name those as data.source and data.test"
        )


def partition_values(folder: Path, part: Path) -> dict[str, str]:
    """Return the columns that Hive's layout keeps in the names of folders, as in year=2024."""
    pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1] if "=" in name)
    return {unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, value in pairs}

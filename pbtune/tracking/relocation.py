"""Tells an MLflow database where its artifacts are after a move.

MLflow stores absolute places, and has no call that changes one. Changing them in the database keeps every id, note
and registered model, which making the experiment anew would not.
"""

import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from sqlalchemy import column, create_engine, func, or_, table

from pbtune.tracking.address import ARTIFACTS

_PLACES = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}


def workspace_folder(location: str) -> Path | None:
    """The folder that an experiment's artifact location names, if that lies in some workspace."""
    address = urlparse(location)
    folder = Path(url2pathname(address.path))
    return folder if address.scheme == "file" and folder.parent.name == ARTIFACTS else None


def relocate(uri: str, location: str, folder: Path) -> None:
    """Points all that lay below `location` to `folder`, which first gets the files that were left behind."""
    if (left := workspace_folder(location)) and left.is_dir():
        shutil.copytree(left, folder, dirs_exist_ok=True, copy_function=_copy_if_missing)
    engine = create_engine(uri)
    try:
        with engine.begin() as database:
            for name, fields in _PLACES.items():
                for place in (rows := table(name, *map(column, fields))).columns:
                    is_below = or_(place == location, place.startswith(f"{location}/", autoescape=True))
                    moved = func.replace(place, location, folder.as_uri())
                    database.execute(rows.update().where(is_below).values({place: moved}))
    finally:
        engine.dispose()


def _copy_if_missing(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copy2(source, target)

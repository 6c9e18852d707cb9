"""Tells an MLflow database where its artifacts are after a move.

MLflow stores absolute places, and has no call that changes one. Changing them in the database keeps every id, note
and registered model, which making the experiment anew would not. This is the only file that knows MLflow's tables.
"""

import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import ViewType
from sqlalchemy import column, create_engine, func, or_, table

from pbtune.tracking.address import ARTIFACTS

_PLACES = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}


def workspace_folder(location: str) -> Path | None:
    """Return the folder that an experiment's artifact location names, if that lies in some workspace."""
    address = urlparse(location)
    folder = Path(url2pathname(address.path))
    return folder if address.scheme == "file" and folder.parent.name == ARTIFACTS else None


def follow_workspace(client: MlflowClient, workspace: Path) -> None:
    """Point the experiments in a workspace's own database to the folders that have come along with it.

    Others may keep their artifacts anywhere, also on a disk that is away just now. So a folder that is nowhere counts
    as moved only if one that lay beside it has arrived.
    """
    home, experiments = workspace / ARTIFACTS, client.search_experiments(ViewType.ALL, max_results=50_000)
    places = {each.artifact_location: workspace_folder(each.artifact_location) for each in experiments}
    away = {location: old for location, old in places.items() if old and old.parent != home}
    arrived = {old for old in away.values() if (home / old.name).exists()}
    for location, old in away.items():
        if old in arrived or (not old.exists() and old.parent in {each.parent for each in arrived}):
            relocate(client.tracking_uri, location, home / old.name)


def relocate(uri: str, location: str, folder: Path) -> None:
    """Point all that lay below `location` to `folder`, which first gets the files that were left behind."""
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

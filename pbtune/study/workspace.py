"""`list` and `delete`: the studies of a workspace."""

import os
import shutil
from pathlib import Path
from typing import Any

from pbtune.common.logs import note_once
from pbtune.errors import InputError, PbtuneError
from pbtune.report.listing import Ranking, rankings
from pbtune.report.view import StudyView
from pbtune.store.codec import content_of
from pbtune.store.locations import open_storage
from pbtune.store.study_store import StudyStore, studies_in
from pbtune.tracking.address import DATABASE, checked_uri, embedded_uri, mlflow_environment, mlflow_is_installed


def list_studies(workspace: str | Path = "runs") -> list[dict[str, Any]]:
    """List a workspace's studies, the best of each data set first.

    Args:
        workspace: The folder that holds them, or `s3://BUCKET/PREFIX`.

    Returns:
        For each its `name`, `data`, `loss`, `state`, `standing` in words, `estimate`, certified `bound`, first few
        `claims` in words, which `opening` it is, the ids of its `warnings`, the `settings` in which it differs from
        the others, and the `unread_columns` that another of them reads.

    Example:
        >>> best = pbtune.list_studies("runs")[0]["name"]
    """
    return [content_of(each) for ranking in rankings_in(workspace) for each in ranking.studies]


def rankings_in(workspace: str | Path) -> list[Ranking]:
    place, views = open_storage(workspace), []
    if not place.exists(""):
        raise InputError(f"there is no workspace {workspace}; name one with --workspace. `pbtune run` makes it.")
    for store in studies_in(place):
        try:
            views.append(StudyView.of(store))
        except PbtuneError as error:
            note_once(f"{store.folder_name} is left out: {error}")
    return rankings(views)


def delete(path: str | Path, *, tracking_uri: str | None = None) -> None:
    """Remove a study and its MLflow runs. The ledger still knows which rows it read, and registered versions stay.

    Args:
        path: The study's folder, or `s3://BUCKET/PREFIX/NAME`.
        tracking_uri: The MLflow that holds its runs. By default, the study's last or the workspace's store.

    Example:
        >>> pbtune.delete("runs/wide")
    """
    from pbtune.study.known_rows import open_ledger

    store = StudyStore.open(path)
    workspace, local = store.workspace, store.storage.local_root()
    with store.driving():
        while not open_ledger(workspace).save():  # a study of an earlier format is not in it yet
            pass
        uri = checked_uri(tracking_uri) or store.progress().tracking_uri
        if uri is None and (local.parent / DATABASE).exists():
            uri = embedded_uri(local.parent)
        if uri and mlflow_is_installed():
            os.environ.update(mlflow_environment(uri))
            from pbtune.tracking.deletion import delete_runs

            delete_runs(store, uri)
    workspace.remove(store.folder_name)
    shutil.rmtree(local, ignore_errors=True)  # a bucket's local copies
    if workspace.exists(store.folder_name):
        raise PbtuneError(f"{store.location} could not be removed whole; check its permissions")

"""The studies of a workspace: lists them, compares them on a page or in a table, and deletes them."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pbtune.common.logs import note_once
from pbtune.common.spelling import one_line
from pbtune.errors import InputError, PbtuneError
from pbtune.report.listing import Ranking, rankings
from pbtune.report.summary import Summary, summarise
from pbtune.report.summary_files import write_summary_file
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.codec import content_of
from pbtune.store.disk import write_bytes
from pbtune.store.locations import is_bucket, open_storage
from pbtune.store.study_store import StudyStore, studies_in
from pbtune.study.results import Study
from pbtune.tracking.address import (
    ARTIFACTS,
    DATABASE,
    checked_uri,
    embedded_uri,
    mlflow_environment,
    mlflow_is_installed,
)

Studies = str | Path | Study | Sequence[str | Path | Study]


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


def stores_of(studies: Studies) -> list[StudyStore]:
    """Open each of these studies once. A workspace stands for all of its studies.

    What merely lies beside a given study is passed over, so that a shell's `runs/*` works.
    """
    listed = [studies] if isinstance(studies, str | Path | Study) else studies
    found: dict[str, StudyStore] = {}
    others = []
    for place in (each.path if isinstance(each, Study) else each for each in listed):
        stores = _studies_at(place)
        found |= {store.location: store for store in stores}
        others += [] if stores else [place]
    for place in others:
        path = Path(place).absolute()
        if not (path.exists() and any(Path(each).parent == path.parent.resolve() for each in found)):
            StudyStore.open(place)  # which says what is wrong with it
        if path.is_dir() and path.name != ARTIFACTS:
            note_once(f"{one_line(str(place))} is left out: it has no {layout.MANIFEST}")
    if not found:
        raise InputError("give at least one study")
    return list(found.values())


def _studies_at(place: str | Path) -> list[StudyStore]:
    if not is_bucket(place) and not Path(place).is_dir():
        return []
    storage = open_storage(place)
    return [StudyStore(storage)] if storage.exists(layout.MANIFEST) else studies_in(storage)


def write_report(studies: Studies, out: str | Path = "report.html") -> Path:
    """Write one self-contained HTML page for a study, or for several side by side.

    Args:
        studies: A study, its folder or a workspace; or several of these.
        out: The file to write.

    Returns:
        That file.

    Example:
        >>> pbtune.write_report("runs", "compared.html")
    """
    from pbtune.report.page import render_page

    write_bytes(Path(out), render_page([StudyView.of(store) for store in stores_of(studies)]).encode())
    return Path(out)


def write_summary(studies: Studies, out: str | Path, *, by: str | Sequence[str] = ()) -> Path:
    """Write the mean and the standard deviation of finished studies' bounds. A mean is no certificate.

    Args:
        studies: Studies, their folders or a workspace. Those that differ only in their seed share a row.
        out: A .csv, .md or .tex file.
        by: Dotted keys, with a row for each of their values. If trials vary in one, the table has their scores.

    Returns:
        That file.

    Example:
        >>> pbtune.write_summary(["runs/a-seed0", "runs/a-seed1"], "table.tex", by="posterior.objective")
    """
    write_summary_file(summary_of(studies, by), Path(out))
    return Path(out)


def summary_of(studies: Studies, by: str | Sequence[str] = ()) -> Summary:
    keys = [key.strip() for text in ([by] if isinstance(by, str) else by) for key in text.split(",")]
    return summarise(stores_of(studies), keys)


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

"""The artifacts of the certificate's run: the folder, the same as one zip, the report, the figures and the settings."""

from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient

from pbtune.bundle.archive import ARCHIVE, REPORT, write_archive
from pbtune.store import layout
from pbtune.store.certificates import Certificate

SOURCES = (layout.SETTINGS, layout.BUNDLE, layout.FIGURES)


def report_in(root: Path) -> Path | None:
    """The report that was stored with the figures of the study at `root`."""
    return report if (report := root / layout.FIGURES / REPORT).is_file() else None


def artifacts_of(root: Path, certificate: Certificate, scratch: Path) -> dict[str, Path]:
    """Each file by its name in MLflow. The zip is written in `scratch`."""
    report = report_in(root)
    write_archive(scratch / ARCHIVE, root / layout.BUNDLE, certificate.files, report)
    found = (path for name in SOURCES for path in (root / name, *sorted((root / name).rglob("*"))))
    files = {REPORT if path == report else path.relative_to(root).as_posix(): path for path in found if path.is_file()}
    return files | {ARCHIVE: scratch / ARCHIVE}


def lacking(client: MlflowClient, run: str, files: dict[str, Path]) -> dict[str, Path]:
    """Those that the run does not have, or has in another size."""
    folders = {name.rpartition("/")[0] for name in files}
    sizes = dict(_listed(client, run, folders))
    return {
        name: path
        for name, path in files.items()
        if name not in sizes or sizes[name] not in (None, path.stat().st_size)
    }


def _listed(client: MlflowClient, run: str, folders: set[str]) -> Iterator[tuple[str, int | None]]:
    for folder in folders:
        yield from (
            (each.path, each.file_size) for each in client.list_artifacts(run, folder or None) if not each.is_dir
        )

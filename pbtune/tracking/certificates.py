"""Which certificate a run holds, and the files that go to it.

Each certificate has a run of its own, so a version that was registered from a run stays the same network.
"""

import json
import shutil
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from pbtune.certificate.archive import ARCHIVE, REPORT, write_archive
from pbtune.certificate.folder import check_files
from pbtune.common.hashing import file_digest
from pbtune.errors import StorageError
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.disk import scratch_folder
from pbtune.tracking.runs import CERTIFICATE_TAG, ROUND_TAG, bound_tag

_RECORD = f"{layout.CERTIFICATE_FOLDER}/{layout.CERTIFICATE}"


def certificate_id(root: Path) -> str:
    """Identify the certificate below `root` by its certificate.json, which has the hashes of all its other files."""
    return _short_digest(root / _RECORD)


def report_id(root: Path) -> str:
    """Identify the study's stored report, which is written again when a warning arises."""
    report = root / layout.FIGURES / REPORT
    return _short_digest(report) if report.is_file() else "none"


def staged_artifacts(root: Path, certificate: Certificate, identity: str, scratch: Path) -> dict[str, Path]:
    """Copy the certificate and its report to `scratch`, and return each file by its name in MLflow.

    A driver may replace the study's folder during the upload, and no run may get files of two certificates.
    """
    folder = shutil.copytree(root / layout.CERTIFICATE_FOLDER, scratch / layout.CERTIFICATE_FOLDER)
    if (root / layout.FIGURES).is_dir():
        shutil.copytree(root / layout.FIGURES, scratch / layout.FIGURES)
    if {certificate_id(scratch), certificate_id(root)} != {identity}:
        raise StorageError("the study got a new certificate while the last was being copied")
    check_files(folder.resolve(), certificate.files)
    report = None
    if (scratch / layout.FIGURES / REPORT).is_file():
        report = (scratch / layout.FIGURES / REPORT).rename(scratch / REPORT)
    shutil.copy(folder / layout.SETTINGS, scratch)
    write_archive(scratch / ARCHIVE, folder, certificate.files, report)
    return {path.relative_to(scratch).as_posix(): path for path in sorted(scratch.rglob("*")) if path.is_file()}


def report_artifacts(files: dict[str, Path]) -> dict[str, Path]:
    """Select the files that change with the report: itself, its figures and the zip."""
    own = (REPORT, ARCHIVE, layout.FIGURES)
    return {name: path for name, path in files.items() if name.partition("/")[0] in own}


def identifying_tags(client: MlflowClient, run: Run) -> dict[str, str]:
    """Find out which certificate a run of formats 1 or 2 holds, from its artifacts, since it has no tag that says so.

    A run that has lost them gets an id that no certificate has, and so is never given another network's files.
    """
    if _RECORD not in {each.path for each in client.list_artifacts(run.info.run_id, layout.CERTIFICATE_FOLDER)}:
        return {CERTIFICATE_TAG: run.info.run_id}
    with scratch_folder() as scratch:
        record = Path(client.download_artifacts(run.info.run_id, _RECORD, str(scratch)))
        identity = _short_digest(record)
        try:
            stated = json.loads(record.read_bytes())
        except ValueError:
            return {CERTIFICATE_TAG: run.info.run_id}
    tags = {CERTIFICATE_TAG: identity, ROUND_TAG: str(stated["rounds"])}
    return tags | bound_tag(stated["bound"], stated["clip"])


def _short_digest(file: Path) -> str:
    return file_digest(file)[:16]

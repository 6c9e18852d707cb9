"""The source of the release of format 1, taken from git, for measuring today's beside it."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASE = "641da71"


def unpack_release(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        raise SystemExit(f"this checkout lacks the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder

"""A virtual environment that holds only some distributions and what they require, linked from this one."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement


def bare_environment(home, requirements, wheels=()):
    """Returns the variables under which its `python` runs. It needs no network."""
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    waiting, seen = list(map(Requirement, requirements)), set()
    while waiting:
        wanted = waiting.pop()
        found = importlib.metadata.distribution(wanted.name)
        assert wanted.specifier.contains(found.version, prereleases=True)
        if (key := (found.name, *wanted.extras)) not in seen:
            seen.add(key)
            for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / name).exists():
                    (packages / name).symlink_to(found.locate_file(name))
            for each in map(Requirement, found.requires or ()):
                if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                    waiting.append(each)
    if wheels:
        install = ["install", "--quiet", "--no-index", "--no-compile", "--target", packages, *wheels]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return variables | {"PATH": f"{home / 'bin'}:{os.defpath}"}

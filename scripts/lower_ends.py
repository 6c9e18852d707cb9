"""Prints pip constraints that hold each dependency at the lower end of its range in pyproject.toml."""

import re
import tomllib
from pathlib import Path

_RANGE = re.compile(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)")


def lower_ends(pyproject: Path) -> dict[str, str]:
    """Return the lower end of each dependency that a user may install. The developers' tools stay at their newest."""
    project = tomllib.loads(pyproject.read_text())["project"]
    extras = [each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group]
    requirements = project["dependencies"] + extras
    ends = {match[1]: match[2] for match in map(_RANGE.match, requirements) if match}
    if open_ended := [each for each in requirements if re.split(r"[^\w.-]", each)[0] not in ends]:
        raise SystemExit(f"{pyproject}: no lower end for {', '.join(open_ended)}")
    return ends


if __name__ == "__main__":
    for name, version in lower_ends(Path(__file__).parents[1] / "pyproject.toml").items():
        print(f"{name}=={version}")
    print("starlette<1")  # the oldest MLflow cannot serve a model with a newer one, and does not say so

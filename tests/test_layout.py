"""What docs/architecture.md says of the source."""

import inspect
import re
import subprocess
import sys

import pytest

import pbtune
from tests.support import ROOT

SOURCE = ROOT / "pbtune"


def test_the_architecture_page_names_real_files_and_every_package():
    page = (ROOT / "docs" / "architecture.md").read_text()
    named = re.findall(r"`(\w+/[\w/]+\.py)(?::(\w+))?`", page)
    assert len(named) > 20
    assert [(file, name) for file, name in named if not re.search(rf"\b{name}", (SOURCE / file).read_text())] == []
    assert [path.parent.name for path in SOURCE.glob("*/__init__.py") if f"`{path.parent.name}`" not in page] == []


@pytest.mark.parametrize("name", [name for name in pbtune.__all__ if not name.endswith("Error")])
def test_a_public_docstring_gives_arguments_and_an_example(name):
    thing = getattr(pbtune, name)
    described = thing.__doc__.partition("Args:")[2].partition("Example:")[0]
    assert [each for each in inspect.signature(thing).parameters if not re.search(rf"\b{each}[:,]", described)] == []
    assert ">>>" in thing.__doc__


def test_certification_needs_no_study_and_only_a_draw_needs_torch():
    modules = [f"pbtune.certification.{path.stem}" for path in (SOURCE / "certification").glob("[a-z]*.py")]
    modules.remove("pbtune.certification.drawn")
    program = f"import sys; sys.modules.update(torch=None, pydantic=None); import {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", program], check=True)

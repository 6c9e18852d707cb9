"""Every documented function, flag and key of each release is still there, with its arguments and defaults."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer.main

import pbtune
from pbtune.cli.main import app
from pbtune.config.keys import keys_of
from pbtune.config.spec import SECTIONS, read_spec

RELEASES = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("format-*/interface.json"))]


def released(part):
    return [entry for release in RELEASES for entry in release[part].items()]


@pytest.mark.parametrize(("name", "arguments"), released("arguments"))
def test_a_function_takes_the_arguments_that_it_took(name, arguments):
    now = [
        ("*" if each.kind == each.KEYWORD_ONLY else "")
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(resolve_name(name)).parameters.values()
    ]
    assert [each for each in now if each in arguments] == arguments
    assert all(each.startswith("*") and "=" in each for each in now if each not in arguments)


def test_the_errors_are_the_kinds_that_they_were():
    assert resolve_name("pbtune.errors:InputError") is pbtune.InputError
    assert {pbtune.PbtuneError, ValueError} <= set(pbtune.InputError.__mro__)
    assert issubclass(pbtune.VerificationError, pbtune.PbtuneError)


@pytest.mark.parametrize(("command", "flags"), released("flags"))
def test_a_command_takes_the_flags_that_it_took(command, flags):
    options = typer.main.get_command(app).commands[command].params
    assert set(flags) <= {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


# A new study can no longer choose the rules of an earlier release.
KEPT_KEYS = [(path, values) for path, values in released("defaults_and_choices") if not path.startswith("versions.")]


@pytest.mark.parametrize(("path", "values"), KEPT_KEYS)
def test_a_key_keeps_its_default_and_its_choices(path, values):
    section, name = path.split(".")
    key = keys_of(SECTIONS[section])[name]
    assert json.loads(json.dumps(key.default)) == values[0]
    assert [key.check(path, choice) for choice in values[1:]] == values[1:]


def test_a_study_file_may_spell_out_every_released_key():
    document = {"name": "s", "seed": 1, "task": "regression"}
    for path, (default, *_) in released("defaults_and_choices"):
        section, name = path.split(".")
        document.setdefault(section, {})[name] = default
    document["data"]["source"] = "table.csv"
    assert read_spec(document).written()["prior"].items() >= document["prior"].items()

"""The container recipes are safe by default, and agree with the image and with the commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from pbtune.cli.main import app
from pbtune.config.document import read_document
from tests.support import ROOT

SECRETS = {"RAY_AUTH_TOKEN": "a-token", "POSTGRES_PASSWORD": "a-password"}


def compose_config(secrets):
    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(program[0]) and not subprocess.run([*program, "version"], capture_output=True).returncode:
            options = ["-f", ROOT / "docker/compose.yaml", "--env-file", os.devnull, "--profile", "cpu"]
            environment = {name: value for name, value in os.environ.items() if name not in SECRETS} | secrets
            return subprocess.run(
                [*program, *options, "config", "--format", "json"], env=environment, capture_output=True
            )
    return pytest.skip("Docker Compose is not installed")


def test_the_compose_file_publishes_on_loopback_only_and_every_node_needs_the_token():
    services = json.loads(compose_config(SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {services[name]["environment"]["RAY_AUTH_TOKEN"] for name in ("head", "worker", "cpu-worker")} == {"a-token"}


def test_each_nodes_object_store_fits_in_its_shared_memory():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    for node in (services[name] for name in ("head", "worker", "cpu-worker")):
        [store] = re.findall(r"--object-store-memory (\d+)", node["command"])
        assert int(store) < int(node["shm_size"].removesuffix("gb")) * 2**30


@pytest.mark.parametrize("absent", SECRETS)
def test_there_is_no_default_secret(absent):
    done = compose_config({name: value for name, value in SECRETS.items() if name != absent})
    assert done.returncode
    assert absent.encode() in done.stderr


def test_the_rayjob_matches_the_images_ray_and_has_its_token_on():
    [pinned] = re.findall(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    cluster = read_document(ROOT / "docker/rayjob.yaml")["spec"]["rayClusterSpec"]
    assert (cluster["rayVersion"], cluster["authOptions"]["mode"]) == (pinned, "token")


def test_the_rayjobs_command_is_one_that_pbtune_takes_and_resumes_from_a_bucket():
    entrypoint = read_document(ROOT / "docker/rayjob.yaml")["spec"]["entrypoint"]
    _, action, study, *options = shlex.split(entrypoint.replace("/opt/pbtune", shlex.quote(str(ROOT))))
    parsed = get_command(app).commands[action].make_context(action, [study, *options]).params
    assert read_document(Path(study))
    assert parsed["resume"] and str(parsed["workspace"]).startswith("s3:")

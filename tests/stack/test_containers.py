import json
import os
import shutil
import subprocess

import pytest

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


def test_the_compose_file_publishes_on_loopback_only_and_gives_workers_a_gpu():
    services = json.loads(compose_config(SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {services[name]["environment"]["RAY_AUTH_TOKEN"] for name in ("head", "worker", "cpu-worker")} == {"a-token"}
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


@pytest.mark.parametrize("absent", SECRETS)
def test_there_is_no_default_secret(absent):
    done = compose_config({name: value for name, value in SECRETS.items() if name != absent})
    assert done.returncode
    assert absent.encode() in done.stderr


def test_the_rayjob_matches_the_tested_ray_and_has_its_token_on():
    import ray

    cluster = read_document(ROOT / "docker/rayjob.yaml")["spec"]["rayClusterSpec"]
    assert (cluster["rayVersion"].split(".")[:2], cluster["authOptions"]["mode"]) == (
        ray.__version__.split(".")[:2],
        "token",
    )

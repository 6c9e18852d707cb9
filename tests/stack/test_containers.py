import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from pbtune.config.document import read_document
from tests.support import ROOT, invoke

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


def test_one_service_builds_the_image_and_only_the_head_has_the_workspace():
    services = json.loads(compose_config(SECRETS).stdout)["services"]
    ours = {name: service for name, service in services.items() if service["image"].startswith("pbtune:")}
    assert [name for name, service in ours.items() if "build" in service] == ["head"]
    assert {service["pull_policy"] for service in ours.values()} == {"never"}
    mounts = [(name, volume["source"]) for name, service in ours.items() for volume in service.get("volumes", [])]
    assert [name for name, source in mounts if source == "workspace"] == ["head"]


def test_one_worker_has_every_gpu():
    worker = json.loads(compose_config(SECRETS).stdout)["services"]["worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["count"] in (-1, "all")
    assert worker["container_name"] == "pbtune-worker"


def test_the_rayjob_matches_the_images_ray_and_has_its_token_on():
    [pinned] = re.findall(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    cluster = read_document(ROOT / "docker/rayjob.yaml")["spec"]["rayClusterSpec"]
    assert (cluster["rayVersion"], cluster["authOptions"]["mode"]) == (pinned, "token")


def test_the_rayjob_resumes_from_a_bucket_and_holds_no_credentials():
    job = read_document(ROOT / "docker/rayjob.yaml")["spec"]
    program, action, study, *options = shlex.split(job["entrypoint"])
    assert (program, action, (ROOT / study.removeprefix("/opt/pbtune/")).is_file()) == ("pbtune", "run", True)
    assert options[options.index("--workspace") + 1].startswith("s3://")
    assert "--resume" in options
    known = invoke("run", "--help")
    assert [each for each in options if each.startswith("--") and each not in known] == []
    head = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    assert head["envFrom"][0]["secretRef"]["name"] == "pbtune-bucket"
    assert not re.search("AWS_|volume|fsGroup", json.dumps(job))

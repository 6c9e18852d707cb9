"""pbtune's own Ray listens on loopback alone, contacts nothing else, and leaves nothing behind."""

import os
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

from benchmarks import probed_study
from pbtune.config.document import overridden
from pbtune.execution.embedded_ray import own_cpus
from tests.stack.services import is_alive, kill_tree, wait_for
from tests.support import write_study

LOCAL_NAMES = {"127.0.0.1", "::1", "localhost", os.uname().nodename}

# Notes every address that a Python process names, and lets only loopback through.
WATCHER = f"""
import os, sys

def watch(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
    host = arguments[0] if event == "socket.getaddrinfo" else address[0] if isinstance(address, tuple) else None
    if host:
        note("hosts", host)
        if host not in {LOCAL_NAMES}:
            raise OSError("not loopback")

def note(name, line):
    with open(os.path.join(os.environ["WATCH_FOLDER"], name), "a") as file:
        print(line, file=file)

note("watched", os.getpid())
sys.addaudithook(watch)
"""

# Ray reads some of its settings when it is imported, which a host program may have done long before.
HOST = """
import os
import ray.tune, pbtune

pbtune.run("study.yaml")
assert not [name for name in os.environ if name.startswith(("RAY_AUTH", "RAY_TMPDIR"))]
"""

NOTING_THE_HOME = "import sitecustomize; sitecustomize.note('homes', os.environ['HOME'])"


def is_loopback(text):
    address = ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_ray_and_mlflow_stay_on_loopback_and_leave_nothing_behind(tmp_path):
    """No switch is inherited here, so a lapse would show. The watcher stops any call before it leaves."""
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    (home := tmp_path / "home").mkdir()
    switches = ("RAY_", "MLFLOW_", "PYTEST", "CI")
    bare = {name: value for name, value in os.environ.items() if not name.startswith(switches)}
    bare |= {"HOME": str(home), "WATCH_FOLDER": str(tmp_path)}
    bare |= {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])}
    # Two priors, and as many trials at a time as fit, which is the default.
    settings = overridden(probed_study.STUDY, {"posterior.lr": 1e-4}) | {"search": {"sampler": "grid"}}
    study = write_study(probed_study.write_inputs(tmp_path / "study"), settings)
    (study.parent / "slow.py").write_text(probed_study.MODEL + NOTING_THE_HOME)
    probe = probed_study.Probe(tmp_path / "probe")
    probe.hold(study.parent / "runs" / "study")

    driver = psutil.Popen([sys.executable, "-c", HOST], cwd=study.parent, env=bare | probe.environment)
    sockets, pythons, environments = [], set(), {}
    try:
        wait_for(lambda: probe.held() == min(2, own_cpus()), "trials side by side", process=driver)
        processes = [driver, *driver.children(recursive=True)]
        for process in processes:
            with suppress(psutil.Error):
                sockets += process.net_connections()
                environments[" ".join(process.cmdline()[:4])] = process.environ()
                if process.exe() == driver.exe():
                    pythons.add(str(process.pid))
        probe.release()
        assert driver.wait() == 0
    finally:
        kill_tree(driver)

    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    connected = {each.raddr.ip for each in sockets if each.raddr}
    assert listening and connected
    assert [address for address in listening | connected if not is_loopback(address)] == []
    assert pythons <= set((tmp_path / "watched").read_text().split())
    assert set((tmp_path / "hosts").read_text().split()) <= LOCAL_NAMES
    [mlflow] = [each for name, each in environments.items() if "pbtune.tracking" in name]
    assert (mlflow["MLFLOW_DISABLE_TELEMETRY"], mlflow["MLFLOW_MODEL_CATALOG_URI"]) == ("true", "")
    [head] = [each for name, each in environments.items() if "gcs_server" in name]
    assert (head["RAY_USAGE_STATS_ENABLED"], head["RAY_AUTH_MODE"]) == ("0", "token")
    assert set((tmp_path / "homes").read_text().split()) == {str(home)}, "the model must find the user's caches"

    wait_for(lambda: not any(map(is_alive, processes)), "Ray's processes to end", seconds=20)
    assert not Path(head["RAY_TMPDIR"]).exists()
    assert not any(home.glob("*ray*"))

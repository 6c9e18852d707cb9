"""A real SLURM of two nodes on this machine, with its own key, ports and state."""

import getpass
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.stack.services import BIN, kill_tree, reserved_port, wait_for
from tests.support import ROOT

NODES = {"one": "127.0.0.2", "two": "127.0.0.3"}
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
_PATH = os.pathsep.join([str(BIN), os.environ["PATH"], "/usr/sbin"])
# Each node claims 8 CPUs and 2 GPUs, so that a job can have less than a node. A requeued job waits out cred_expire.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/%n
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, home):
        self.home = home
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        self.environment = inherited | {"SLURM_CONF": str(home / "slurm.conf"), "PATH": _PATH}

    def call(self, *command, environment=None, **options):
        environment = self.environment | (environment or {})
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, options, arguments, folder, environment=None):
        """Submits the repository's script from `folder`, where its output goes too. Returns the job's id."""
        command = ["sbatch", "--parsable", "--mem", "1000", *options, ROOT / "slurm/study.sbatch", *arguments]
        return self.call(*command, cwd=folder, environment=environment)

    def job(self, job):
        return dict(re.findall(r"(\w+)=(\S+)", self.call("scontrol", "show", "job", job)))

    def is_idle(self):
        return not self.call("squeue", "--noheader")


@contextmanager
def _resolving_addresses():
    """SLURM resolves no address, not even a numeric one, in a network that has only 127.0.0.1."""
    try:
        socket.getaddrinfo("127.0.0.1", 1, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
    except socket.gaierror:
        address = ["127.0.0.2/8", "dev", "lo"]
        subprocess.run(["ip", "address", "add", *address], check=True)
        try:
            yield
        finally:
            subprocess.run(["ip", "address", "delete", *address], check=True)
    else:
        yield


def _configure(home):
    host, node_lines, gpu_lines = socket.gethostname().partition(".")[0], [], []
    for name, address in NODES.items():
        (home / name).mkdir()
        for number in range(2):
            (home / name / f"gpu{number}").touch()
        node_lines += [
            f"NodeName={name} NodeHostname={host} NodeAddr={address} Port={reserved_port()} "
            "CPUs=8 RealMemory=8000 Gres=gpu:2"
        ]
        gpu_lines += [f"NodeName={name} Name=gpu File={home}/{name}/gpu[0-1]\n"]
    values = {"host": host, "port": reserved_port(), "user": getpass.getuser(), "nodes": "\n".join(node_lines)}
    (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home, **values))
    (home / "gres.conf").write_text("".join(gpu_lines))
    (home / "state").mkdir()
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(secrets.token_bytes(128))


@contextmanager
def slurm_cluster():
    if absent := [each for each in _PROGRAMS if not shutil.which(each, path=_PATH)]:
        pytest.skip(f"SLURM is not installed: there is no {absent[0]}")
    if os.geteuid():
        pytest.skip("SLURM's daemons need root")
    with ExitStack() as cleanup:
        cleanup.enter_context(_resolving_addresses())
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory("", "slurm", "/tmp", True)))
        home.chmod(0o755)
        _configure(home)
        slurm = Slurm(home)

        def start(name, *command):
            with (home / f"{name}.log").open("w") as log:
                daemon = subprocess.Popen(command, env=slurm.environment, stdout=log, stderr=log, cwd=home)
            cleanup.callback(lambda: print(f"{name}:", (home / f"{name}.log").read_text()[-3000:]))
            cleanup.callback(kill_tree, daemon)
            return daemon

        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        munge = start("munge", "munged", "-F", "-f", *(f"--{flag}={home}/munge.{end}" for flag, end in files.items()))
        wait_for((home / "munge.socket").exists, "munge", process=munge)
        controller = start("controller", "slurmctld", "-D")
        for name in NODES:
            start(name, "slurmd", "-D", "-N", name)
        wait_for(lambda: slurm.call("sinfo", "--noheader", "--format", "%D %t") == "2 idle", "SLURM", 60, controller)
        try:
            yield slurm
        finally:  # a job's processes are not the daemons' children
            slurm.call("scancel", "--partition", "all")
            wait_for(slurm.is_idle, "the jobs to end")

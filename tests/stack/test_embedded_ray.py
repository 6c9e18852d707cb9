"""An embedded Ray starts only what a study needs."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support import ROOT, blobs, command, tiny, write_study

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")]

WITNESS = """
import json, os, sys, psutil, torch

class Net(torch.nn.Linear):
    def forward(self, rows):
        if "RAY_RAYLET_PID" in os.environ and self.training:
            driver = psutil.Process(int(os.environ["RAY_RAYLET_PID"])).parent()
            seen = {
                "parent": psutil.Process().parent().cmdline(),
                "services": [" ".join(each.cmdline()[:3]) for each in driver.children()],
                "compiler": "torch._dynamo" in sys.modules,
                "home": os.environ["HOME"],
            }
            with open(os.environ["WITNESS"], "w") as file:
                json.dump(seen, file)
        return super().forward(rows)
"""


def test_what_the_fork_server_imports_brings_neither_ray_nor_a_thread():
    from pbtune.execution.ray_forks import IMPORTED

    installed = [name for name in IMPORTED if find_spec(name)]
    program = f"import sys, threading, {', '.join(installed)}; print('ray' in sys.modules, threading.active_count())"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split() == ["False", "1"]


def test_workers_are_forked_and_unused_services_never_start(tmp_path):
    (tmp_path / "net.py").write_text(WITNESS)
    np.savez(tmp_path / "blobs.npz", **dict(zip("xy", blobs(), strict=True)))
    write_study(tmp_path / "s.yaml", tiny(data__source="blobs.npz", prior__model="net.py:Net"))
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"WITNESS": str(tmp_path / "seen.json"), "PYTHONPATH": path}
    done = command("run", "s.yaml", "--no-mlflow", cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stderr
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert any(each.endswith("fork_server.py") for each in seen["parent"])
    assert any("raylet" in each for each in seen["services"])
    assert [each for each in seen["services"] if "monitor.py" in each or "dashboard.py" in each] == []
    assert (seen["compiler"], seen["home"]) == (False, os.environ["HOME"])

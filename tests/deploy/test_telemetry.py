import os
import subprocess
import sys
from pathlib import Path

import pbtune

SOURCE = Path(pbtune.__file__).parent


def test_onnx_runtime_finds_its_telemetry_off_when_it_is_imported(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os\nprint(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    program = "from pbtune.common.telemetry import onnx_runtime; onnx_runtime()"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert printed.strip() == "1"


def test_nothing_else_imports_onnx_runtime():
    ways = ("import onnxruntime", "from onnxruntime")
    importers = [path.name for path in SOURCE.rglob("*.py") if any(way in path.read_text("utf-8") for way in ways)]
    assert importers == ["telemetry.py"]

"""The one place that imports ONNX Runtime, which would otherwise send telemetry to Microsoft."""

import os
from typing import Any


def onnx_runtime() -> Any:
    """Import ONNX Runtime with its telemetry off. It reads the variable when it is first imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime

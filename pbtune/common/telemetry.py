"""Keeps ONNX Runtime and MLflow from calling home. ONNX Runtime is imported nowhere else."""

import os
from typing import Any


def onnx_runtime() -> Any:
    """Import ONNX Runtime with its telemetry off. It reads the variable when it is first imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def switch_off_mlflows_own_calls() -> None:
    """Keep MLflow from reporting its use and fetching its catalogue of models. Call this before importing it."""
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", MLFLOW_DISABLE_AGENT_HINT="true")

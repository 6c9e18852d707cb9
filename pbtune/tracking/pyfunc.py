"""Lets mlflow.pyfunc.load_model serve a bundle."""

from typing import Any

import numpy as np

import pbtune


class CertifiedModel:
    def __init__(self, path: str, config: dict[str, Any]) -> None:
        allow_code = config.get("allow_code") is True
        self._network = pbtune.load(path, config.get("network", "best"), allow_code=allow_code)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        return self._network.predict(model_input)

    def get_raw_model(self) -> Any:
        return self._network

"""The file that makes a certificate folder an MLflow model."""

from pbtune.config.document import to_yaml


def mlmodel() -> bytes:
    """With this content, mlflow.pyfunc.load_model calls pbtune._load_pyfunc on the folder."""
    flavor = {"loader_module": "pbtune", "config": {"allow_code": False, "network": "best"}}
    return to_yaml({"flavors": {"python_function": flavor}}).encode()

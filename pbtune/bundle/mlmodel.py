"""The file that makes a certificate folder an MLflow model."""

from pbtune.bundle.wording import headline_text
from pbtune.config.document import to_yaml
from pbtune.store.certificates import BaseCertificate


def mlmodel(certificate: BaseCertificate) -> bytes:
    """With this content, mlflow.pyfunc.load_model calls pbtune._load_pyfunc on the folder."""
    flavor = {"loader_module": "pbtune", "config": {"allow_code": False, "network": "best"}}
    metadata = {"statement": headline_text(certificate), "warnings": certificate.warnings}
    return to_yaml({"flavors": {"python_function": flavor}, "metadata": metadata}).encode()

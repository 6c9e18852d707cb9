"""An MLflow plugin that stands in for managed services: a local database that keeps their rules."""

import os
import re
from pathlib import Path

NAMES = {"databricks": r"/.+", "arn": r".+", "azureml": r"[A-Za-z0-9_-]+"}


def open_service(store_uri, artifact_uri=None):
    # MLflow loads its plugins while it is itself being imported.
    import mlflow
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    class Service(SqlAlchemyStore):
        def create_experiment(self, name, artifact_location=None, tags=None):
            assert store_uri == mlflow.get_tracking_uri(), "requests would be signed for another address"
            assert artifact_location is None, "the service chooses where artifacts go"
            assert re.fullmatch(NAMES[store_uri.partition(":")[0]], name), f"{name} is no valid name"
            return super().create_experiment(name, None, tags)

    home = Path(os.environ["SERVICE_HOME"])
    return Service(f"sqlite:///{home}/mlflow.db", (home / "service-artifacts").as_uri())

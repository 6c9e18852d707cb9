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

        def set_experiment_tag(self, experiment_id, tag):
            check_tags([tag])
            super().set_experiment_tag(experiment_id, tag)

        def create_run(self, experiment_id, user_id, start_time, tags, run_name):
            check_tags(tags)
            return super().create_run(experiment_id, user_id, start_time, tags, run_name)

        def log_batch(self, run_id, metrics, params, tags):
            check_tags(tags)
            if is_azure:
                assert len(metrics) + len(params) + len(tags) <= 250, "the batch is too large"
                assert len({*self.get_run(run_id).data.metrics, *(each.key for each in metrics)}) <= 50, (
                    "too many names"
                )
            super().log_batch(run_id, metrics, params, tags)

    def check_tags(tags):
        assert not is_azure or all(len(each.value) <= 1000 for each in tags), "a tag is too long"

    is_azure = store_uri.startswith("azureml")
    home = Path(os.environ["SERVICE_HOME"])
    return Service(f"sqlite:///{home}/mlflow.db", (home / "service-artifacts").as_uri())


def open_unity_catalog(store_uri, tracking_uri=None):
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

    class Catalog(SqlAlchemyStore):
        def create_model_version(self, name, source, run_id=None, tags=None, *others, **options):
            assert name.count(".") == 2, "a name has three parts"
            assert not any(set(each.key) & set(".,-=/:") or len(each.value) > 1000 for each in tags), "a bad tag"
            return super().create_model_version(name, source, run_id, tags, *others, **options)

    return Catalog(f"sqlite:///{os.environ['SERVICE_HOME']}/mlflow.db")

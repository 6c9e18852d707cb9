import os
import random
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the repository."""
    folder = os.environ.get("PBTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PBTUNE_TEST_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """An MLflow store to copy, since making one takes seconds."""
    from mlflow import MlflowClient

    home = tmp_path_factory.mktemp("empty")
    MlflowClient(f"sqlite:///{home}/mlflow.db").search_experiments()
    return home / "mlflow.db"


@pytest.fixture(autouse=True, scope="session")
def isolated_from_the_users_services():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True, scope="session")
def current_folder(tmp_path_factory):
    """Keeps the default workspace, in which `certify` counts its tries, out of the repository."""
    with chdir(folder := tmp_path_factory.mktemp("current")):
        yield folder


@pytest.fixture(autouse=True)
def pauses():
    """The seconds that studies in this process would have waited before each try. They do not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pbtune.execution.in_process.sleep", (asked := []).append)
        yield asked


@pytest.fixture(autouse=True)
def empty_default_workspace(current_folder):
    yield
    shutil.rmtree(current_folder / "runs", ignore_errors=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Gives a test and its fixtures the same random numbers, whichever tests ran before it."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def pytest_collection_modifyitems(items):
    """Marks as slow the whole stack's tests, and one of a file that must run without pytest."""
    for item in items:
        if item.path.parent.name == "stack" or item.name.startswith("test_a_compiled_step"):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="module")
def every_epoch():
    """Finished studies keep all their epochs, so that a test can compare them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pbtune.study.driver.drop_spent_epochs", lambda store, spec: None)
        yield

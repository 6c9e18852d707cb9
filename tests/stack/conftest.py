import os

import pytest

from benchmarks import probed_study
from tests.support import ROOT, run


@pytest.fixture(autouse=True, scope="session")
def subprocesses_run_this_tree():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def uninterrupted(tmp_path_factory):
    """The results in process, which every way of running the study must give."""
    home = tmp_path_factory.mktemp("uninterrupted")
    results = probed_study.results(run(probed_study.write_inputs(home), home / "runs").store)
    assert all(results.values())
    assert [metrics["score"] > 0 for *_, metrics in results["trials"]] == [True] * probed_study.TRIALS
    return results


@pytest.fixture
def victim(tmp_path):
    study = probed_study.Victim(tmp_path)
    yield study
    study.end_survivors()

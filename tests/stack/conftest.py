import pytest

from benchmarks import faults, in_process


@pytest.fixture(scope="session")
def uninterrupted(tmp_path_factory):
    home = tmp_path_factory.mktemp("uninterrupted")
    return faults.results(in_process.run(faults.write_inputs(home), home / "runs"))


@pytest.fixture
def victim(tmp_path):
    study = faults.Victim(tmp_path)
    yield study
    study.end_survivors()

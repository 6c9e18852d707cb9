import pytest


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    """A model's path is part of its prior's seed, so tests name their models by relative paths."""
    monkeypatch.chdir(tmp_path)

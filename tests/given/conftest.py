import importlib.metadata
from functools import cache

import pytest

listed_once = cache(importlib.metadata.packages_distributions)


@pytest.fixture(autouse=True)
def installed_packages_are_listed_once(monkeypatch):
    """Each folder that carries a model lists them, which takes longer than certifying."""
    monkeypatch.setattr(importlib.metadata, "packages_distributions", listed_once)

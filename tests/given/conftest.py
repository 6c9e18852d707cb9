import importlib.metadata
from functools import cache
from unittest import mock

import pytest


@pytest.fixture(autouse=True, scope="session")
def installed_packages_are_listed_once():
    """Each folder that carries a model lists them, which takes longer than certifying."""
    with mock.patch("importlib.metadata.packages_distributions", cache(importlib.metadata.packages_distributions)):
        yield

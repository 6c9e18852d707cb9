"""A trial's networks are freed when it ends, so that memory does not grow with the trials."""

import gc
import weakref

import pytest
import torch

from pbtune.execution.resources import MemoryRelease
from pbtune.training.network import Network
from tests.support import blobs, run, tiny


def networks_in_memory():
    return sum(type(each) is Network for each in gc.get_objects())


@pytest.fixture
def without_the_collector():
    """It would free a reference cycle only by chance, and in a long process rarely."""
    gc.disable()
    yield
    gc.enable()


def test_more_trials_leave_no_more_networks_behind(tmp_path, without_the_collector):
    left = []
    for name, rates in {"warm-up": [0.01], "one": [0.01], "three": [0.01, 0.02, 0.03]}.items():
        before = networks_in_memory()
        run(tiny(prior__lr=rates), tmp_path / name, blobs())
        left.append(networks_in_memory() - before)
    assert left[2] == left[1]


def test_a_large_network_that_refers_to_itself_is_freed_after_its_task(without_the_collector):
    memory, network = MemoryRelease(), torch.nn.Identity()
    network.register_buffer("ballast", torch.ones(64 << 20))
    network.call = network.forward
    reference = weakref.ref(network)
    del network
    assert reference() is not None
    memory.after_task()
    assert reference() is None

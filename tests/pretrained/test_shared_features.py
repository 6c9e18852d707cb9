"""Workers share the computing of a backbone's features, whatever happens to one of them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pbtune.store.artifacts import ArtifactStore
from pbtune.store.forwarding import ForwardingStorage
from pbtune.store.locations import open_storage
from pbtune.trial import shared_features as sharing
from pbtune.trial.shared_features import forget_claims, shared_features

FEATURES = np.arange(50, dtype=np.float32).reshape(25, 2)


def node(tmp_path, name):
    """The study as a worker with a disk of its own sees it."""
    study = open_storage(tmp_path / "study")

    def forward(method, *arguments, **options):
        return tmp_path / name if method == "local_root" else getattr(study, method)(*arguments, **options)

    return ArtifactStore(ForwardingStorage(forward, study.location))


def features_on(store, computed, before=lambda: None):
    def compute(part):
        before()
        computed.append(part.start)
        return FEATURES[part]

    return shared_features(store, "features", len(FEATURES), 7, compute)


def test_two_nodes_share_the_blocks_and_a_third_computes_none(tmp_path):
    both, computed = threading.Barrier(2, timeout=60), {"a": [], "b": [], "c": []}
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda name: features_on(node(tmp_path, name), computed[name], both.wait), "ab"))
    found.append(features_on(node(tmp_path, "c"), computed["c"]))
    assert all(np.array_equal(each, FEATURES) for each in found)
    assert sorted(computed["a"] + computed["b"]) == [0, 7, 14, 21]
    assert list(map(len, computed.values())) == [2, 2, 0]


def test_work_goes_on_after_a_failure_a_death_and_damage(tmp_path, monkeypatch):
    computed, cache = [], tmp_path / "study" / "cache"
    with pytest.raises(ZeroDivisionError):
        features_on(node(tmp_path, "a"), computed, lambda: 1 / (2 - len(computed)))
    assert sorted(path.name for path in (cache / "claims").iterdir()) == ["features-0", "features-1"]
    (cache / "claims" / "features-3").touch()  # of a worker that was killed
    (cache / "features" / "000000.safetensors").write_bytes(b"torn")
    monkeypatch.setattr(sharing, "_PATIENCE", 0)
    assert np.array_equal(features_on(node(tmp_path, "b"), computed), FEATURES)
    assert computed == [0, 7, 14, 0, 21]
    forget_claims(node(tmp_path, "driver"))
    assert not (cache / "claims").exists()


def test_a_worker_renews_its_claim_for_as_long_as_it_computes(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_RENEW_EVERY", 0.01)
    claim, seen = tmp_path / "study" / "cache" / "claims" / "features-0", set()

    def until_renewed():
        while len(seen) < 3:
            seen.add(claim.read_bytes())
            time.sleep(0.01)

    assert np.array_equal(features_on(node(tmp_path, "a"), [], until_renewed), FEATURES)

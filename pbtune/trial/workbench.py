"""Brings a study's data, code and storage together on one device."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from pbtune.config.spec import Spec
from pbtune.data.dataset import Dataset
from pbtune.data.preprocessing import Preprocessing, fit
from pbtune.data.rows import BoundRows, PriorRows, TestRows, TrainingRows, resident
from pbtune.data.split import Partition, partition
from pbtune.gaussian.weights import load_tensors, tensors_of
from pbtune.hashing import digest
from pbtune.learning.materials import Materials
from pbtune.learning.network import Network, build_network
from pbtune.learning.settings import PriorSettings
from pbtune.trial.shelf import Shelf

_ENCODED_ROWS = 2048  # a multiple of every evaluation batch


@dataclass(frozen=True)
class Stage:
    """One setting's untrained network, and the rows as that network takes them."""

    settings: PriorSettings
    network: Network
    prior_rows: PriorRows
    bound_rows: BoundRows
    training_rows: TrainingRows
    test_rows: TestRows


@dataclass
class Workbench:
    spec: Spec
    dataset: Dataset
    materials: Materials
    shelf: Shelf
    device: torch.device
    _fitted: dict[float, Preprocessing] = field(default_factory=dict)

    @cached_property
    def partition(self) -> Partition:
        return partition(self.dataset, self.spec.seed, self.spec.data.test)

    def network(self, settings: PriorSettings) -> Network:
        split = settings.split
        if split not in self._fitted:
            self._fitted[split] = fit(self.dataset, self.partition, split, standardize=self.spec.data.standardize)
        return build_network(settings, self._fitted[split], self.materials, seed=self.spec.seed, device=self.device)

    def stage(self, settings: PriorSettings) -> Stage:
        network = self.network(settings)
        self._pin_fixed_map(network, settings)
        inputs = resident(self._encoded(network, settings), self.device)
        targets, rows = torch.from_numpy(self.dataset.targets), self.partition
        return Stage(
            settings,
            network,
            PriorRows(inputs, targets, rows.prior_rows(settings.split), self.device),
            BoundRows(inputs, targets, rows.bound_rows(settings.split), self.device),
            TrainingRows(inputs, targets, rows.training, self.device),
            TestRows(inputs, targets, rows.test, self.device),
        )

    def _pin_fixed_map(self, network: Network, settings: PriorSettings) -> None:
        """Two machines may round a random map differently. The first one built is the study's."""
        if network.fixed_map is None:
            return
        name = f"priors/map-{digest(settings.fixed_map, network.preprocessing.shape)[:20]}.safetensors"
        with self.shelf.lock(name):
            if stored := self.shelf.read_tensors(name):
                load_tensors(network.fixed_map, stored[0])
            else:
                self.shelf.write_tensors(name, tensors_of(network.fixed_map))

    def _encoded(self, network: Network, settings: PriorSettings) -> np.ndarray:
        raw = self.dataset.inputs
        if network.fixed_map is None and not network.preprocessing.steps:
            return raw

        def chunks() -> Iterator[np.ndarray]:
            for start in range(0, len(raw), _ENCODED_ROWS):
                yield network.encode(raw[start : start + _ENCODED_ROWS])

        name = digest(network.preprocessing.steps, settings.fixed_map)[:20]
        return self.shelf.array(f"cache/encoded-{name}.npy", len(raw), chunks)

"""The truth about the rows that a network is judged on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pbtune.data.dataset import Dataset


@dataclass(frozen=True)
class Sample:
    """For each row: its target, its group if rows have groups, and its value in each column that claims are by."""

    targets: np.ndarray
    groups: np.ndarray | None = None
    subgroups: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset, positions: np.ndarray) -> "Sample":
        groups = None if dataset.groups is None else dataset.groups.codes[positions]
        subgroups = {name: each.codes[positions] for name, each in dataset.subgroups.items()}
        return cls(dataset.targets[positions], groups, subgroups)

    def __len__(self) -> int:
        return len(self.targets)

    def first(self, count: int) -> "Sample":
        groups = None if self.groups is None else self.groups[:count]
        return Sample(self.targets[:count], groups, {name: each[:count] for name, each in self.subgroups.items()})

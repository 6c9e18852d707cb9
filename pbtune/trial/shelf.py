"""What a trial needs of storage. Names are paths inside the study folder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from torch import Tensor

Note = dict[str, Any]


class Shelf(Protocol):
    """Reading gives None for what is absent and raises DamagedFileError for what is damaged."""

    def read_note(self, name: str) -> Note | None: ...

    def write_note(self, name: str, note: Note) -> None: ...

    def read_tensors(self, name: str) -> tuple[dict[str, Tensor], Note] | None: ...

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], note: Note | None = None) -> None: ...

    def remove(self, name: str) -> None: ...

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Excludes every other process, on any node, until it is released or its holder dies."""
        ...

    def array(self, name: str, rows: int, chunks: Callable[[], Iterator[np.ndarray]]) -> np.ndarray:
        """A memory-mapped array, which the first caller fills from `chunks`."""
        ...

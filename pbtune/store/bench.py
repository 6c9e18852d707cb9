"""Puts a study's data where every node can map it, and opens a workbench on it."""

from pathlib import Path

import numpy as np
import torch

from pbtune.config.spec import read_spec
from pbtune.data.dataset import Dataset, Schema, rows_per_chunk
from pbtune.learning.materials import Materials
from pbtune.store.folder import StudyFolder
from pbtune.store.shelf import FolderShelf, map_array, write_array
from pbtune.trial.workbench import Workbench


def publish_data(folder: StudyFolder, dataset: Dataset) -> None:
    for name, array in (("inputs", dataset.inputs), ("targets", dataset.targets)):
        step = rows_per_chunk(array)
        chunks = (array[start : start + step] for start in range(0, len(array), step))
        write_array(_array_path(folder, name), len(array), chunks)


def open_workbench(folder: StudyFolder, device: torch.device) -> Workbench:
    facts = folder.manifest["data"]
    dataset = Dataset(
        inputs=map_array(_array_path(folder, "inputs")),
        targets=np.array(map_array(_array_path(folder, "targets"))),
        schema=Schema.from_json(facts["schema"]),
        given_test_rows=facts["given_test_rows"],
    )
    spec = read_spec(folder.settings())
    return Workbench(spec, dataset, Materials(folder.path), FolderShelf(folder.path), device)


def _array_path(folder: StudyFolder, name: str) -> Path:
    return folder.cache / f"{name}.npy"

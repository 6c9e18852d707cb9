"""A folder of images, with a sub-folder for each class, as rows to certify on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pbtune.data.dataset import Schema
from pbtune.data.images import load_image_folder, read_image_inputs
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError
from pbtune.store.disk import scratch_folder

_LABEL = "label"


def read_image_rows(
    path: Path, settings: DataSettings, by: Sequence[str], schema: Schema | None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The pixels, in the shape of `schema` if there is one; and the labels, followed by any group and subgroups."""
    named = dict.fromkeys(by, "claims.by") | ({settings.group: "data.group"} if settings.group else {})
    layout = f"{path} must hold one sub-folder for each class, and all of its images in those"
    columns = {}
    if schema is not None:
        pixels, files = read_image_inputs(path, schema)
        if not all("/" in file for file in files):
            raise InputError(layout)
        columns[_LABEL] = np.array([file.partition("/")[0] for file in files])
        if not named:
            return pixels, columns
    with scratch_folder() as scratch:
        folder = load_image_folder(path, settings, scratch, named=named)
        pixels = np.array(folder.inputs) if schema is None else pixels
    if folder.given_test_rows or len(pixels) != len(folder.targets):
        raise InputError(layout)
    columns[_LABEL] = np.array(folder.schema.classes)[folder.targets]
    return pixels, columns | {
        name: np.array([*each.names, ""])[each.codes] for name, each in folder.annotations.items()
    }

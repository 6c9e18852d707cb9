"""What a torch Dataset declares of itself: the names of its classes, and its transforms."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pbtune.data.spelling import quoted, tidy
from pbtune.errors import InputError

LABEL_KEYS = ("label", "labels", "target", "y")  # of an item that is a dict, as Hugging Face's are


def class_names(dataset: Any, labels: list[Any], origin: str) -> dict[int, str]:
    """The name of each numbered label, if the names surely apply to the `labels` that were read; else nothing.

    Code often numbers a Dataset's labels anew and leaves its names as they were. So its own list of `targets` must
    agree with the labels; and without that list, every name must have its label.
    """
    names: dict[int, str] = {}
    for part in _parts(dataset):
        if not (own := _own_names(part)):
            return {}
        names = merged_names(names, own, origin)
    targets = _own_targets(dataset)
    applies = set(labels) == set(names) if targets is None else targets.tolist() == labels
    return names if applies else {}


def merged_names(first: dict[int, str], second: dict[int, str], origin: str) -> dict[int, str]:
    """Two image folders, of which one lacks a class, number the others differently."""
    for number in sorted(first.keys() & second.keys()):
        if first[number] != second[number]:
            raise InputError(
                f"{origin}: the label {number} is {quoted(first[number])} in one Dataset and {quoted(second[number])} "
                "in another; give them the same classes, or number the labels alike with a target_transform"
            )
    return first | second


def transform_names(dataset: Any) -> tuple[str, ...] | None:
    """The kind of each step of `transform`, as torchvision calls it; None if there is no one such attribute."""
    found = {tuple(_steps(part.transform)) if hasattr(part, "transform") else None for part in _parts(dataset)}
    return found.pop() if len(found) == 1 else None


def _steps(transform: Any) -> Iterator[str]:
    if isinstance(steps := getattr(transform, "transforms", None), list | tuple):
        for step in steps:
            yield from _steps(step)
    elif transform is not None:
        yield getattr(transform, "__name__", type(transform).__name__)


def _parts(dataset: Any) -> list[Any]:
    """Other wrappers, and subclasses of these two, may change the items."""
    from torch.utils.data import ConcatDataset, Subset

    if type(dataset) is Subset:
        return _parts(dataset.dataset)
    return [part for each in dataset.datasets for part in _parts(each)] if type(dataset) is ConcatDataset else [dataset]


def _own_names(dataset: Any) -> dict[int, str]:
    if getattr(dataset, "target_transform", None) is not None:
        return {}
    features, numbers = getattr(dataset, "features", None), getattr(dataset, "class_to_idx", None)
    listed = getattr(dataset, "classes", None)
    if isinstance(features, Mapping):
        listed = next((getattr(features[key], "names", None) for key in LABEL_KEYS if key in features), listed)
    if isinstance(numbers, Mapping):
        pairs = [(number, name) for name, number in numbers.items()]
    else:
        pairs = list(enumerate(listed)) if isinstance(listed, list | tuple | np.ndarray) else []
    names = {int(number): tidy(str(name)) for number, name in pairs if isinstance(number, int | np.integer)}
    return names if len(set(names.values()) - {""}) == len(pairs) else {}


def _own_targets(dataset: Any) -> np.ndarray | None:
    """Each item's label, from lists of `targets` that use all the names beside them."""
    from torch.utils.data import ConcatDataset, Subset

    if type(dataset) is Subset:
        whole = _own_targets(dataset.dataset)
        return None if whole is None else whole[np.asarray(dataset.indices, dtype=np.int64)]
    if type(dataset) is ConcatDataset:
        parts = [targets for each in dataset.datasets if (targets := _own_targets(each)) is not None]
        return np.concatenate(parts) if len(parts) == len(dataset.datasets) else None
    try:
        targets = np.asarray(dataset.targets, dtype=np.int64)
    except (AttributeError, TypeError, ValueError):
        return None
    return targets if targets.shape == (len(dataset),) and set(targets.tolist()) == set(_own_names(dataset)) else None

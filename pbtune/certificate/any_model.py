"""Opens whatever a user names as a model: a network of a study, or else a model that an adapter loads."""

from pathlib import Path
from typing import Any

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.label_names import with_named_classes
from pbtune.adapters.loading import load_model
from pbtune.adapters.options import Options
from pbtune.certificate.archive import is_archive
from pbtune.certificate.certified_network import CertifiedNetwork
from pbtune.certificate.folder import find_estimate, find_folder, holds_given_model
from pbtune.certificate.study_folder import StudyCertificateFolder, StudyFolder, open_study_folder
from pbtune.errors import InputError


def study_of(model: Any) -> StudyFolder[Any] | None:
    """Open the folder of the study that a model is a network of, if it names one or was loaded from one."""
    loaded = getattr(model, "__self__", model)  # the network, or its `predict`
    if isinstance(loaded, CertifiedNetwork):
        stated = loaded.certificate or {}
        if "model" not in stated:
            return open_study_folder(loaded.path)
        if stated["model"]["kind"] == "study":
            return open_study_folder((loaded.path / stated["given"]["weights"]).parent)
    if not isinstance(model, str | Path):
        return None
    if find_estimate(Path(model).expanduser()):
        return open_study_folder(model)
    try:
        store = find_folder(Path(model).expanduser())
    except InputError:
        if is_archive(model):
            raise
        return None
    if holds_given_model(store):
        raise InputError(f"{model} was written by `pbtune certify`; name the model itself, or its copy in that folder")
    return StudyCertificateFolder(store.storage.location)


def open_model(
    model: Any, options: Options, *, network: str, weights: str | Path | None, allow_code: bool, device: str
) -> GivenModel:
    """Open a model that is given as an object, a local path, or `file.py:factory`."""
    folder = study_of(model) if isinstance(model, str | Path) else None
    if folder is None:
        if network != "best":
            raise InputError("--network chooses among the networks of a study, and the model is no study")
        return with_named_classes(load_model(model, options, weights=weights, allow_code=allow_code), options.classes)
    if weights is not None:
        raise InputError("--weights is for a model that is given as file.py:factory")
    from pbtune.certificate.study_network import from_study

    return with_named_classes(from_study(folder, network, allow_code=allow_code, device=device), options.classes)

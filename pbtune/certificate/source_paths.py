"""Where the data and the model of `certify` lie. That is noted beside its folder, since the folder is handed on."""

from dataclasses import replace
from pathlib import Path, PurePath
from typing import Self

from pbtune.common.hashing import digest
from pbtune.store.artifacts import ArtifactStore
from pbtune.store.given_certificate import GivenCertificate
from pbtune.store.locations import open_storage
from pbtune.store.records import Record

_NOTES = ".pbtune-paths"


class SourcePaths(Record):
    """The paths that `verify` needs. Each is None where there was no file."""

    data: str | None
    root: str | None
    model: str | None
    weights: str | None
    baseline: str | None = None

    @classmethod
    def named_in(cls, certificate: GivenCertificate) -> Self:
        data, model = certificate.data, certificate.model
        baseline = certificate.baseline.model.source if certificate.baseline else None
        return cls(
            data=data.source, root=data.settings.root, model=model.source, weights=model.weights, baseline=baseline
        )


def move_paths_beside(folder: Path, certificate: GivenCertificate) -> GivenCertificate:
    """Note the certificate's paths beside its folder, and return it with the names of its files alone."""
    paths = SourcePaths.named_in(certificate)
    if paths.data or paths.root or paths.model or paths.baseline:
        ArtifactStore(open_storage(folder.parent)).write(_note_of(certificate), paths)
    settings = replace(certificate.data.settings, root=None)
    data = certificate.data.model_copy(update={"source": _name(paths.data), "settings": settings})
    model = certificate.model.model_copy(update={"source": _name(paths.model), "weights": _name(paths.weights)})
    if baseline := certificate.baseline:
        baseline = baseline.model_copy(
            update={"model": baseline.model.model_copy(update={"source": _name(paths.baseline)})}
        )
    return certificate.model_copy(update={"data": data, "model": model, "baseline": baseline})


def find_source_paths(folder: Path, certificate: GivenCertificate) -> SourcePaths:
    """Return the noted paths, or else the certificate's own: names, which start at the current folder."""
    noted = ArtifactStore(open_storage(folder.parent)).read(SourcePaths, _note_of(certificate))
    return noted or SourcePaths.named_in(certificate)


def _note_of(certificate: GivenCertificate) -> str:
    compared = [certificate.baseline.sha256] if certificate.baseline else []
    return f"{_NOTES}/{digest(certificate.data.sha256, certificate.given.sha256, *compared)[:16]}.json"


def _name(path: str | None) -> str | None:
    return path and PurePath(path).name

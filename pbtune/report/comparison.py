"""Several studies side by side: which bounds can be ranked, and what picking the lowest costs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pbtune.certificate.siblings import shares_rows
from pbtune.certification.statements import NetworkKind
from pbtune.report.view import StudyView
from pbtune.store.certificates import Certificate


@dataclass(frozen=True)
class PricedStudy:
    """A study's bounds on the error at delta/n, where n studies share its rows."""

    label: str
    view: StudyView
    n: int
    unlisted: int  # how many of the n are not in the comparison
    delta: float  # the smallest of theirs, so that all are ranked at one confidence
    bounds: dict[NetworkKind, float]  # none without a certificate

    @property
    def lowest(self) -> NetworkKind:
        return min(self.bounds, key=lambda kind: (self.bounds[kind], kind))


@dataclass(frozen=True)
class Comparison:
    studies: list[PricedStudy]
    rankings: list[list[PricedStudy]]  # of each data set and loss with several certificates, the lowest bound first
    same_data: bool
    same_loss: bool


def compare(views: Mapping[str, StudyView]) -> Comparison:
    """Price each study's bounds for picking among them, and rank those that are alike. `views` are by their labels."""
    studies = [_priced(label, views) for label in views]
    alike, data = defaultdict(list), {label: _data_of(label, views) for label in views}
    for study in studies:
        if study.bounds:
            alike[data[study.label], _loss_of(study.view)].append(study)
    return Comparison(
        studies=studies,
        rankings=[sorted(each, key=lambda own: own.bounds[own.lowest]) for each in alike.values() if len(each) > 1],
        same_data=len(set(data.values())) == 1,
        same_loss=len(set(map(_loss_of, views.values()))) == 1,
    )


def _data_of(label: str, views: Mapping[str, StudyView]) -> tuple[object, ...]:
    """Return a key that is equal for studies of one target on the same rows, whichever columns each has read."""
    data = views[label].manifest.data
    twins = [each.manifest.data for each in views.values() if each.manifest.data.sha256 == data.sha256]
    targets = max(each.targets_sha256 or "" for each in twins)  # one of format 1 has none, but its twin may
    return frozenset(each.location for each in _sharing_rows(label, views)), targets or data.sha256


def _loss_of(view: StudyView) -> tuple[object, ...]:
    loss = view.manifest.settings["loss"] or {}
    return loss.get("name"), loss.get("clip"), loss.get("name") == "huber" and loss.get("huber_delta")


def _priced(label: str, views: Mapping[str, StudyView]) -> PricedStudy:
    view, sharing = views[label], _sharing_rows(label, views)
    # A study that is left out of the comparison, unfinished or deleted could have been picked as well.
    n = len({place for each in sharing for place in (each.location, *each.siblings)})
    delta = min(each.manifest.settings["certificate"]["delta"] for each in sharing)
    bounds = _bounds_at(view.certificate, delta / n) if view.certificate else {}
    return PricedStudy(label, view, n, n - len(sharing), delta, bounds)


def _sharing_rows(label: str, views: Mapping[str, StudyView]) -> list[StudyView]:
    """Return this study, and those that share rows with it, directly or through others."""
    found, rest = [views[label]], {name: view for name, view in views.items() if name != label}
    for view in found:
        data, settings = view.manifest.data, view.manifest.settings
        found += [rest.pop(name) for name in list(rest) if shares_rows(rest[name].manifest, data, settings)]
    return found


def _bounds_at(certificate: Certificate, delta: float) -> dict[NetworkKind, float]:
    """Recompute the error's bounds as if the study had declared this delta: every share of it shrinks alike.

    The error's statement pays for every threshold, so it holds at the one that the larger delta chose.
    """
    errors = {kind: network.assessment.error for kind, network in certificate.networks.items()}
    return {
        kind: replace(error, delta=error.delta * (delta / certificate.delta)).recomputed()
        for kind, error in errors.items()
    }

"""What a report shows of one study."""

from dataclasses import dataclass, replace
from typing import Self

from pbtune.certificate.current import current_certificate, intact_estimate
from pbtune.certificate.observations import Observations, stored_observations
from pbtune.certificate.private_paths import ShortNames, without_folders, without_private_paths
from pbtune.certification.statements import NetworkKind
from pbtune.common.caveats import Caveat
from pbtune.store.certificates import Certificate
from pbtune.store.estimates import Estimate, MeasuredClaim, MeasuredNetwork
from pbtune.store.records import Manifest, StudyState, TrialRecord
from pbtune.store.study_store import StudyStore


@dataclass(frozen=True, kw_only=True)
class StudyView:
    name: str
    location: str
    state: StudyState
    budget: int
    manifest: Manifest
    trials: list[TrialRecord]
    certificate: Certificate | None
    estimate: Estimate | None
    observations: dict[NetworkKind, Observations]
    warnings: list[Caveat]

    @classmethod
    def of(cls, store: StudyStore) -> Self:
        """Read a study's view. Raise DamagedFileError if the certificate is damaged."""
        certificate, warnings = current_certificate(store)
        return cls(
            name=store.folder_name,
            location=store.location,
            state=store.state(),
            budget=store.progress().budget,
            manifest=store.manifest,
            trials=list(store.trials()),
            certificate=certificate,
            observations=stored_observations(store, certificate) if certificate else {},
            warnings=warnings,
            estimate=intact_estimate(store),
        )

    def handed_on(self) -> Self:
        """Return the view without the user's folders, for the page that travels with the certificate."""
        names = ShortNames(self.manifest.settings, [each.params for each in self.trials])
        manifest = self.manifest.model_copy(update={"settings": without_private_paths(self.manifest.settings, names)})
        trials = []
        for trial in self.trials:
            reason = trial.reason and without_folders(trial.reason)
            trials.append(trial.model_copy(update={"params": names.applied_to(trial.params), "reason": reason}))
        return replace(self, manifest=manifest, trials=trials)

    @property
    def result(self) -> Certificate | Estimate | None:
        return self.certificate or self.estimate

    @property
    def estimated_risk(self) -> float | None:
        """Return the best network's risk on the bound rows, which every finished study has."""
        result = self.result
        return result.networks[result.best].empirical_risk if result else None

    @property
    def measured_claims(self) -> list[MeasuredClaim]:
        """Return what was measured of the best network, with its error first. An unfinished study has nothing."""
        if self.certificate:
            return MeasuredNetwork.of(self.certificate.networks[self.certificate.best]).claims
        return self.estimate.networks[self.estimate.best].claims if self.estimate else []

    @property
    def opening(self) -> int:
        return int(self.manifest.standing.get("opening", 0))

    @property
    def certified_trials(self) -> dict[int, list[NetworkKind]]:
        """Return the networks of the certificate, by the trial that each came from."""
        found: dict[int, list[NetworkKind]] = {}
        for kind, network in self.certificate.networks.items() if self.certificate else ():
            found.setdefault(network.trial, []).append(kind)
        return found

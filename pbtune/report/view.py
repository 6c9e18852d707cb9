"""What a report shows of one study."""

from dataclasses import dataclass, field, replace
from typing import Self

from pbtune.certificate.current import current_certificate
from pbtune.certificate.observations import Observations, stored_observations
from pbtune.certificate.private_paths import ShortNames, without_folders, without_private_paths
from pbtune.certificate.siblings import sibling_names
from pbtune.certification.statements import NetworkKind
from pbtune.common.caveats import Caveat, WarningId
from pbtune.store.certificates import Certificate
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
    observations: dict[NetworkKind, Observations]
    warnings: list[Caveat]
    siblings: list[str]  # where the workspace's other studies on its rows are, or were
    importances: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, store: StudyStore) -> Self:
        """Read a study's view, without importances, which take Optuna.

        Raise DamagedFileError if the certificate is damaged.
        """
        certificate, warnings = current_certificate(store)
        has_siblings = any(each.id is WarningId.SIBLING_STUDIES for each in warnings)
        workspace = store.location.rpartition("/")[0]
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
            siblings=[f"{workspace}/{name}" for name in sibling_names(store)] if has_siblings else [],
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
    def certified_trials(self) -> dict[int, list[NetworkKind]]:
        """Return the networks of the certificate, by the trial that each came from."""
        found: dict[int, list[NetworkKind]] = {}
        for kind, network in self.certificate.networks.items() if self.certificate else ():
            found.setdefault(network.trial, []).append(kind)
        return found

    @property
    def has_trials_for_importances(self) -> bool:
        """Tell whether there are enough trials to rank the settings by importance.

        With fewer than 20 scores, or 5 for each searched setting, their order is mostly chance.
        """
        scored = [each for each in self.trials if each.score is not None]
        searched = len({name for each in scored for name in each.params})
        return searched > 1 and len(scored) >= max(20, 5 * searched)

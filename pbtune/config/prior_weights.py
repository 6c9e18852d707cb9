"""What each prior pays for having been searched among: K, or a weight that the study file fixes in advance."""

import math
from dataclasses import dataclass, replace

from pbtune.certification.statements import NetworkKind
from pbtune.config.dimensions import size_of
from pbtune.config.space import Space
from pbtune.theory.accounting import Rules, epoch_candidates
from pbtune.theory.arguments import require
from pbtune.training.hyperparameters import PriorSettings


@dataclass(frozen=True)
class PriorWeights:
    space: Space[PriorSettings]
    rules: Rules
    last_epoch_only: bool  # no trial may start its posterior from an earlier epoch

    @property
    def count(self) -> int:
        """Return K, the sum of the epochs (at least 1) of every prior-side combination that the file allows."""
        if self.space.one_of:
            return sum(replace(self, space=leaf).count for leaf in self.space.leaves)
        epochs = self.space.values("epochs")
        trained = sum(max(count, 1) for count in epochs)
        per_combination = sum(trained if split else len(epochs) for split in self.space.values("split"))
        return per_combination * self._combinations(without=("split", "epochs"))

    @property
    def trains_any(self) -> bool:
        return any(any(leaf.values("split")) and any(leaf.values("epochs")) for leaf in self.space.leaves)

    def eligible_epochs(self, settings: PriorSettings) -> range:
        """Return the epochs that have a weight, and so may be certified."""
        if self.rules.weighs_priors and self.last_epoch_only:
            return settings.stored_epochs[-1:]
        return settings.stored_epochs

    def candidates(self, kind: NetworkKind, settings: PriorSettings, epoch: int) -> int:
        """Return 1 over the weight of one prior. Over all the priors of one kind of network, the weights sum to 1."""
        eligible = self.eligible_epochs(settings)
        if not self.rules.weighs_priors:
            require("the epoch", epoch, epoch in eligible, "one that the study pays for")
            return self.count
        if self.space.one_of:  # settings that lie in two branches have the weight of both, so either may be taken
            leaves = self.space.leaves_of(settings)
            require("the prior", settings, bool(leaves), "one that the study pays for")
            return min(each.choices * replace(self, space=each).candidates(kind, settings, epoch) for each in leaves)
        settings_count = self.distinct_means if kind is NetworkKind.HOLDOUT else self._combinations(without=())
        return settings_count * epoch_candidates(epoch, eligible)

    @property
    def distinct_means(self) -> int:
        """Count the settings with different `training_key`s. Noise that training never sees changes no mean."""
        if self.space.one_of:
            return sum(replace(self, space=leaf).distinct_means for leaf in self.space.leaves)
        values, noise = self.space.values, ("variance", "noise_on")
        trained = sum(map(bool, values("split"))) * sum(map(bool, values("epochs")))
        noisy = trained * sum(values("train_noise"))
        all_of = len(values("split")) * len(values("epochs")) * len(values("train_noise"))
        kinds_of_noise = math.prod(len(values(key)) for key in noise)
        others = self._combinations(without=("split", "epochs", "train_noise", *noise))
        return (noisy * kinds_of_noise + all_of - noisy) * others

    def _combinations(self, without: tuple[str, ...]) -> int:
        searched = self.space.searched.items()
        return math.prod(int(size_of(each)) for name, each in searched if name.removeprefix("prior.") not in without)

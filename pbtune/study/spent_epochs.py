"""Removes the weights of the priors' epochs that neither a finished study nor any extension of it can need."""

from collections import defaultdict

from pbtune.config.spec import Spec
from pbtune.store import layout
from pbtune.store.study_store import StudyStore


def drop_spent_epochs(store: StudyStore, spec: Spec) -> None:
    """Keep, of each prior that was trained to its end, the last epoch and those that a trial chose.

    A later trial chooses by the measurements that are stored already, so it chooses the same. Every epoch's hash
    stays, and so does all that a study of an earlier format stored.
    """
    if spec.standing.rows is None:
        return
    chosen: dict[str, set[int | None]] = defaultdict(set)
    settled = {}
    for trial in store.trials():
        prior, posterior = spec.settings_at(trial.params)
        chosen[prior.training_key] |= {trial.prior_epoch, trial.best_mean.epoch if trial.best_mean else None}
        has_chosen_for_all = posterior.start == "best" or spec.weights.last_epoch_only
        if trial.prior_epoch is not None and has_chosen_for_all:
            settled[prior.training_key] = prior
    for record in store.rounds():
        for choice in (record.drawn, record.holdout):
            chosen[spec.settings_at(choice.params)[0].training_key].add(choice.prior_epoch)
    for key, prior in settled.items():
        stored = {f"{layout.prior_folder(key)}/{name}" for name in store.storage.children(layout.prior_folder(key))}
        spent = (epoch for epoch in prior.stored_epochs[:-1] if epoch not in chosen[key])
        for name in stored.intersection(layout.prior_file(key, epoch, "safetensors") for epoch in spent):
            store.storage.remove(name)

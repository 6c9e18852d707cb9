"""Takes a step of each trainer on made-up rows, to refuse now a model that fails only in training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pbtune.common.usercode import reporting_errors
from pbtune.config.keys import keys_of
from pbtune.config.spec import Spec
from pbtune.data.rows import PriorRows, TrainingRows
from pbtune.data.split import Partition
from pbtune.errors import InputError, SettingError, as_setting_error
from pbtune.gaussian.module_output import predictions_in, tensors_in
from pbtune.theory.bounds import Evidence
from pbtune.training.criterion import Criterion
from pbtune.training.device import random_stream
from pbtune.training.hyperparameters import PosteriorSettings, PriorSettings
from pbtune.training.model_sources import ModelSources, code_references
from pbtune.training.network import Network
from pbtune.training.optimizers import OPTIMIZERS, SCHEDULES
from pbtune.training.posterior_trainer import PosteriorTrainer
from pbtune.training.prior_trainer import PriorTrainer

_FEW_ROWS = 4
_EVIDENCE = Evidence(risk=0.1, m=1000, priors=1, delta=0.05)
_EPOCHS = 100  # of which one is run; some schedules cannot be shorter than a few steps
_HOOKS = ("optimizer", "schedule", "augment", "step")
_BUILT_IN = (None, *OPTIMIZERS, *SCHEDULES)
_OF_A_POSTERIOR = ("sampling", "optimizer", "schedule")


def check_training(
    spec: Spec, rows: Partition, settings: PriorSettings, network: Network, encoded: Tensor, sources: ModelSources
) -> None:
    """Take a step of each trainer on made-up rows, to refuse a model that fails only in training.

    It spoils `network`, and reads only the shape and type of the `encoded` rows.
    """
    cpu, splits = network.device, spec.prior.values("split")

    def zeros(size: int) -> tuple[Tensor, Tensor, np.ndarray, torch.device]:
        targets = torch.from_numpy(np.zeros(size, spec.task.target_type))
        return encoded.new_zeros(size, *encoded.shape[1:]), targets, np.arange(size), cpu

    def precision(wanted: str) -> str:
        return "float32" if spec.resources.gpus else wanted  # a CPU lacks some of a GPU's kernels for bfloat16

    def prior_step(size: int) -> None:
        own = replace(settings, epochs=_EPOCHS, steps=None, batch_size=size, precision=precision(settings.precision))
        own = replace(own, train_noise=any(spec.prior.values("train_noise")))
        _check_main_output(network, zeros(size)[0])
        trainer = PriorTrainer(network, PriorRows(*zeros(size)), own, spec.certified_loss, sources, seed=0)
        trainer.train_epoch(1)
        trainer.loop.restore(trainer.loop.state(), 1)

    def posterior_step(kind: PosteriorSettings, size: int) -> None:
        own = replace(kind, batch_size=size, precision=precision(spec.posterior.values("precision")[0]))
        criterion = Criterion(network, own, spec.certified_loss, _EVIDENCE)
        made_up = TrainingRows(*zeros(size))
        trainer = PosteriorTrainer(
            network, made_up, own, criterion, variance=settings.variance, epochs=_EPOCHS, seed=0, sources=sources
        )
        trainer.train_epoch(1)
        trainer.restore(trainer.state(), 1)

    # The loop drops a last, short batch, so a step has the batch size or all the rows.
    if any(splits) and any(spec.prior.values("epochs")):
        fewest = len(rows.prior_rows(min(split for split in splits if split)))
        _try_step(settings, prior_step, min(spec.prior.values("batch_size")), fewest, settings, cpu)
    if any(spec.posterior.values("epochs")) or (0 in splits and any(spec.posterior.values("data_free_epochs"))):
        size, fewest = min(spec.posterior.values("batch_size")), len(rows.bound_rows(max(splits)))
        for each in spec.posterior.examples(_OF_A_POSTERIOR):
            keys = [key for key in keys_of(PosteriorSettings) if key.removesuffix("_args") in _OF_A_POSTERIOR]
            kind = PosteriorSettings(**{key: getattr(each, key) for key in keys})
            _try_step(kind, partial(posterior_step, kind), size, fewest, settings, cpu)


def check_schedules(spec: Spec, rows: Partition, network: Network, sources: ModelSources) -> None:
    """Refuse a scheduler of the user's that ends before the training of a study of one trial does.

    It takes only the numbers of the `rows`, and it spoils `network`.
    """
    (prior, posterior), cpu = spec.settings_at({}), network.device

    def blank(count: int) -> tuple[Tensor, Tensor, np.ndarray, torch.device]:
        return torch.zeros(count, 1), torch.zeros(count), np.arange(count), cpu

    prior_rows, bound_rows = len(rows.prior_rows(prior.split)), len(rows.bound_rows(prior.split))
    with as_setting_error("prior.schedule", prior.schedule), reporting_errors():
        if prior.stored_epochs.start:
            made_up = PriorRows(*blank(prior_rows))
            PriorTrainer(network, made_up, prior, spec.certified_loss, sources, seed=0).loop.run_out_schedule()
    with as_setting_error("posterior.schedule", posterior.schedule), reporting_errors():
        if epochs := posterior.epochs_at(prior.split):
            criterion = Criterion(network, posterior, spec.certified_loss, _EVIDENCE)
            own_rows = TrainingRows(*blank(bound_rows + prior_rows * (posterior.rows == "all")))
            trainer = PosteriorTrainer(
                network, own_rows, posterior, criterion, variance=prior.variance, epochs=epochs, seed=0, sources=sources
            )
            trainer.loop.run_out_schedule()


def _try_step(
    tried: PriorSettings | PosteriorSettings,
    step: Callable[[int], None],
    batch_size: int,
    rows: int,
    settings: PriorSettings,
    cpu: torch.device,
) -> None:
    def failure(size: int) -> Exception | None:
        try:
            with random_stream(0, cpu):
                step(size)
        except Exception as error:
            return error
        return None

    side, size = "prior" if tried is settings else "posterior", min(batch_size, rows)
    hooks = [key for key in _HOOKS if getattr(tried, key, None) not in _BUILT_IN or getattr(tried, f"{key}_args", None)]
    if size > 1 and not hooks and not code_references(settings):  # built-ins can fail only by batch norm on one row
        return
    # A few rows cost little. Only a failure at the real size counts, since a model may need that size.
    if failure(min(size, _FEW_ROWS)) is None or (cause := failure(size)) is None:
        return
    if isinstance(cause, SettingError):
        raise cause
    problem = str(cause) if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}"
    if size == 1 and failure(_FEW_ROWS) is None:
        key, value = (f"{side}.batch_size", 1) if batch_size == 1 else ("prior.split", None)
        remedy = "raise it" if batch_size == 1 else "choose a split that leaves it more rows"
        raise SettingError(key, value, f"the {side} cannot train on one row at a time ({problem}); {remedy}") from cause
    if hooks:
        named = " and ".join(f"{side}.{key} = {getattr(tried, key)!r}" for key in hooks)
        raise InputError(f"a training step with {named} fails: {problem}") from cause
    raise SettingError("prior.model", settings.model, f"a training step of the {side} fails: {problem}") from cause


def _check_main_output(network: Network, encoded: Tensor) -> None:
    """Refuse a model whose main output is not the one that training takes.

    Of several outputs in training the first is taken, so no other may owe more to the layers that predict.
    """
    with torch.enable_grad():
        predicting = _parameters_behind(network.call({}, network.inputs(encoded.clone())))
        network.module.train()
        try:
            returned = network.space.call({}, network.inputs(encoded.clone()))
        finally:
            network.module.eval()
    taken = predictions_in(returned, len(encoded), network.class_count, training=True)
    shared = _parameters_behind(taken) & predicting
    for place, other in tensors_in(returned):
        if other.shape == taken.shape and len(_parameters_behind(other) & predicting) > len(shared):
            raise InputError(
                f"in training mode it returns several outputs, and the one that predicts seems to be {place}; return "
                "the main output first, or in a dict under the key 'logits'"
            )


def _parameters_behind(outputs: Tensor) -> set[int]:
    nodes, seen = [outputs.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}

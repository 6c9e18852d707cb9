"""PAC-Bayes in a training loop of your own. It needs torch, numpy and scipy alone.

No study stands between you and the rows here, so the rules in docs/own-loop.md are yours to keep.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pbtune.certification import drawn
from pbtune.certification.assessment import assess
from pbtune.certification.claim_set import Vocabulary, resolve
from pbtune.certification.decisions import Predictions
from pbtune.certification.metrics import Sample
from pbtune.certification.tasks import Classification
from pbtune.data.rows import evaluation_batch_size, in_full_batch
from pbtune.errors import InputError, with_error_prefix
from pbtune.gaussian.behaviour import CHECKED_ROWS, check_noise_reaches, check_rowwise, check_single_logit
from pbtune.gaussian.module_output import as_logits, logits_in, predictions_in
from pbtune.gaussian.posterior import LOG_SCALE_RANGE, Posterior
from pbtune.gaussian.references import independent_copy
from pbtune.gaussian.weights import WeightSpace, load_tensors, module_digest, select_parameters
from pbtune.models.placement import keeping_ties, move, run_plainly
from pbtune.theory import divergences, surrogates
from pbtune.theory.accounting import NEWEST_RULES
from pbtune.theory.arguments import require
from pbtune.theory.bounds import Evidence, bounds_for_one_draw
from pbtune.theory.losses import REGRESSION_LOSSES, ZERO_ONE, Loss
from pbtune.theory.objectives import OBJECTIVES
from pbtune.training.device import exact_float32

__all__ = ["DrawnCertificate", "GaussianPosterior", "bounded_cross_entropy"]


class _Rows:
    """The rows that a caller gave, and a network's predictions on them."""

    def __init__(self, inputs: Any, targets: Any, loss: Loss, device: torch.device) -> None:
        rows, labels = torch.as_tensor(inputs), torch.as_tensor(targets).detach().cpu()
        if not 0 < len(rows) == len(labels) == labels.numel():
            raise InputError(f"give one target for each row, not {tuple(labels.shape)} for {len(rows)} rows")
        if not labels.isfinite().all() or (loss.zero_one and ((labels < 0) | (labels % 1 != 0)).any()):
            raise InputError("the targets must be classes from 0 on; or finite numbers, with `loss` and `clip`")
        self._inputs = rows.float() if rows.is_floating_point() else rows
        self.sample = Sample(labels.double().numpy().ravel())
        self._classes = max(2, int(labels.max()) + 1) if loss.zero_one else None  # at least
        self._device = device

    def predict_each(self, space: WeightSpace, draws: Iterable[Tensor]) -> Iterator[Predictions]:
        return (self._predict(space, space.unflatten(flat.to(self._device))) for flat in draws)

    def predict_checked(self, space: WeightSpace) -> Predictions:
        """Return the module's own predictions, once it has shown itself to be a fixed function of one row."""
        sample = self._inputs[torch.arange(CHECKED_ROWS) % len(self._inputs)].to(self._device)
        with exact_float32(self._device):
            check_rowwise(space.module, partial(self._call, space, {}), sample)
            if self._classes == 2:
                with with_error_prefix("the module cannot be certified"):
                    check_single_logit(space.module, sample)
        return self._predict(space, {})

    def _call(self, space: WeightSpace, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        returned = space.call(weights, inputs)
        with with_error_prefix("the module cannot be certified"):
            outputs = predictions_in(returned, len(inputs), self._classes)
        return as_logits(outputs) if self._classes == 2 else outputs

    def _predict(self, space: WeightSpace, weights: dict[str, Tensor]) -> Predictions:
        shape, call = tuple(self._inputs.shape[1:]), partial(self._call, space, weights)
        size = evaluation_batch_size(shape, self._device, tokens=not self._inputs.is_floating_point())
        with exact_float32(self._device):
            batches = (batch.to(self._device, copy=True) for batch in self._inputs.split(size))
            # A module may use its output's memory again.
            outputs = torch.cat([in_full_batch(call, batch, size).to("cpu", copy=True) for batch in batches])
        if self._classes and outputs.ndim == 2 and outputs.shape[1] >= self._classes:
            return Classification().predictions(outputs.numpy())
        if not self._classes and outputs.numel() == len(self.sample):
            return Predictions(outputs.double().numpy().ravel())
        wanted = "one logit for each class" if self._classes else "one number"
        raise InputError(f"the module must give each row {wanted}, not an output of shape {tuple(outputs.shape[1:])}")


def bounded_cross_entropy(logits: Any, labels: Tensor, z: float = 4.0) -> Tensor:
    """Compute a cross-entropy in [0, 1], as PAC-Bayes objectives need: -ln(e^-Z + (1 - 2e^-Z) p_y)/Z.

    Args:
        logits: One row of logits for each example, a single logit for two classes, or an output that names `logits`.
        labels: Each example's class, as a position in its row.
        z: Z. A larger one is closer to the plain cross-entropy over Z.

    Returns:
        One loss for each example.

    Example:
        >>> round(float(bounded_cross_entropy(torch.zeros(1, 2), torch.tensor([0]))), 4)
        0.1733
    """
    return surrogates.bounded_cross_entropy(logits_in(logits, len(labels)) if labels.ndim == 1 else logits, labels, z)


@dataclass(frozen=True, kw_only=True)
class DrawnCertificate:
    """With probability at least 1 - `delta`, the true risk of `network` is at most `bound`.

    Attributes:
        network: The drawn network: a copy of the module, in evaluation mode.
        bound: The bound on its error, or on a regression's clipped loss.
        empirical_risk: That risk on the `m` rows that were given.
        method: The bound's name.
        divergence: The method's own divergence.
    """

    network: nn.Module
    bound: float
    empirical_risk: float
    m: int
    delta: float
    method: str
    divergence: float


class GaussianPosterior(nn.Module):
    """A Gaussian posterior over a module's weights, beside a fixed prior around the weights that it has now.

    Calling it runs the module with newly sampled weights. It starts at the prior, and an optimiser over its
    `parameters()` moves it. The module is copied, and the copy stays in evaluation mode.

    Args:
        module: The prior's mean. It must owe nothing to the rows that `certify` is given.
        variance: The prior's variance, for each weight.
        noise_on: The parameters that get noise, as submodules or globs. By default, all that are trainable.
        learn_variance: Whether the posterior learns a variance for each weight.

    Example:
        >>> posterior = GaussianPosterior(nn.Linear(4, 2), variance=0.1)
        >>> optimizer = torch.optim.Adam(posterior.parameters(), lr=0.01)
        >>> inputs, labels = torch.randn(500, 4), torch.randint(2, (500,))
        >>> risk = bounded_cross_entropy(posterior(inputs), labels).mean()
        >>> posterior.objective(risk, m=500).backward()
        >>> optimizer.step()
        >>> posterior.certify(inputs, labels).bound <= 1
        True
    """

    def __init__(
        self, module: nn.Module, *, variance: float, noise_on: Sequence[str] = (), learn_variance: bool = False
    ) -> None:
        super().__init__()
        require("variance", variance, 0 < variance < math.inf, "above 0 and finite")
        names = select_parameters(module, [noise_on] if isinstance(noise_on, str) else noise_on)
        prior = run_plainly(independent_copy(module))
        with keeping_ties(prior):
            prior.float().eval()
        # Not a submodule, so that no optimiser, `train()` or `load_state_dict` can change the prior.
        self._space = WeightSpace(prior, names)
        for parameter in prior.parameters():
            parameter.requires_grad_(False).grad = None
        self._prior_std, self._prior_digest = math.sqrt(variance), module_digest(prior)
        self.move = nn.Parameter(torch.zeros_like(self._space.flatten()))
        self.log_scale = nn.Parameter(torch.zeros_like(self.move)) if learn_variance else None
        self.bound_parameter = nn.Parameter(self.move.new_zeros(()))
        self._normals: Tensor | None = None

    def forward(self, inputs: Tensor) -> Any:
        """Run the module with one new sample of the weights for the whole batch.

        Return what it returns, or its `logits`.
        """
        space = self._prior_on_device()
        if space.scripted and self._normals is None:
            check_noise_reaches(space, inputs)
        self._normals, log_scale = torch.randn_like(self.move), self._log_scale()
        noise = self._normals if log_scale is None else self._normals * log_scale.exp()
        returned = space.call(space.unflatten(space.flatten() + self.move + self._prior_std * noise), inputs)
        return getattr(returned, "logits", returned)

    def kl(self) -> Tensor:
        """Return KL(posterior || prior), with its gradient."""
        return divergences.kl(self.move / self._prior_std, self._log_scale())

    def renyi2(self) -> Tensor:
        """Return Rényi's divergence of order 2 from the prior, with its gradient."""
        return divergences.renyi(self.move / self._prior_std, self._log_scale(), 2.0)

    def log_ratio(self) -> Tensor:
        """Return ln posterior(h)/prior(h) at the weights h of the last call, with its gradient."""
        if self._normals is None:
            raise InputError("log_ratio is about the last sample of the weights; call the posterior on a batch first")
        return divergences.log_ratio(self.move / self._prior_std, self._log_scale(), self._normals)

    def objective(self, risk: Tensor, *, m: int, name: str = "seeger", priors: int = 1, delta: float = 0.05) -> Tensor:
        """Return a PAC-Bayes bound as a training objective. Its value certifies nothing.

        Args:
            risk: The mean, over the last batch, of a differentiable loss in [0, 1].
            m: The number of rows that `certify` will be given.
            name: One of a study's objectives, `gibbs` aside.
            priors, delta: As for `certify`.

        Returns:
            The number to call `backward` on.

        Example:
            >>> posterior = GaussianPosterior(nn.Linear(4, 2), variance=0.1)
            >>> round(posterior.objective(torch.tensor(0.1), m=1000, name="mcallester").item(), 3)
            0.16
        """
        require("name", name, name in OBJECTIVES, f"one of {', '.join(OBJECTIVES)}")
        require("risk", f"a tensor of shape {tuple(risk.shape)}", risk.numel() == 1, "the mean over a batch")
        objective, evidence = OBJECTIVES[name], Evidence(risk=0.0, m=m, priors=priors, delta=delta)
        divergence = getattr(self, objective.divergence.replace("-", "_"))()
        return objective.formula(risk, divergence, evidence, self.bound_parameter)

    def certify(
        self,
        inputs: Any,
        targets: Any,
        *,
        delta: float = 0.05,
        priors: int = 1,
        draws: int = 1,
        method: str | None = None,
        loss: str = ZERO_ONE,
        clip: float | None = None,
        seed: int = 0,
    ) -> DrawnCertificate:
        """Draw a network, measure it in float32, and bound its true risk.

        The draw is seeded by `seed` and by the posterior, so asking again gives the same network.

        Args:
            inputs: The bound rows, as a tensor or an array. The posterior may have trained on them, the prior not.
            targets: Each row's class, as a position among the outputs; or its number, for a regression.
            delta: The chance that the bound is false.
            priors: How many priors, all fixed in advance, this one was chosen from with the help of these rows.
            draws: How many networks to draw. Each is paid for, and the best is kept.
            method: One of a study's `certificate.bound`. By default, the one that a study would use.
            loss: `zero-one`; or `squared`, `absolute` or `huber` with `clip`.
            clip: The level at which a regression's loss is clipped.
            seed: Fix it in advance: trying several is making more draws.

        Returns:
            The network and its bound.

        Example:
            >>> posterior = GaussianPosterior(nn.Linear(4, 1), variance=1e-4)
            >>> posterior.certify(torch.randn(500, 4), torch.randn(500), loss="absolute", clip=3).m
            500
        """
        certified_loss, space = _loss(loss, clip), self._prior_on_device()
        allowed = bounds_for_one_draw(zero_one=certified_loss.zero_one)
        method = method or NEWEST_RULES.draw_method(zero_one=certified_loss.zero_one)
        require("method", method, method in allowed, f"one of {', '.join(allowed)}")
        require("delta", delta, 0 < delta < 1, "between 0 and 1")
        require("draws", draws, draws >= 1, "at least 1")
        if module_digest(space.module) != self._prior_digest:
            raise InputError("the module changed its own tensors in evaluation mode, so the prior is no longer fixed")
        posterior = Posterior.moved(space.flatten(), self._prior_std, self.move, self._log_scale()).cpu()
        if not posterior.is_finite():
            raise InputError("the posterior has diverged: some of its weights are not finite")
        rows = _Rows(inputs, targets, certified_loss, self.move.device)
        claims = resolve((), Vocabulary(classes=None), certified_loss)
        plan = drawn.DrawPlan(
            claims=claims, method=method, candidates=priors, delta=delta / draws, seed=seed, draws=draws
        )
        draw = drawn.best_draw(plan, posterior, partial(rows.predict_each, space), rows.sample)
        network = run_plainly(independent_copy(space.module))
        load_tensors(network, space.tensors_at(draw.weights()))
        predictions = rows.predict_checked(WeightSpace(network, space.names))
        error = assess(predictions, rows.sample, claims, draw.budget()).error
        return DrawnCertificate(
            network=network,
            bound=error.bound,
            empirical_risk=error.value_of(error.risk),
            m=error.rows,
            delta=delta,
            method=method,
            divergence=error.divergence,
        )

    def _prior_on_device(self) -> WeightSpace:
        """Return the prior's weight space, which follows the posterior to its device."""
        require("the posterior's type", self.move.dtype, self.move.dtype == torch.float32, "float32 (use autocast)")
        if self._space.parameters[0].device != self.move.device:
            self._space = WeightSpace(move(self._space.module, self.move.device), self._space.names)
        return self._space

    def _log_scale(self) -> Tensor | None:
        if self.log_scale is not None:
            # Projected, since a value left outside the range would get no gradient to come back by.
            self.log_scale.data.clamp_(*LOG_SCALE_RANGE)
        return self.log_scale


def _loss(name: str, clip: float | None) -> Loss:
    if name == ZERO_ONE:
        require("clip", clip, clip is None, "None for the zero-one loss")
        return Loss()
    require("loss", name, name in REGRESSION_LOSSES, f"one of {', '.join((ZERO_ONE, *REGRESSION_LOSSES))}")
    require("clip", clip, clip is not None and 0 < clip < math.inf, "above 0 for a regression, and fixed in advance")
    return Loss(name, clip or 1.0)

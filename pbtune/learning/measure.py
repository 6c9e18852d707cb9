"""Measures networks in exact float32, and says what bounds a draw earns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import torch
from torch import Tensor

from pbtune.data.rows import Rows, evaluation_batch_size, in_full_batch
from pbtune.gaussian.check import check_rowwise
from pbtune.gaussian.posterior import Posterior
from pbtune.learning.device import exact_float32
from pbtune.learning.network import Network
from pbtune.theory import divergences
from pbtune.theory.bounds import BOUNDS, Evidence
from pbtune.theory.losses import Loss

_GROUP_BYTES = 1 << 23
_LARGEST_GROUP = 16
_CHECKED_ROWS = 12


def outputs_of(network: Network, weights: dict[str, Tensor], encoded: Tensor) -> Tensor:
    """The outputs for up to one evaluation batch. Certifying and predicting both come through here."""

    def call(batch: Tensor) -> Tensor:
        return network.space.call(weights, network.inputs(batch))

    return in_full_batch(call, encoded, evaluation_batch_size(tuple(encoded.shape[1:])))


def per_row(
    network: Network,
    rows: Rows,
    score: Callable[[Tensor, Tensor], Tensor],
    draws: Sequence[Tensor | None] = (None,),
) -> Tensor:
    """score(outputs, targets) for each draw and row. A batch is fetched once; None is the module as it is."""
    weights = [{} if flat is None else network.space.unflatten(flat.to(network.device)) for flat in draws]
    size = evaluation_batch_size(rows.shape)
    scores = torch.empty(len(draws), len(rows), dtype=torch.float64, device=network.device)
    with exact_float32(network.device):
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            encoded = rows.inputs(part)
            for position, each in enumerate(weights, start=1):
                # A module may write into its input.
                batch = encoded if position == len(weights) else encoded.clone()
                scores[position - 1, part] = score(outputs_of(network, each, batch), rows.targets[part])
    return scores.cpu()


def certified_losses(network: Network, loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    return loss.per_row(network.predictions(outputs), targets)


def risks(network: Network, rows: Rows, loss: Loss, draws: Iterable[Tensor | None]) -> Iterator[float]:
    """The clipped risk of each draw, scaled into [0, 1]. Only a few draws are held at a time."""
    draws = iter(draws)
    size = min(_LARGEST_GROUP, max(1, _GROUP_BYTES // (4 * network.space.size + 8 * len(rows))))
    while group := list(islice(draws, size)):
        yield from map(loss.unit_risk, per_row(network, rows, partial(certified_losses, network, loss), group))


def risk(network: Network, rows: Rows, loss: Loss, draw: Tensor | None = None) -> float:
    return next(risks(network, rows, loss, [draw]))


@dataclass(frozen=True)
class Pricing:
    """The evidence for any bound on one posterior's draws, with K priors and one share of delta."""

    posterior: Posterior
    m: int
    priors: int
    delta: float

    @cached_property
    def _standardized(self) -> tuple[Tensor, Tensor | None]:
        return self.posterior.standardized()

    @cached_property
    def alpha(self) -> float:
        return divergences.best_alpha(*self._standardized, self.delta)

    @cached_property
    def kl(self) -> float:
        return float(divergences.kl(*self._standardized))

    @cached_property
    def renyi2(self) -> float:
        return float(divergences.renyi(*self._standardized, 2.0))

    @cached_property
    def renyi_alpha(self) -> float:
        return float(divergences.renyi(*self._standardized, self.alpha))

    def log_ratio(self, normals: Tensor) -> float:
        return float(divergences.log_ratio(*self._standardized, normals))

    def evidence(self, method: str, risk: float, log_ratio: float, samples: int = 1) -> Evidence:
        own = BOUNDS[method].divergence
        divergence = 0.0 if own is None else log_ratio if own == "log-ratio" else getattr(self, own.replace("-", "_"))
        return Evidence(
            risk=risk,
            m=self.m,
            priors=self.priors,
            delta=self.delta,
            divergence=divergence,
            alpha=self.alpha if own == "renyi-alpha" else 2.0,
            samples=samples,
        )

    def bound(self, method: str, risk: float, log_ratio: float, samples: int = 1) -> float:
        return BOUNDS[method](self.evidence(method, risk, log_ratio, samples))


def measure_draws(
    network: Network, rows: Rows, loss: Loss, pricing: Pricing, normals: Iterable[Tensor]
) -> list[tuple[float, float]]:
    """The risk and the log-ratio l of the draw at each of `normals`."""
    log_ratios = []

    def draws() -> Iterator[Tensor]:
        for each in normals:
            log_ratios.append(pricing.log_ratio(each))
            yield pricing.posterior.weights_at(each)

    return list(zip(list(risks(network, rows, loss, draws())), log_ratios, strict=True))


def check_network(network: Network, rows: Rows) -> None:
    """Refuses a module that, with the weights it has now, is no fixed function of one row."""
    picked = torch.arange(_CHECKED_ROWS) % len(rows)
    with exact_float32(network.device):
        check_rowwise(network.module, partial(network.space.call, {}), network.inputs(rows.inputs(picked)))

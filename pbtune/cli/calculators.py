"""Commands that need no study."""

import json
from decimal import ROUND_CEILING, Decimal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pbtune.cli.certificates import Encoding
from pbtune.errors import InputError
from pbtune.theory.bounds import BOUNDS, Evidence, known_method, rows_needed


def bound(
    method: Annotated[str, Argument(metavar="METHOD", help=f"One of {', '.join(BOUNDS)}.")],
    risk: Annotated[float, Option(help="The risk on the bound rows, between 0 and 1.")],
    m: Annotated[int | None, Option("--m", help="The number of bound rows.")] = None,
    class_rows: Annotated[
        str | None,
        Option(metavar="N,N", help="In place of --m: each class's rows, if the risk is a mean over classes."),
    ] = None,
    priors: Annotated[float, Option(help="K, the number of priors paid for; or a statement's `candidates`.")] = 1,
    delta: Annotated[float, Option(help="The chance that the bound is false.")] = 0.05,
    divergence: Annotated[float, Option(help="The method's own divergence.")] = 0.0,
    samples: Annotated[int | None, Option(help="stochastic: the draws that the risk is the mean of.")] = None,
    alpha: Annotated[float, Option(help="renyi-alpha: the divergence's order.")] = 2.0,
    target: Annotated[float | None, Option(help="In place of --m: print the bound rows that this bound needs.")] = None,
) -> None:
    """Compute one bound, rounded up; or the rows that a target bound needs."""
    formula = BOUNDS[known_method(method)]
    if sum(each is not None for each in (m, class_rows, target)) != 1:
        raise InputError("give either --m or --class-rows, for a bound, or --target, for the rows that it needs")
    strata = () if class_rows is None else _class_rows(class_rows, method)
    m = sum(strata) if strata else m
    if samples is None and formula.holds_for == "average":
        raise InputError(f"{method} needs --samples, the number of draws that the risk is the mean of")
    evidence = Evidence(
        risk=risk,
        m=1 if m is None else m,
        priors=priors,
        delta=delta,
        divergence=divergence,
        samples=1 if samples is None else samples,
        alpha=alpha,
        strata=strata,
    )
    if target is None:
        print(f"{Decimal(formula(evidence)).quantize(Decimal('1e-12'), ROUND_CEILING):f}")
    else:
        print(rows_needed(method, evidence, target))


def _class_rows(text: str, method: str) -> tuple[int, ...]:
    counts = text.split(",")
    if method not in ("holdout-kl", "hammer-kl") or not all(each.strip().isdecimal() for each in counts):
        raise InputError("--class-rows is for holdout-kl and hammer-kl, and takes counts of rows, as in 100,400,50")
    return tuple(map(int, counts))


def tail(
    file: Annotated[Path, Argument(help="A table with a column of losses.")],
    column: Annotated[str | None, Option(help="Needed if there are several.")] = None,
    encoding: Encoding = None,
    eps: Annotated[float | None, Option(help="The deviation in delta_n. Default: two standard errors.")] = None,
    confidence: Annotated[float, Option(help="Also find the eps at which delta_n is 1 minus this.")] = 0.95,
    lattice: Annotated[float | None, Option(help="The spacing of the losses, if they lie on a lattice.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Estimate the tail of a column of losses from any model. These are estimates, not guarantees."""
    from pbtune.data.tables.table import read_number_column
    from pbtune.theory.tail_analysis import HEAVY_TAIL_WARNING, analyse

    analysis = analyse(read_number_column(file, column, encoding), eps=eps, confidence=confidence, lattice=lattice)
    if as_json:
        print(json.dumps({"estimates": analysis.metrics()}, indent=1))
        return
    lines = [
        f"{analysis.n:,} losses, with mean {analysis.mean:.6g}. All that follows is an estimate, not a guarantee.",
        f"delta_n, the chance that the mean misses the risk by {analysis.eps:.4g} or more: {analysis.delta_n:.4g}",
        f"eps at which delta_n is {1 - confidence:.4g}: {analysis.eps_at_confidence:.4g}",
    ]
    if gamma := analysis.gamma:
        lines.append(
            f"Gamma fit: shape {gamma.shape:.4g}, rate {gamma.rate:.4g}, Kolmogorov distance "
            f"{analysis.gamma_distance:.3f}, delta_n {analysis.gamma_delta_n:.4g}"
        )
    if stable := analysis.stable:
        lines.append(
            f"Stable fit (a diagnostic, since it has no mean): index {stable.index:.4g}, scale {stable.scale:.4g}, "
            f"Kolmogorov distance {analysis.stable_distance:.3f}"
        )
    if analysis.tail_index is not None:
        lines.append(f"Hill's tail index: {analysis.tail_index:.3g} (moments of that order and above look infinite)")
    print(*lines, *([f"Warning: {HEAVY_TAIL_WARNING}"] if analysis.heavy_tailed else []), sep="\n")

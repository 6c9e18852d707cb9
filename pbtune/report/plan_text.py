"""What a study will do, as plain text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pbtune.certificate.wording import rounded_up
from pbtune.checks.findings import Findings
from pbtune.common.spelling import counted, one_line, printable
from pbtune.config.dimensions import size_of
from pbtune.config.space import Space
from pbtune.config.spec import Spec
from pbtune.data.dataset import Dataset
from pbtune.data.split import Partition
from pbtune.report.resource_use import DiskUse, MemoryUse
from pbtune.report.terminal import near, params_text, short, table, warning_lines, wrapped
from pbtune.store.certificates import NetworkResult
from pbtune.theory.bounds import BOUNDS, Evidence
from pbtune.training.sizes import NetworkSize, bytes_text

_SHOWN_VALUES = 12
_TYPICAL_RISK = 0.1
_ALWAYS_SHOWN = ("model", "model_args", "variance", "epochs", "lr", "objective")
_SHOWN_IF_SET = ("prior.bins", "prior.steps")


def plan_summary(
    spec: Spec, dataset: Dataset, rows: Partition, findings: Findings, hints: list[str], location: str, outlook: str
) -> str:
    summary = (
        f"{spec.name}: {counted(spec.budget, 'trial')} ({spec.search.sampler}) on {len(rows.training):,} training "
        f"rows, in {near(location)}\n{outlook}"
    )
    if spec.standing.certified:
        priors = counted(spec.num_priors, "candidate network")
        summary += f"\nThe file allows {priors} (each epoch of each setting); the bound pays for the choice."
    return "\n".join([summary, *_planned_claims(spec, dataset), *_findings(findings), *_hints(hints)])


def outlook_text(spec: Spec, sealed_rows: int, rows: int, reason: str | None) -> str:
    """Say in two lines what a study will give, and what is left for later. `reason` is why it gives an estimate."""
    if spec.standing.certified:
        result = f"This study will end with a certificate, on {counted(rows, 'open row' if sealed_rows else 'row')}."
    else:
        result = f"This study will end with an estimate and no certificate, because {reason}."
    if sealed_rows:
        later = f"{counted(sealed_rows, 'row')} stay sealed: `pbtune unseal` certifies your best study on them, once."
    elif spec.standing.certified:
        later = "No row is sealed, so later studies on these rows will give only estimates."
    else:
        later = "No row is sealed. Another --workspace starts afresh, but you may then not pick between the two."
    return f"{one_line(result)}\n{later}"


def opening_text(
    spec: Spec, dataset: Dataset, rows: Partition, findings: Findings, trial: int, risk: float, like: NetworkResult
) -> str:
    """Say what an opening will certify, and forecast its bound.

    `risk` is the winner's on the open rows, and `like` is a hold-out result whose formula and payments it takes.
    """
    split, unit = spec.prior.values("split")[0], "row" if dataset.groups is None else "group"
    m, error = rows.bound_units(split), like.assessment.error
    if spec.standing.inherits:
        what = f"the drawn network of trial {trial} is taken as it is, and certified"
    else:
        open_units = counted(rows.units - m, f"open {unit}")
        what = f"the settings of trial {trial} are trained on all {open_units}, and certified"
    measured = error.risk_of(risk)
    expected = replace(
        error,
        risk=measured,
        rows=m,
        histogram=error.histogram if math.isclose(measured, error.risk) else None,
        delta=error.delta / like.delta * spec.shares.holdout_share,
        candidates=error.candidates / like.candidates,
    )
    lines = [
        f"{spec.name}: opening {spec.standing.opening} of the seal. In it, {what} on {counted(m, f'sealed {unit}')}, "
        "which are then spent.",
        f"Forecast: a bound of about {rounded_up(expected.recomputed(), 3)} on the {spec.task.risk_name}, if that "
        f"comes out at {short(risk)}, as it did on the open rows. That figure was picked as the best, so it may be a "
        "little low.",
    ]
    return "\n".join([*map(wrapped, lines), *_planned_claims(spec, dataset), *_findings(findings)])


def plan_text(
    spec: Spec,
    dataset: Dataset,
    rows: Partition,
    sizes: Sequence[NetworkSize],
    baseline: float,
    findings: Findings,
    hints: list[str],
) -> str:
    schema, loss = dataset.schema, spec.certified_loss
    target = f"{schema.outputs} classes" if schema.classes else f"{loss.name} loss clipped at {short(loss.clip)}"
    data = [
        f"Data: {spec.data.source} ({schema.kind}, {' x '.join(map(str, schema.shape))}; {target})",
        *(f"  {note}" for note in dataset.notes),
        f"  {len(rows.training):,} training rows, {len(rows.test):,} test rows",
        f"  the best constant guess has risk {short(baseline)}",
    ]
    splits: list[Sequence[Any]] = [("split", "prior rows", "bound rows", "bound groups" if dataset.groups else "")]
    for split in (all_splits := spec.prior.values("split"))[:: math.ceil(len(all_splits) / _SHOWN_VALUES)]:
        groups = f"{rows.bound_units(split):,}" if dataset.groups else ""
        splits.append((split, f"{len(rows.prior_rows(split)):,}", f"{len(rows.bound_rows(split)):,}", groups))
    space = [*_space_lines(spec.prior), *_space_lines(spec.posterior)]
    fixed = {
        name: each.written()
        for name, each in (spec.prior.dimensions | spec.posterior.dimensions).items()
        if name not in spec.searched
        and (name.split(".")[1] in _ALWAYS_SHOWN or (name in _SHOWN_IF_SET and each.written()))
    }
    own, weights = spec.certificate, dict[str, int]()
    for size in sizes:
        weights[size.settings.model] = max(weights.get(size.settings.model, 0), size.noisy_weights)
    parts = [
        f"{spec.name} is valid.",
        "\n".join(map(one_line, data)),
        "Splits:\n" + table(splits),
        "\n".join(["Space:", *map(one_line, space), wrapped(params_text(fixed), "  fixed: ")]),
        *_planned_claims(spec, dataset),
        "Noisy weights: " + ", ".join(f"{count:,} in {one_line(model)}" for model, count in weights.items()),
        _footprint_text(DiskUse.of(spec, dataset, sizes), MemoryUse.of(spec, dataset, sizes)),
        f"K = {spec.num_priors} priors (candidate networks: each epoch of each setting) are paid for, at delta "
        f"{own.delta:g}{f' with {own.extra_bits:g} extra bits' if own.extra_bits else ''}.\n"
        f"{_cost_of_searching(spec, rows)}"
        f"{counted(spec.budget, 'trial')} ({spec.search.sampler}); the draw is certified by {spec.method}.",
        *_findings(findings),
        *_hints(hints),
    ]
    return printable("\n\n".join(parts))


def _footprint_text(disk: DiskUse, memory: MemoryUse) -> str:
    lines = [
        f"Disk: up to about {bytes_text(disk.total)}",
        f"  {bytes_text(disk.priors)} for {counted(disk.epochs, 'stored epoch')} of priors, of which a finished study "
        "keeps few",
        f"  {bytes_text(disk.posteriors)} for posteriors, and {bytes_text(disk.certificate)} for the certificate",
        f"  {bytes_text(disk.checkpoints)} for the checkpoints of {counted(disk.running, 'trial')} at a time",
        f"  {bytes_text(disk.cache)} of cached data, until the study ends",
        f"Memory: up to about {bytes_text(memory.total)} in a process, of which {bytes_text(memory.libraries)} is "
        "libraries",
        f"  {bytes_text(memory.reading)} while the data is read",
        f"  {bytes_text(memory.weights)} for a trial's weights and optimisers, and {bytes_text(memory.activations)} "
        "for a batch",
        f"  and {bytes_text(memory.rows)} of rows, which are mapped from a file unless they fit on a GPU",
    ]
    return "\n".join(lines)


def _planned_claims(spec: Spec, dataset: Dataset) -> list[str]:
    if not spec.claims:
        return []
    positive = spec.vocabulary(dataset).positive
    goal = next((each for each in spec.claims if each.required is None), None)
    lines = ["Claims, beside the error" + ("" if positive is None else f" (the positive class is {positive!r})") + ":"]
    for each in spec.claims:
        side = "at least" if each.side == "lower" else "at most"
        role = ", the goal" if each is goal else ""
        if each.required is not None:
            role = f", required to be {side} {each.required:g}"
        lines.append(f"  {each.metric}{f' by {each.by}' if each.by else ''}{role}")
    return ["\n".join(map(one_line, lines))]


def _space_lines(space: Space[Any], indent: str = "  ", *, is_branch: bool = False) -> Iterator[str]:
    for name, each in space.own.items():
        if size_of(each) > 1:
            yield f"{indent}{name}: {_dimension_text(each.written())}"
        elif is_branch:
            yield f"{indent}{name}: {short(each.written())}"
    for number, branch in enumerate(space.one_of, start=1):
        yield f"{indent}{space.side}.one_of, branch {number}:"
        yield from _space_lines(branch, f"{indent}  ", is_branch=True)


def _cost_of_searching(spec: Spec, rows: Partition) -> str:
    """Say by how much the choice among priors widens a typical bound, in whole lines."""
    m, settings = rows.bound_units(max(spec.prior.values("split"))), spec.weights.distinct_means
    if settings == 1 or not spec.standing.certified:
        return ""
    alone, searched = (
        BOUNDS["holdout-kl"](Evidence(risk=_TYPICAL_RISK, m=m, priors=each, delta=spec.shares.holdout_share))
        for each in (1, settings)
    )
    text = (
        f"Choosing among {settings:,} settings of the prior widens this study's bound: at a measured risk of "
        f"{_TYPICAL_RISK}, from about {short(alone)} to {short(searched)}. It costs an opening nothing."
    )
    return f"{wrapped(text)}\n"


def _dimension_text(written: dict[str, Any]) -> str:
    if "values" not in written:
        return f"{short(written['min'])} to {short(written['max'])}{', log' if written['log'] else ''}"
    values = written["values"]
    rest = f", .. ({len(values)} values)" if len(values) > _SHOWN_VALUES else ""
    return ", ".join(map(short, values[:_SHOWN_VALUES])) + rest


def _findings(findings: Findings) -> list[str]:
    lines = warning_lines([each.text for each in findings.warnings])
    if findings.population:
        lines.insert(0, wrapped(one_line(f"The certificate will be about new rows {findings.population}.")))
    return lines


def _hints(hints: list[str]) -> list[str]:
    return [wrapped(text, "Hint: ") for text in hints]

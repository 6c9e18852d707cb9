"""Plans, statuses and certificates as plain text."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbtune.bundle.wording import headline_text, rounded_up, search_cost, threshold_text, unit_text
from pbtune.report.claims_table import claim_rows, measured_recall_text
from pbtune.report.view import StudyStatus
from pbtune.store.certificates import BaseCertificate, Certificate
from pbtune.store.records import Params

if TYPE_CHECKING:
    from pbtune.config.spec import Spec
    from pbtune.data.dataset import Dataset
    from pbtune.data.split import Partition

_WIDTH = 100
_SHOWN_VALUES = 12


def printable(text: str) -> str:
    """Users' names and labels must not steer the terminal."""
    return "".join(
        char if char.isprintable() or char == "\n" else char.encode("unicode_escape").decode() for char in text
    )


def short(value: Any) -> str:
    return (
        f"{value:.4g}"
        if isinstance(value, float) and abs(value) < 1e4
        else f"{value:.0f}"
        if isinstance(value, float)
        else str(value)
    )


def params_text(params: Params) -> str:
    return " ".join(f"{name}={short(value)}" for name, value in params.items())


def certificate_text(certificate: Certificate, bundle: Path) -> str:
    unit = "groups" if certificate.group else "rows"
    rows: list[Sequence[Any]] = [
        ("network", "bound", "on bound rows", "on test rows", f"bound {unit}", "method", "trial")
    ]
    for kind, each in sorted(certificate.networks.items(), key=lambda entry: entry[0] != certificate.best):
        test = "-" if each.test_risk is None else short(each.test_risk)
        rows.append(
            (kind, rounded_up(each.bound), short(each.empirical_risk), test, f"{each.m:,}", each.method, each.trial)
        )
    parts = [
        f"Certificate for {certificate.name}",
        wrapped(headline_text(certificate)),
        _table(rows),
        wrapped(search_cost(certificate)),
        *claims_text(certificate),
        *caveats_text(certificate),
        f"Files: {_near(bundle)}",
    ]
    return printable("\n\n".join(parts))


def claims_text(certificate: BaseCertificate) -> list[str]:
    """Paragraphs with every claim of every network, the best first; or else with the best one's measured recall."""
    parts = []
    for kind, network in sorted(certificate.networks.items(), key=lambda entry: entry[0] != certificate.best):
        if rows := claim_rows(certificate, network):
            unit, threshold = unit_text(certificate, conditional=True), threshold_text(certificate, network)
            heading = f"Claims of the {kind} network{unit}. {threshold or ''}"
            parts.append(f"{wrapped(heading)}\n{_table([('claim', 'certified', 'measured', 'on', ''), *rows])}")
    recall = measured_recall_text(certificate.networks[certificate.best])
    return parts + ([wrapped(recall)] if recall else [])


def caveats_text(certificate: BaseCertificate) -> list[str]:
    assumed = (wrapped(text, "  - ") for text in certificate.assumptions)
    return [
        "\n".join(["All of these bounds hold together, assuming that:", *assumed]),
        *_warnings(certificate.warnings),
    ]


def status_text(status: StudyStatus) -> str:
    finished = sum(trial.state.finished for trial in status.trials)
    rows: list[Sequence[Any]] = [("trial", "state", "score", "settings")]
    for trial in status.trials:
        detail = params_text(trial.params) + (f"  ({trial.reason})" if trial.reason else "")
        rows.append((trial.number, trial.state, "-" if trial.score is None else short(trial.score), detail))
    bound = status.certified_bound
    ending = "There is none yet." if bound is None else f"The certified bound on the error is {rounded_up(bound)}."
    ending += " The requirement is NOT met." if status.requirement_met is False else ""
    heading = f"{status.name}: {status.state}, {finished} of {status.budget} trials finished"
    return printable(f"{heading}\n\n{_table(rows)}\n\nA score ranks trials and is not a certificate. {ending}")


def plan_summary(spec: "Spec", dataset: "Dataset", rows: "Partition", hints: list[str], location: str) -> str:
    summary = (
        f"{spec.name}: {spec.budget} trials ({spec.search.sampler}) on {len(rows.training):,} training rows, "
        f"K = {spec.num_priors:,}, in {_near(Path(location))}"
    )
    warnings = _warnings([each.text for each in dataset.warnings])
    return "\n".join([summary, *_planned_claims(spec, dataset), *warnings, *_hints(hints)])


def plan_text(
    spec: "Spec", dataset: "Dataset", rows: "Partition", weights: dict[str, int], baseline: float, hints: list[str]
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
    for split in spec.prior.values("split"):
        groups = f"{rows.bound_units(split):,}" if dataset.groups else ""
        splits.append((split, f"{len(rows.prior_rows(split)):,}", f"{len(rows.bound_rows(split)):,}", groups))
    space = [f"  {name}: {_dimension_text(each.written())}" for name, each in spec.searched.items()]
    fixed = {
        name: each.written()
        for name, each in (spec.prior.dimensions | spec.posterior.dimensions).items()
        if name not in spec.searched
        and name.split(".")[1] in ("model", "model_args", "variance", "epochs", "lr", "objective")
    }
    own = spec.certificate
    parts = [
        f"{spec.name} is valid.",
        "\n".join(data),
        "Splits:\n" + _table(splits),
        "\n".join(["Space:", *space, wrapped(params_text(fixed), "  fixed: ")]),
        *_planned_claims(spec, dataset),
        "Noisy weights: " + ", ".join(f"{count:,} in {model}" for model, count in weights.items()),
        f"K = {spec.num_priors} priors are paid for, at delta {own.delta:g} with {own.extra_bits:g} extra bits. "
        f"{spec.budget} trials ({spec.search.sampler}); the draw is certified by {spec.method}.",
        *_warnings([each.text for each in dataset.warnings]),
        *_hints(hints),
    ]
    return printable("\n\n".join(parts))


def _planned_claims(spec: "Spec", dataset: "Dataset") -> list[str]:
    if not spec.claims:
        return []
    positive = spec.vocabulary(dataset).positive
    goal = next((each for each in spec.claims if each.required is None), None)
    lines = ["Claims, beside the error" + ("" if positive is None else f" (the positive class is {positive!r})") + ":"]
    for each in spec.claims:
        side = "at least" if each.side == "lower" else "at most"
        role = (
            f", required to be {side} {each.required:g}" if each.required is not None else ", the goal" * (each is goal)
        )
        lines.append(f"  {each.metric}{f' by {each.by}' if each.by else ''}{role}")
    return ["\n".join(lines)]


def _dimension_text(written: dict[str, Any]) -> str:
    if "values" not in written:
        return f"{short(written['min'])} to {short(written['max'])}{', log' if written['log'] else ''}"
    values = written["values"]
    rest = f", .. ({len(values)} values)" if len(values) > _SHOWN_VALUES else ""
    return ", ".join(map(short, values[:_SHOWN_VALUES])) + rest


def _warnings(warnings: list[str]) -> list[str]:
    return [wrapped(text, "Warning: ") for text in warnings]


def _hints(hints: list[str]) -> list[str]:
    return [wrapped(text, "Hint: ") for text in hints]


def wrapped(text: str, lead: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)


def _table(rows: Sequence[Sequence[Any]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  " + "  ".join(str(c).ljust(w) for c, w in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def _near(path: Path) -> Path:
    with suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path

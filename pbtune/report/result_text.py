"""A study's certificate or estimate as plain text: what `run` prints at its end."""

from collections.abc import Sequence
from typing import Any

from pbtune.certificate.wording import best_first, estimate_text, headline_text, risk_name, search_cost
from pbtune.common.spelling import counted, printable
from pbtune.report.description import (
    cases_of,
    data_text,
    measured_rows,
    model_text,
    network_rows,
    network_text,
    next_step,
    split_text,
    text_on_test_rows,
)
from pbtune.report.terminal import caveats_text, claims_text, near, table, warning_lines, wrapped
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.estimates import Estimate
from pbtune.store.records import TrialState


def result_text(view: StudyView, certificate: Certificate) -> str:
    manifest = view.manifest
    networks = (wrapped(network_text(view, certificate, kind), f"  {kind:9}") for kind in best_first(certificate))
    parts = [
        f"Certificate for {certificate.name}",
        wrapped(headline_text(certificate, cases=cases_of(manifest))),
        wrapped(f"Data: {data_text(manifest)} {split_text(certificate)}"),
        "\n".join(["Two networks are certified, and `pbtune predict` uses the first:", *networks]),
        _bounds_table(view, certificate),
        *map(wrapped, filter(None, [text_on_test_rows(view, certificate)])),
        wrapped(_trials_text(view)),
        wrapped(search_cost(certificate)),
        *claims_text(certificate),
        *caveats_text(certificate),
        f"Files: {near(f'{view.location}/{layout.CERTIFICATE_FOLDER}')}",
        *map(wrapped, filter(None, [next_step(manifest, near(view.location))])),
    ]
    return printable("\n\n".join(parts))


def estimate_result_text(view: StudyView, estimate: Estimate) -> str:
    """Say what a study without a certificate has measured, and what to do next."""
    manifest, best = view.manifest, estimate.networks[estimate.best]
    parts = [
        f"Estimate for {estimate.name}",
        wrapped(estimate_text(estimate)),
        wrapped(f"Data: {data_text(manifest)} Model: {model_text(manifest, best)}."),
        table([("measured", "value", "on"), *measured_rows(estimate)]),
        wrapped(_trials_text(view)),
        *warning_lines([each.text for each in view.warnings]),
        f"Files: {near(f'{view.location}/{layout.NETWORK_FOLDER}')}, which `pbtune predict` takes",
        *map(wrapped, filter(None, [next_step(manifest, near(view.location))])),
    ]
    return printable("\n\n".join(parts))


def _trials_text(view: StudyView) -> str:
    finished = counted(sum(each.finished for each in view.trials), "trial")
    if failed := sum(each.state is TrialState.FAILED for each in view.trials):
        return f"{failed:,} of {finished} failed; `pbtune logs` says why, and `resume --retry-failed` runs them again."
    return f"Of {finished}, none failed."


def _bounds_table(view: StudyView, certificate: Certificate) -> str:
    unit, tested = "groups" if certificate.group else "rows", certificate.data.test_rows > 0
    heads = (
        "network",
        f"{risk_name(certificate)} at most",
        "measured on bound rows",
        "on test rows",
        f"bound {unit}",
        "formula",
    )
    rows: list[Sequence[Any]] = [heads, *network_rows(view, certificate)]
    return table([[*row[:3], *row[3 if tested else 4 :]] for row in rows])

"""A study's certificate or estimate as plain text: in short for the end of `run`, and in full for `status`."""

import shlex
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
from pbtune.report.terminal import assumptions_text, claims_text, near, table, warning_lines, wrapped
from pbtune.report.view import StudyView
from pbtune.store import layout
from pbtune.store.certificates import Certificate
from pbtune.store.records import TrialState


def result_text(view: StudyView) -> str:
    """Return a finished study's statement, its warnings, its files and the next step."""
    place = near(view.location)
    if certificate := view.certificate:
        heading, folder = f"Certificate for {certificate.name}", layout.CERTIFICATE_FOLDER
        statement = headline_text(certificate, cases=cases_of(view.manifest))
        rest = "Its assumptions and all claims"
    else:
        assert view.estimate is not None
        heading, folder = f"Estimate for {view.estimate.name}", layout.NETWORK_FOLDER
        statement = estimate_text(view.estimate)
        rest = "All that was measured"
    parts = [
        heading,
        wrapped(statement),
        *warning_lines([each.text for each in view.warnings]),
        *_failures(view),
        f"Files: {place}/{folder}\n{rest}: `pbtune status {shlex.quote(place)}`, or `pbtune report`.",
        *map(wrapped, filter(None, [next_step(view.manifest, place)])),
    ]
    return printable("\n\n".join(parts))


def details_text(view: StudyView) -> list[str]:
    """Return the paragraphs that `result_text` leaves out. A study without a result has none."""
    manifest, certificate, estimate = view.manifest, view.certificate, view.estimate
    if estimate:
        return [
            wrapped(f"Data: {data_text(manifest)} Model: {model_text(manifest, estimate.networks[estimate.best])}."),
            table([("measured", "value", "on"), *measured_rows(estimate)]),
        ]
    if certificate is None:
        return []
    networks = (wrapped(network_text(view, certificate, kind), f"  {kind:9}") for kind in best_first(certificate))
    return [
        wrapped(f"Data: {data_text(manifest)} {split_text(certificate)}"),
        "\n".join(["Two networks are certified, and `pbtune predict` uses the first:", *networks]),
        _bounds_table(view, certificate),
        *map(wrapped, filter(None, [text_on_test_rows(view, certificate)])),
        wrapped(search_cost(certificate)),
        *claims_text(certificate),
        assumptions_text(certificate),
    ]


def _failures(view: StudyView) -> list[str]:
    failed = sum(each.state is TrialState.FAILED for each in view.trials)
    finished = counted(sum(each.finished for each in view.trials), "trial")
    text = f"{failed:,} of {finished} failed; `pbtune logs` says why, and `resume --retry-failed` runs them again."
    return [wrapped(text)] if failed else []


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

"""What trials printed and how they failed, as `logs` shows it."""

import textwrap

from pbtune.data.spelling import printable
from pbtune.errors import InputError
from pbtune.report.terminal import params_text
from pbtune.store.records import StudyState, TrialRecord
from pbtune.store.study_store import StudyStore


def logs_text(store: StudyStore, number: int | None) -> str:
    """Of one trial, or of all that have started."""
    if number is not None and number not in (numbers := store.trial_numbers()):
        known = f"its trials go up to {numbers[-1]}" if numbers else "it has none yet"
        raise InputError(f"{store.location} has no trial {number}; {known}")
    records = [each for each in store.trials() if each.started] if number is None else [store.trial(number)]
    state = store.state()
    texts = [_trial_text(record, state, store.output(record.number)) for record in records if record]
    return printable("\n\n".join(texts).expandtabs()) or "No trial has started."


def _trial_text(record: TrialRecord, study: StudyState, output: str) -> str:
    place = f" on {record.node}, device {record.device}" if record.node else ""
    lines = [f"trial {record.number}: {record.state_in(study)}{place}  {params_text(record.params)}".rstrip()]
    # A progress bar draws its line again and again.
    shown = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    lines += _section("It printed:", shown) if output else []
    for fault in record.faults:
        lines += _section(f"It was cut short on {fault.node}:", f"{fault.message}\n{fault.traceback}")
    if record.reason:
        lines += _section("It ended:", f"{record.reason}\n{record.traceback or ''}")
    return "\n".join(lines)


def _section(heading: str, text: str) -> list[str]:
    """Indented, so that a trial's text cannot pass for a line of ours."""
    return [f"  {heading}", textwrap.indent(text.rstrip(), "    ")]

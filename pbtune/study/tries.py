"""Enters a try of `certify` in the ledger. It pays for the earlier tries on its rows, and may read no sealed row."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pbtune.adapters.model_run import array_digest
from pbtune.adapters.output_checks import AgainstTargetError
from pbtune.checks.cell_hashes import encoded
from pbtune.checks.footprints import Footprint
from pbtune.common.caveats import AFRESH
from pbtune.common.hashing import digest
from pbtune.common.spelling import quoted
from pbtune.data.source_rows import SourceRows
from pbtune.data.tables.encoding import read_annotations
from pbtune.errors import InputError, causes
from pbtune.store.ledger import Entry, RowHashes, SealTerms
from pbtune.study.known_rows import Recogniser, family, live_seals


def seals_read_by(recogniser: Recogniser, *, break_seal: bool) -> list[SealTerms]:
    """Return the seals that measuring on these rows would spend. Raise InputError at one, unless that is allowed.

    Rows that an opening has spent are always refused, since a try on them would be a second opening.
    """
    ledger = recogniser.ledger
    for entry in ledger.entries:
        if entry.kind == "opening" and (recogniser.overlap(entry).in_order or recogniser.overlap(entry, "sealed").rows):
            raise InputError(
                f"the opening {quoted(entry.name)} of {ledger.workspace.location} has spent some of these rows on its "
                f"certificate. Certify on fresh rows. {AFRESH}"
            )
    spent = [each for each in live_seals(ledger) if recogniser.sealed_rows(each)]
    if spent and not break_seal:
        raise InputError(
            f"some of these rows are sealed, since the study {quoted(family(ledger, spent[0])[0].name)} of "
            f"{ledger.workspace.location}. `pbtune unseal` certifies a study's network on them. To certify this model "
            "on them instead, add --break-seal: studies of this data then give only estimates"
        )
    return spent


def add_try(recogniser: Recogniser, planned: Entry, *, break_seal: bool) -> int:
    """Add a try to the ledger, and return which one it is. One that only repeats an earlier try is that try again."""
    ledger, spent = recogniser.ledger, seals_read_by(recogniser, break_seal=break_seal)
    tries = (each for each in ledger.entries if each.kind == "try")
    earlier = [each for each in tries if recogniser.likeness(each).rows or recogniser.shared_groups(each, "groups")]
    same = next((each for each in earlier if each.id == planned.id), None)
    number = same.number if same else 1 + max((each.number for each in earlier), default=0)
    if spent or not same:
        entry = planned.model_copy(update={"number": number, "breaks": [each.salt for each in spent]})
        ledger.add(entry, RowHashes(whole=Footprint.of(recogniser.cells), groups=encoded(recogniser.groups)))
    return number


@contextmanager
def counting_refusals(
    recogniser: Callable[[], Recogniser], name: str, delta: float, *, break_seal: bool
) -> Iterator[None]:
    """Count it as a try if outputs are refused for how they do on the rows. `recogniser` reads the ledger anew.

    On other rows the same command might have ended in a certificate, so the corrected one is a second chance.
    """
    try:
        yield
    except InputError as error:
        refusal = next((each for each in causes(error) if isinstance(each, AgainstTargetError)), None)
        if refusal is None:
            raise
        identity = digest("refused", array_digest(refusal.outputs), array_digest(refusal.targets))
        planned = Entry(kind="try", id=identity, name=name, delta=delta)
        while True:
            known = recogniser()
            number = add_try(known, planned, break_seal=break_seal)
            if known.ledger.save():  # or else another try came first
                raise InputError(f"{error}. This has looked at the rows, so it counts as try {number}") from error


def group_names(rows: SourceRows) -> tuple[str, ...]:
    """Return the names of the rows' groups. Without groups there are none."""
    if (column := rows.settings.group) is None or rows.grid.find([column]) == [None]:
        return ()
    return read_annotations(rows.grid, {column: "group"}, rows.settings)[column].part(rows.settings.group_pattern).names

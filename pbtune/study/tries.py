"""Enters a try of `certify` in the ledger. It pays for the earlier tries on its rows, and may read no sealed row."""

from pbtune.checks.footprints import Footprint
from pbtune.common.spelling import quoted
from pbtune.data.inventory import Inventory
from pbtune.errors import InputError
from pbtune.store.ledger import Entry, Ledger, RowHashes, SealTerms
from pbtune.study.known_rows import Recogniser, family, live_seals


def seals_read_by(ledger: Ledger, cells: Inventory, *, break_seal: bool) -> list[SealTerms]:
    """Return the seals that measuring on these rows would spend. Raise InputError at one, unless that is allowed."""
    recogniser = Recogniser(ledger, cells)
    spent = [each for each in live_seals(ledger) if recogniser.sealed_rows(each)]
    if spent and not break_seal:
        raise InputError(
            f"some of these rows are sealed, since the study {quoted(family(ledger, spent[0])[0].name)} of "
            f"{ledger.workspace.location}. `pbtune unseal` certifies a study's network on them. To certify this model "
            "on them instead, add --break-seal: studies of this data then give only estimates"
        )
    return spent


def add_try(ledger: Ledger, cells: Inventory, planned: Entry, *, break_seal: bool) -> int:
    """Add a try to the ledger, and return which one it is. One that only repeats an earlier try is that try again."""
    spent = seals_read_by(ledger, cells, break_seal=break_seal)
    recogniser = Recogniser(ledger, cells)
    earlier = [each for each in ledger.entries if each.kind == "try" and recogniser.overlap(each).rows]
    same = next((each for each in earlier if each.id == planned.id), None)
    number = same.number if same else 1 + max((each.number for each in earlier), default=0)
    if spent or not same:
        entry = planned.model_copy(update={"number": number, "breaks": [each.salt for each in spent]})
        ledger.add(entry, RowHashes(whole=Footprint.of(cells)))
    return number

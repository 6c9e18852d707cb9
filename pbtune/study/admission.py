"""Decides from the ledger which rows a study may read, and whether it ends with a certificate or with an estimate.

The rule behind it all is that a row bounds only what was declared before anything read it. So the first study is
certified on the open rows, each opening on sealed rows that nothing has read, and every other study gives an estimate.
"""

from dataclasses import dataclass, replace

import numpy as np

from pbtune.checks.cell_hashes import decoded
from pbtune.checks.footprints import Finder, Footprint
from pbtune.common.caveats import AFRESH
from pbtune.common.spelling import counted, quoted
from pbtune.config.spec import Spec, read_spec
from pbtune.config.standing import Standing
from pbtune.data.annotations import Annotation
from pbtune.data.seal import Sides, Source, is_drawn, packed_bits
from pbtune.errors import InputError, SettingError
from pbtune.store import layout
from pbtune.store.ledger import Entry, Ledger, RowHashes, SealTerms
from pbtune.store.study_store import StudyStore
from pbtune.study.known_rows import (
    CHANCE_COPIES,
    Recogniser,
    breaker_of,
    family,
    holds_test_rows,
    live_seals,
    open_ledger,
    related_entries,
    unopened_entries,
)
from pbtune.theory.accounting import part_of

_FEWEST_ROWS, _FEWEST_GROUPS = 10, 5  # on fewer, even a flawless network's bound says next to nothing
_FRESH_ROWS = f"`pbtune certify` on fresh rows certifies any network. {AFRESH}"


@dataclass(frozen=True)
class Company:
    """The studies of one `run --seeds`, which were fixed together. The ledger knows them by `id`."""

    id: str
    names: list[str]


@dataclass(frozen=True)
class Admission:
    """What the ledger grants a study. `reason` says why it gives only an estimate, if it does."""

    standing: Standing
    sides: Sides
    entry: Entry
    reason: str | None = None


class OvertakenError(InputError):
    """Another driver has entered the ledger first, so this study's standing is out of date."""


def admit(ledger: Ledger, source: Source, spec: Spec, company: Company | None, *, break_seal: bool) -> Admission:
    """Admit a study. Raise InputError if it would spend a seal, unless `break_seal` allows that."""
    recogniser, related = related_entries(ledger, source)
    mismatches = {
        seal: _mismatch(seal, related, recogniser, source)
        for seal in live_seals(ledger)
        if any(each.seal == seal for each in related)
    }
    seal = next((each for each, mismatch in mismatches.items() if mismatch is None), None)
    if not related and spec.data.sealed:
        salt = source.inventory.digest()
        seal = SealTerms(salt=salt, share=spec.data.sealed, naming=source.naming, copies=spec.data.copies)
    standing, sides = _divided(ledger, source, seal)
    if seal and not related:
        _require_enough(sides, "Raise data.sealed, or set it to 0 to spend all rows on this one study")
    spent = {each: mismatch or "its rows are in another data set too" for each, mismatch in mismatches.items()}
    spent = {each: why for each, why in spent.items() if each != seal} | _in_the_test_set(ledger, sides, seal)
    if seal and (repeats := _repeats(recogniser, sides, seal)):
        spent[seal] = repeats
    if spent and not break_seal:
        raise InputError(_refusal(ledger, *next(iter(spent.items()))))
    if seal in spent:
        seal, (standing, sides) = None, _divided(ledger, source, None)
    earlier = family(ledger, seal) if seal else related
    part = _part_for(spec, company, earlier) if (seal or not spec.data.sealed) and not spent else None
    entry = Entry(
        kind="study",
        id="",
        name=spec.name,
        delta=spec.certificate.delta,
        seal=seal,
        sealed_units=sides.sealed.units,
        part=part or 0.0,
        company=company.id if company else None,
        breaks=[each.salt for each in spent],
    )
    standing = replace(standing, certified=part is not None, seeds=len(company.names) if company else 1)
    return Admission(standing, sides, entry, _reason(earlier, spent) if part is None else None)


def admit_opening(ledger: Ledger, source: Source, seal: SealTerms, delta: float) -> Admission:
    """Admit the next opening of a seal. Raise InputError unless there are enough sealed rows that nothing has read."""
    if breaker := breaker_of(ledger, seal):
        raise InputError(f"the seal was broken by {_name(breaker)}, so no row is unread. {_FRESH_ROWS}")
    recogniser, related = related_entries(ledger, source)
    own = family(ledger, seal)
    if mismatch := _mismatch(seal, related, recogniser, source):
        raise InputError(
            f"the sealed rows cannot be found in the data as it is now: {mismatch}. Give the data as it was, with any "
            "new rows appended, as --set data.source=PATH"
        )
    openings = [each for each in own if each.kind == "opening"]
    standing, sides = _divided(ledger, source, seal)
    if openings and not len(sides.sealed):
        raise InputError(
            f"the seal was opened already, by {_name(openings[-1])}, and its rows are open now. Another opening needs "
            f"new rows: append them to the data, and about {seal.share:.0%} of them are sealed. {_FRESH_ROWS}"
        )
    _require_enough(sides, "Append more rows to the data first")
    groups = _groups_at(source.units if source.group_names else None, sides.is_sealed)
    sealed = Recogniser(ledger, source.inventory.at(sides.is_sealed), groups)
    _require_unread(recogniser, sealed, sides, seal, related)
    if repeats := _repeats(recogniser, sides, seal):
        raise InputError(f"{repeats}, so the sealed rows are not all unread. Append only rows that are new")
    if seal.naming != "position":  # or else no filter gets this far
        _require_no_remainder(recogniser, sealed, own, sides.sealed.units)
    number = len(openings) + 1
    entry = Entry(kind="opening", id="", name="", delta=min(delta, own[0].delta), seal=seal, number=number)
    return Admission(replace(standing, opening=number), replace(sides, is_opening=True), entry)


def enter(store: StudyStore, source: Source) -> None:
    """Record a frozen study in the ledger, before it reads a row. It is decided again on the ledger as that is now."""
    spec, planned = read_spec(store.settings()), store.required(Entry, layout.ENTRY)
    while True:
        ledger = open_ledger(store.workspace)
        if any(each.id == planned.id for each in ledger.entries):
            break
        if planned.kind == "opening" and planned.seal:
            admission = admit_opening(ledger, source, planned.seal, planned.delta)
        else:
            company = Company(planned.company, store.progress().seed_studies) if planned.company else None
            admission = admit(ledger, source, spec, company, break_seal=bool(planned.breaks))
        if admission.standing != replace(spec.standing, inherits=False):
            raise OvertakenError(
                f"{store.location} never began, and another study has read its rows meanwhile. Remove it with "
                "`pbtune delete`, and run it again"
            )
        entry = admission.entry.model_copy(update={"id": planned.id, "name": planned.name})
        store.write(layout.ENTRY, entry, durable=True)
        ledger.add(entry, store.required(RowHashes, layout.ROW_HASHES))
        if ledger.save():
            break
    store.update_progress(entered=True)


def other_readers(store: StudyStore, source: Source) -> list[str]:
    """Name the other studies and certificates of the workspace that have read any of a study's rows."""
    _, related = related_entries(open_ledger(store.workspace), source)
    return [_name(each) for each in related if each.id != store.manifest.id]


def _mismatch(seal: SealTerms, related: list[Entry], recogniser: Recogniser, source: Source) -> str | None:
    """Say why the source's units cannot be matched with a seal's. Return None if they can."""
    settings = source.settings
    if settings.sealed != seal.share:
        return f"data.sealed was {seal.share:g} and is now {settings.sealed:g}"
    if source.naming != seal.naming:
        words = {"group": "data.group", "id": "data.id", "path": "their paths", "position": "their positions"}
        return f"rows were sealed by {words[seal.naming]}, and are now named by {words[source.naming]}"
    if settings.copies != seal.copies:
        return f"data.copies was {seal.copies} and is now {settings.copies}"
    own = [each for each in related if each.seal == seal]
    overlaps = [recogniser.likeness(each) for each in own if not _has_other_rows_of_its_groups(recogniser, each)]
    # Which of two copies is kept depends on their order.
    needs_order = seal.naming == "position" or seal.copies == "drop"
    matching = [each for each in overlaps if each.same_units and (each.in_order or not needs_order)]
    is_a_known_version = any(each.in_order and each.rows == len(source) for each in matching)
    if is_a_known_version or (own and len(matching) == len(overlaps)):
        return None
    if not any(each.rows for each in overlaps):
        return "its rows are too alike to be told from those, or are others"
    if needs_order:
        return "rows were sorted, removed or changed"
    return {"group": "the groups differ", "id": "the ids name other rows", "path": "images were moved"}[seal.naming]


def _has_other_rows_of_its_groups(recogniser: Recogniser, entry: Entry) -> bool:
    """Tell whether these are further rows of an entry's groups. Their names then put them on the same sides."""
    hashes = recogniser.ledger.hashes_of(entry)
    if hashes is None or hashes.whole.is_blind or recogniser.likeness(entry).rows:
        return False
    return bool(recogniser.shared_groups(entry, "groups", "sealed_groups"))


def _repeats(whole: Recogniser, sides: Sides, seal: SealTerms) -> str | None:
    """Say so if rows were added that repeat earlier ones on the seal's other side, as overlapping exports do."""
    ledger, cells = whole.ledger, sides.source.inventory
    versions = ((each, whole.likeness(each)) for each in family(ledger, seal))
    others = [each for each, overlap in versions if not (overlap.in_order and overlap.rows == len(cells))]
    if not others or seal.copies == "drop":
        return None
    sealed_side, open_side = (Recogniser(ledger, cells.at(rows)) for rows in (sides.is_sealed, ~sides.is_sealed))
    for entry in others:
        read = "whole" if entry.kind == "opening" or not entry.sealed_units else "open"
        were_read = sealed_side.overlap(entry, read).rows if sealed_side.rows else 0
        were_sealed = open_side.overlap(entry, "sealed").rows if entry in unopened_entries(ledger, seal) else 0
        if max(were_read, were_sealed) > CHANCE_COPIES * sealed_side.rows:
            return f"rows that were added since {_name(entry)} repeat earlier ones"
    return None


def _divided(ledger: Ledger, source: Source, seal: SealTerms | None) -> tuple[Standing, Sides]:
    standing = Standing(rows=len(source))
    if seal is None:
        return standing, source.divided(None)
    hashes = (ledger.hashes_of(each) for each in family(ledger, seal) if each.kind == "opening")
    if opened := [decoded(each.opened) for each in hashes if each]:
        tickets = source.tickets(seal.salt)
        was_opened = np.isin(tickets[is_drawn(tickets, seal.share)], np.concatenate(opened))
        standing = replace(standing, opened=packed_bits(was_opened))
    standing = replace(standing, salt=seal.salt)
    return standing, source.divided(standing.seal(seal.share))


def _in_the_test_set(ledger: Ledger, sides: Sides, own: SealTerms | None) -> dict[SealTerms, str]:
    """Find the seals whose rows are in the source's test set, on which every trial is measured."""
    if (test := sides.source.test_inventory) is None:
        return {}
    whole, cells = sides.source.whole, sides.source.inventory
    recogniser = Recogniser(ledger, test, _groups_at(whole.groups, slice(whole.given_training_rows, None)))
    found = {
        seal: recogniser.sealed_rows(seal) / max(each.sealed_units for each in unopened)
        for seal in live_seals(ledger)
        if (unopened := unopened_entries(ledger, seal))
    }
    if own and (count := int(sides.is_sealed.sum())):
        finder = Finder(test)
        holds_all = finder.overlap(Footprint.of(cells)).in_order
        found[own] = 1.0 if holds_all else finder.overlap(Footprint.of(cells.at(sides.is_sealed))).rows / count
    return {seal: "its test set holds sealed rows" for seal, share in found.items() if share > CHANCE_COPIES}


def _part_for(spec: Spec, company: Company | None, earlier: list[Entry]) -> float | None:
    """Return how much of the first study's share a study takes, or None if it cannot be certified.

    Only studies that were all fixed in advance divide that share: seeds that run together, and those with extra bits.
    """
    seeds, bits, delta = len(company.names) if company else 1, spec.certificate.extra_bits, spec.certificate.delta
    needed = seeds * part_of(bits, seeds)
    if not earlier:
        return needed
    if any(each.kind != "study" or each.seal != earlier[0].seal for each in earlier) or not earlier[0].part:
        return None
    if (earlier[0].seal is None) != (spec.data.sealed == 0):
        return None
    if fellows := [each for each in earlier if company and each.company == company.id]:
        return 0.0 if fellows[0].part and all(each.name != spec.name for each in fellows) else None
    needed *= delta / earlier[0].delta
    return needed if bits and needed + sum(each.part for each in earlier) <= 1 + 1e-12 else None


def _require_enough(sides: Sides, remedy: str) -> None:
    sealed, is_grouped = sides.sealed, sides.source.naming == "group"
    if sealed.units < (fewest := _FEWEST_GROUPS if is_grouped else _FEWEST_ROWS):
        unit = "group" if is_grouped else "row"
        problem = (
            f"that leaves {counted(sealed.units, f'sealed {unit}')}, and on fewer than {fewest} a bound says nothing"
        )
        raise SettingError("data.sealed", sides.source.settings.sealed, f"{problem}. {remedy}")


def _require_unread(whole: Recogniser, sealed: Recogniser, sides: Sides, seal: SealTerms, related: list[Entry]) -> None:
    """Refuse sealed rows that were read under another name: by `certify`, as a test set, or as other data.

    They are not left out, because what remains would be no independent sample.
    """
    first = int(np.argmax(sides.is_sealed))
    for entry in whole.ledger.entries:
        is_read = holds_test_rows(sealed, entry) or bool(sealed.shared_groups(entry, "groups"))
        if entry.seal != seal:
            overlap = whole.overlap(entry)
            covers_one = (overlap.in_order and overlap.rows > first) or overlap.rows >= len(sides.source)
            is_read |= covers_one or bool(sealed.overlap(entry).rows) or (bool(entry.inputs) and entry in related)
        if is_read:
            raise InputError(f"some of the sealed rows have been read, by {_name(entry)}. {_FRESH_ROWS}")


def _require_no_remainder(whole: Recogniser, sealed: Recogniser, own: list[Entry], units: int) -> None:
    """Refuse sealed rows that a filter kept from an earlier opening, since they are just those that fail the filter."""
    for place, opening in enumerate(own):
        for before, earlier in enumerate(own[:place]) if opening.kind == "opening" else ():
            were_appended = _lacks_only_appended_rows(whole, opening, earlier, own[:before])
            if not were_appended and sealed.sealed_rows_of(earlier) > CHANCE_COPIES * units:
                raise InputError(
                    f"{_name(opening)} left out some sealed rows of {_name(earlier)}, which by themselves are no fair "
                    "sample. Give the data that it opened, with new rows appended, as --set data.source=PATH"
                )


def _lacks_only_appended_rows(whole: Recogniser, opening: Entry, earlier: Entry, first: list[Entry]) -> bool:
    """Tell whether any rows of an earlier entry that an opening lacked were appended to the data that it opened.

    A filter on a sorted table leaves its start too. So the shorter data must be that of one of the `first` entries,
    which came before the longer.
    """
    opened, longer = whole.likeness(opening), whole.likeness(earlier)
    if not (opened.in_order and longer.in_order):
        return False
    return longer.rows <= opened.rows or any(whole.likeness(each) == opened for each in first)


def _groups_at(groups: Annotation | None, rows: np.ndarray | slice) -> list[str]:
    return [groups.names[code] for code in np.unique(groups.codes[rows])] if groups else []


def _refusal(ledger: Ledger, seal: SealTerms, why: str) -> str:
    if not (own := family(ledger, seal)):
        return f"data.test: {why}. Remove the training rows from the test set, or set data.sealed: 0"
    return (
        f"this workspace has sealed some of these rows, since {_name(own[0])}, and this study could read them: {why}.\n"
        "- Give the data and its settings as they were. Columns may come and go, and rows may be appended. To sort or "
        "filter rows, every study needs data.id, from the first on.\n"
        "- Or add --break-seal. These rows then give only estimates, and `pbtune unseal` can no longer certify.\n"
        f"- {AFRESH}"
    )


def _reason(earlier: list[Entry], spent: dict[SealTerms, str]) -> str:
    if spent:
        return f"it spends the seal ({next(iter(spent.values()))})"
    return f"{_name(earlier[0])} has read these rows"


def _name(entry: Entry) -> str:
    return f"the certificate {quoted(entry.name)}" if entry.kind == "try" else f"the study {quoted(entry.name)}"

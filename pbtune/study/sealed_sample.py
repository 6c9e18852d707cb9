"""Says which new rows an opening's sealed rows stand for, where the data has changed since the first study."""

import numpy as np

from pbtune.checks.cell_hashes import decoded
from pbtune.checks.findings import examine
from pbtune.data.seal import Sides, Source
from pbtune.data.settings import DataSettings
from pbtune.data.subsets import rows_at
from pbtune.errors import with_error_prefix
from pbtune.store.ledger import Ledger, RowHashes, SealTerms
from pbtune.study.known_rows import family

_ADDED = "like those added to the data of the previous opening"
_FILTERED = "that would pass the same filter as these"
_STRAY_ROWS = 0.02  # of a table's rows may go without that being a filter


def limits_of_opening(ledger: Ledger, seal: SealTerms, sides: Sides, settings: DataSettings) -> list[str]:
    """Return the phrases that narrow an opening's statement. Raise InputError if the added rows give each other away.

    A later opening measures none of the older rows, and no check could prove that the added ones are like those.
    """
    entries = [(each, hashes) for each in family(ledger, seal) if (hashes := ledger.hashes_of(each))]
    source, limits = sides.source, []
    if any(_rows_in(hashes, source, seal).sum() < (1 - _STRAY_ROWS) * hashes.whole.rows for _, hashes in entries):
        limits.append(_FILTERED)
    if opened := [_rows_in(hashes, source, seal) for each, hashes in entries if each.kind == "opening"]:
        is_added = ~np.any(opened, axis=0)
        limits += [_ADDED, *_limits_of_rows(source, sides.open_positions[is_added[sides.open_positions]], settings)]
    return limits


def _rows_in(earlier: RowHashes, source: Source, seal: SealTerms) -> np.ndarray:
    """Mark the source's rows whose units were in an earlier entry's source."""
    if seal.naming == "position":
        return np.arange(len(source)) < earlier.whole.rows
    return np.isin(source.tickets(seal.salt).astype(np.uint32), decoded(earlier.units, np.uint32))


def _limits_of_rows(source: Source, added: np.ndarray, settings: DataSettings) -> list[str]:
    """Check the open ones among the added rows by themselves, since the older rows would hide their faults."""
    if not len(added):
        return []
    findings = examine(rows_at(source.whole, added, source.scratch / "added"), settings)
    with with_error_prefix("among the added rows"):
        findings.refuse_dependent_rows()
    return findings.limits

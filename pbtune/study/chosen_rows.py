"""Refuses to certify on the rows that chose a study file's settings, which `chosen_on` records.

Such settings were not fixed without regard to those rows, and K counts only the one prior that was kept.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import bdtrc

from pbtune.certificate.study_folder import StudyCertificateFolder
from pbtune.checks.seen_rows import Equality, compare_rows
from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import canonical, counted, listed
from pbtune.config.chosen_on import ChosenOn
from pbtune.data.dataset import Dataset, Schema
from pbtune.data.row_sketch import RowSketch
from pbtune.data.tables.grid import name_key
from pbtune.errors import InputError, PbtuneError

_REFUSED_BELOW = 1e-4  # the chance that fresh rows hold as many of the sample
_SURELY_SEEN = 15  # sampled rows that are expected among the data, if half of it is copied


def check_chosen_on(origins: Sequence[ChosenOn], dataset: Dataset, scratch: Path) -> list[Caveat]:
    """Raise InputError if the data has rows of an origin. What leaves a doubt gets a warning.

    A test set of the source's own may have them, since nothing is certified on it.
    """
    warnings, own = [], dataset.given_training_rows
    for position, origin in enumerate(origins):
        sketch, whose = origin.row_sketch, f"the study {Path(origin.study).name}, whose rows chose these settings"
        if origin.sha256 == dataset.fingerprint():
            raise _refusal(f"this is the data of {whose}")
        as_hashed = _with_inputs(dataset, origin.inputs)
        views = [dataset] if as_hashed is None or as_hashed is dataset else [dataset, as_hashed]
        if sketch and any(is_recognised(sketch, each) for each in views):
            raise _refusal(f"this data shares rows with {whose}")
        if (earlier := data_of_study(origin.study, origin.sha256, scratch / f"chosen-on-{position}")) is None:
            if not (sketch and as_hashed and sketch.rows.distinct and _is_telling(sketch, origin.rows, own)):
                warnings.append(_not_compared(whose, "its data is not at hand"))
            continue
        equal, is_conclusive = _equal_rows(earlier, dataset)
        found = f"{equal.rows:,} of these {counted(own, 'row')} equal a row of {whose}"
        if equal.beyond_chance:
            raise _refusal(f"{found}, and that is more than chance explains")
        if shared := _shared_groups(earlier, dataset):
            renaming = "if only the names are the same, give the new groups other names"
            raise _refusal(f"groups such as {listed(shared, 3)} are also in {whose} ({renaming})")
        if not is_conclusive:
            warnings.append(_not_compared(whose, "those have other columns or another shape"))
        elif equal.suspect:
            text = f"{found}. That may be chance; but if they are copies, the certificate may be false."
            warnings.append(Caveat(WarningId.POSSIBLE_OVERLAP, text))
    return warnings


def input_keys(schema: Schema) -> list[str]:
    """Return what two data sets must share for equal rows to look equal: a column's kind and name, or a row's shape."""
    keys = [name_key(each.name) for each in schema.columns]
    uses = Counter(keys)
    columns = [
        f"{each.kind}:{key if uses[key] == 1 else each.name}" for each, key in zip(schema.columns, keys, strict=True)
    ]
    return columns or [f"{schema.kind}:{'x'.join(map(str, schema.shape))}"]


def data_of_study(location: str, sha256: str, scratch: Path) -> Dataset | None:
    """Return a finished study's data, if it is at hand and has this hash. No code is run for it."""
    with suppress(PbtuneError, OSError):
        dataset = StudyCertificateFolder(location).find_data(None, False, scratch) if location else ""
        if isinstance(dataset, Dataset) and dataset.fingerprint() == sha256:
            return dataset
    return None


def _refusal(finding: str) -> InputError:
    return InputError(
        f"chosen_on: {finding}. A certificate on such rows could be false: give other data (to `run`, as "
        "--set data.source=PATH). On those rows, that study's own certificate is the one that pays for the choice"
    )


def _not_compared(whose: str, reason: str) -> Caveat:
    text = f"These rows could not be told apart from those of {whose}, because {reason}."
    return Caveat(WarningId.OVERLAP_NOT_CHECKED, f"{text} If they share any, the certificate may be false.")


def is_recognised(sketch: RowSketch, dataset: Dataset) -> bool:
    """Tell whether one set is mostly in the other, or the data has more of the sampled rows than chance explains."""
    if sketch.overlaps(RowSketch.of(dataset)):
        return True
    found, repeating = sketch.search(dataset)
    # A row that is drawn apart from the data is in it about as often as one of its own repeats (Good and Turing).
    chance = min(1.0, 2 * repeating + 3 / len(dataset.targets))
    return bool(found and bdtrc(found - 1, len(sketch.rows.smallest), chance) < _REFUSED_BELOW)


def _is_telling(sketch: RowSketch, earlier_rows: int, rows: int) -> bool:
    return len(sketch.rows.smallest) * min(1.0, rows / 2 / earlier_rows) >= _SURELY_SEEN


def _with_inputs(dataset: Dataset, keys: Sequence[str]) -> Dataset | None:
    """Return the data with just these inputs, in this order, if it has them all."""
    places = {key: position for position, key in enumerate(input_keys(dataset.schema))}
    if list(places) == list(keys):
        return dataset
    if not (dataset.schema.columns and keys and places.keys() >= set(keys)):
        return None
    kept = [places[key] for key in keys]
    schema = replace(dataset.schema, columns=tuple(dataset.schema.columns[each] for each in kept), shape=(len(kept),))
    return replace(dataset, inputs=dataset.inputs[:, kept], schema=schema)


def _equal_rows(earlier: Dataset, dataset: Dataset) -> tuple[Equality, bool]:
    """Compare two data sets. Return the rows that are equal, and whether copies would have shown.

    Tables are compared in the columns that both have, if those are most of one: a few may be dates or row numbers,
    which fresh rows share too. Anything else is compared as it is.
    """
    theirs, ours = input_keys(earlier.schema), set(input_keys(dataset.schema))
    common = [key for key in theirs if key in ours]
    is_conclusive = not (earlier.schema.columns and dataset.schema.columns)
    if 2 * len(common) > min(len(theirs), len(ours)):
        earlier, dataset = (_with_inputs(each, common) or each for each in (earlier, dataset))
        is_conclusive = common == theirs or RowSketch.of(earlier).rows.distinct
    if earlier.inputs.shape[1:] != dataset.inputs.shape[1:]:
        return Equality(False, False, 0), False
    return compare_rows(earlier, dataset.inputs[: dataset.given_training_rows]), is_conclusive


def _shared_groups(earlier: Dataset, dataset: Dataset) -> list[str]:
    if earlier.groups is None or dataset.groups is None:
        return []
    known, own = set(map(canonical, earlier.groups.names)), dataset.given_training_rows
    names = (dataset.groups.names[code] for code in np.unique(dataset.groups.codes[:own]))
    return [name for name in names if canonical(name) in known]

"""Finds copied rows, in all the data or in the part of it that a claim may be about.

Where few rows are possible, independent draws repeat too, and those are no copies.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pbtune.caveats import Caveat, WarningId
from pbtune.data.annotations import MAX_SUBGROUPS, Annotation
from pbtune.data.dataset import Dataset, rows_per_chunk
from pbtune.data.diagnostics.survey import FEWEST_ROWS, Survey, ranks, shuffled
from pbtune.data.spelling import quoted

_MANY_DUPLICATES = 0.02
_MANY_IN_A_PART = 0.1
_FEWEST_DUPLICATES = 5
_MOST_PARTS = 20
_MOST_COLUMNS = 128
_COMPARED_ROWS = 20_000


def duplicate_warnings(
    dataset: Dataset,
    survey: Survey,
    hashes: np.ndarray,
    columns: Sequence[int] | None,
    subgroups: Mapping[str, Annotation],
    *,
    trains: bool,
) -> list[Caveat]:
    """`hashes` are the `row_hashes` of these columns."""
    if not survey.inputs.shape[1]:
        return []
    _, first, counts = np.unique(hashes[survey.rows], return_index=True, return_counts=True)
    originals, warnings = survey.rows[first], []
    harm = "put the prior's rows among the bound rows" if trains else "count one observation as several"
    advice = (
        f"Copies are not independent: they {harm}, which can make the certificate false. Remove them, unless they "
        "are separate observations that happen to agree."
    )
    total, repeats = len(survey.rows), len(survey.rows) - len(originals)
    if repeats >= max(_FEWEST_DUPLICATES, _MANY_DUPLICATES * total) and _are_copies(survey, originals, counts, columns):
        text = f"{repeats:,} of {total:,} rows ({repeats / total:.0%}) are duplicates of an earlier row. {advice}"
        warnings.append(Caveat(WarningId.DUPLICATE_ROWS, text))
    if repeats >= _FEWEST_DUPLICATES:
        for name, chosen in _parts_with_repeats(survey, originals, counts, subgroups):
            own = counts[chosen]
            stands_out = 1 - len(own) / own.sum() > 2 * repeats / total
            if (stands_out or not warnings) and _are_copies(survey, originals[chosen], own, columns):
                copied = int(own[own > 1].sum())
                which = f"Every row {name} has" if own.min() > 1 else f"{copied:,} rows {name} have"
                text = f"{which} copies: of {own.sum():,} rows, only {len(own):,} are different. {advice}"
                text += " A rare class needs no oversampling: prior.class_weights does that job." if trains else ""
                warnings = [Caveat(WarningId.DUPLICATE_ROWS, text)]
                break
    tested = hashes[dataset.given_training_rows :]
    shared = int(np.isin(tested, hashes[originals]).sum()) if len(tested) else 0
    many_shared = shared >= max(_FEWEST_DUPLICATES, _MANY_DUPLICATES * len(tested))
    if many_shared and shared / len(tested) > 2 * total * chance_of_equal_rows(survey.inputs, columns):
        text = (
            f"{shared:,} of {len(tested):,} test rows are duplicates of training rows, so the "
            "test risk will look too good. Remove them from the test set."
        )
        warnings.append(Caveat(WarningId.DUPLICATE_TEST_ROWS, text))
    return warnings


def _parts_with_repeats(
    survey: Survey, originals: np.ndarray, counts: np.ndarray, subgroups: Mapping[str, Annotation]
) -> Iterator[tuple[str, np.ndarray]]:
    """The classes, ends of a regression's range and subgroups in which many rows repeat, worst first."""
    if survey.classes is not None:
        divisions = [([f"of class {quoted(name)}" for name in survey.classes], survey.targets[originals])]
    else:
        places, divisions = ranks(survey.targets[originals]), []
        for end in (0.1, 0.01):
            names = [f"among the {end:.0%} lowest targets", "", f"among the {end:.0%} highest targets"]
            divisions.append((names, np.digitize(places, [end, 1 - end])))
    for column, each in subgroups.items():
        if len(each.names) <= MAX_SUBGROUPS:
            names = ["", *(f"whose {quoted(column)} is {quoted(name)}" for name in each.names)]
            divisions.append((names, each.codes[originals] + 1))
    for names, codes in divisions:
        rows, repeats = np.bincount(codes, counts), np.bincount(codes, counts - 1)
        many = repeats >= np.maximum(_FEWEST_DUPLICATES, _MANY_IN_A_PART * rows)
        many &= np.bincount(codes, counts > 1) >= 2  # one row that recurs is a blank or a default
        for code in np.argsort(-repeats * many / np.maximum(rows, 1), kind="stable")[:_MOST_PARTS]:
            if many[code] and names[code]:
                yield names[code], codes == code


def _are_copies(survey: Survey, originals: np.ndarray, counts: np.ndarray, columns: Sequence[int] | None) -> bool:
    """Whether chance cannot explain that these different rows occur so many times each."""
    if len(counts) >= FEWEST_ROWS and np.gcd.reduce(counts) > 1:
        return True
    if _repeat_long_texts(survey, originals, counts):
        return True
    most = min(_COMPARED_ROWS, rows_per_chunk(survey.inputs))
    chance = chance_of_equal_rows(survey.inputs[shuffled(np.repeat(originals, counts), most)], columns)
    if 1 - len(counts) / counts.sum() <= counts.sum() * chance:
        return False
    if (survey.inputs.shape[1] if columns is None else len(columns)) > _MOST_COLUMNS:
        return True
    # Columns that depend on each other make equal rows likelier than that, and so too rows that differ in one cell.
    sample = survey.inputs[shuffled(originals, most)]
    expected = _equal_pairs_expected(sample if columns is None else sample[:, columns])
    repeated = int((counts > 1).sum())
    margin = 1.5 if 2 * repeated > len(counts) else 3  # chance leaves most different rows single
    return repeated > margin * expected * (len(originals) / len(sample)) ** 2


def _repeat_long_texts(survey: Survey, originals: np.ndarray, counts: np.ndarray) -> bool:
    """Short texts such as "thanks" recur by chance, and so do a few canned ones. Many different long ones do not."""
    texts = [position for position, column in enumerate(survey.columns) if column.kind == "text"]
    own = counts[(survey.inputs[:, texts][originals] < 0).any(axis=1)]  # see `text_code`
    return len(own) >= FEWEST_ROWS and (own > 1).sum() >= max(_FEWEST_DUPLICATES, _MANY_DUPLICATES * len(counts))


def _equal_pairs_expected(rows: np.ndarray) -> float:
    """From the pairs of these different rows that differ in one column, and the odds that the column agrees."""
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in rows.T])
    terms = codes.astype(np.uint64) * np.random.default_rng(0).integers(1 << 63, size=codes.shape[1], dtype=np.uint64)
    whole, pairs, expected = terms.sum(axis=1), len(rows) * (len(rows) - 1) / 2, 0.0
    for column, term in zip(codes.T, terms.T, strict=True):
        if 0 < (agreeing := _equal_pairs(column)) < pairs:
            expected += (_equal_pairs(whole - term) - _equal_pairs(whole)) * agreeing / (pairs - agreeing)
    return expected


def _equal_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()) // 2


def row_hashes(dataset: Dataset, columns: Sequence[int] | None) -> np.ndarray:
    """A number for each row, of its target and these columns. It means nothing to another process."""
    hashes = np.empty(len(dataset.targets), dtype=np.int64)
    step = min(rows_per_chunk(dataset.inputs), 1 << 14)
    for start in range(0, len(hashes), step):
        rows = np.asarray(dataset.inputs[start : start + step])
        rows = rows if columns is None else rows[:, columns]
        pairs = zip(map(np.ndarray.tobytes, rows), dataset.targets[start : start + step].tolist(), strict=True)
        hashes[start : start + step] = list(map(hash, pairs))
    return hashes


def chance_of_equal_rows(inputs: np.ndarray, columns: Sequence[int] | None, *, unseen: int = 0) -> float:
    """With few possible rows, independent draws repeat too. This takes the columns as independent.

    Each column is credited with `unseen` more equal pairs than it has.
    """
    sample = np.asarray(inputs[: rows_per_chunk(inputs)])
    sample = sample.reshape(len(sample), -1)
    chance = 1.0
    for position in range(sample.shape[1]) if columns is None else columns:
        chance *= min(1.0, 2 * (_equal_pairs(sample[:, position]) + unseen) / max(1, len(sample) * (len(sample) - 1)))
        if chance < 1e-15:
            break
    return chance

"""A confusion matrix that fits a phone's screen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_CLASSES = 10


@dataclass(frozen=True)
class ConfusionMatrix:
    """Its rows are true classes, and its columns decisions. The first `named` of both are the same single classes."""

    rows: list[str]
    columns: list[str]
    counts: list[list[int]]
    named: int
    classes: int

    @property
    def fits_labels(self) -> bool:
        """Whether the columns have room for their labels. If not, the page numbers them."""
        return max(map(len, self.columns[: self.named])) * len(self.columns) <= 32

    @property
    def digits(self) -> int:
        """What a cell needs room for: the largest count, or a heading such as `rest`."""
        return max(4, len(str(max(map(max, self.counts)))))

    @property
    def most_mistaken(self) -> int:
        rows = enumerate(self.counts)
        return max(count for true, row in rows for decided, count in enumerate(row) if decided != true) or 1


def confusion_matrix(entries: Sequence[tuple[int, int, int]], classes: Sequence[str]) -> ConfusionMatrix:
    """Of `Observations.confusion`. Of many classes, it names those in the most mistakes, and pools the rest."""
    named = list(range(len(classes)))
    if is_pooled := len(classes) > _MOST_CLASSES:
        mistakes = Counter[int]()
        for true, decided, count in entries:
            mistakes.update({true: count, decided: count} if true != decided else {})
        named = sorted(sorted(named, key=lambda label: -mistakes[label])[: _MOST_CLASSES - 1])
    places = {label: place for place, label in enumerate(named)}
    rows = [classes[label] for label in named] + ["rest"] * is_pooled
    columns = rows + ["none"] * any(decided < 0 for _, decided, _ in entries)
    counts = [[0] * len(columns) for _ in rows]
    for true, decided, count in entries:
        counts[places.get(true, -1)][-1 if decided < 0 else places.get(decided, len(named))] += count
    return ConfusionMatrix(rows, columns, counts, len(named), len(classes))

"""A data set as it was read, before anything is fitted on it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pbtune.common.caveats import Caveat
from pbtune.common.hashing import digest
from pbtune.data.annotations import Annotation
from pbtune.data.dialect import Dialect
from pbtune.data.texts import Texts, count_words

if TYPE_CHECKING:
    from pbtune.data.images.image_files import Listing
    from pbtune.data.tables.grid import Grid

NO_PREDICTION = -1  # in place of a class, for a row whose output is not finite
_BYTES_PER_CHUNK = 1 << 26
_WORDS_OF_A_LONG_TEXT = 8

Kind = Literal["table", "images", "array", "tokens"]
LabelType = Literal["string", "long", "double", "boolean"]  # by MLflow's names


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "category", "text"]


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What a row is. The certificate assumes that this was known before the rows were seen.

    table:  float64 rows, one value for each of `columns`: a number, a `category_code` or a `text_code`; NaN
            where it is missing. A network takes them `with_texts` in place of the texts' codes.
    images: uint8 rows of shape (channels, height, width), with pixels from 0 to `white`.
    array:  float32 rows of any shape.
    tokens: int64 rows of any shape, which reach the model as they are.
    """

    kind: Kind
    shape: tuple[int, ...]
    classes: tuple[str, ...] | None  # the labels as the user spelt them; None for regression
    columns: tuple[Column, ...] = ()
    target: str | None = None
    white: int = 255
    transforms: tuple[str, ...] | None = None  # if a torch Dataset made the rows, those of its steps that it shows
    dialect: Dialect | None = field(default=None, compare=False)  # of a table; reader 1 kept none
    label_type: LabelType | None = field(default=None, compare=False)  # the target's; formats 1 and 2 kept none

    @property
    def outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def text_positions(self) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.kind == "text"]


@dataclass(frozen=True)
class Clue:
    """A column of the training rows that may say where each comes from. Only the checks read it."""

    column: Column
    values: np.ndarray  # a float for each row: a number, a time, or the place of its text in `texts`; NaN if missing
    texts: Any = None  # the different texts of a column of names, sorted, in an array of NumPy or Arrow
    is_input: bool = False
    is_date: bool = False
    is_free_text: bool = False  # and yet read as a category

    @classmethod
    def of_names(cls, name: str, names: Sequence[str] | np.ndarray) -> "Clue":
        texts, places = np.unique(np.asarray(names), return_inverse=True)
        return cls(Column(name, "category"), places.astype(np.float64), texts)

    def at(self, rows: np.ndarray) -> "Clue":
        """Return the clue for these rows, without the texts that only others have."""
        values = self.values[rows]
        if self.texts is None:
            return replace(self, values=values)
        is_present = ~np.isnan(values)
        used, values[is_present] = np.unique(values[is_present].astype(np.int64), return_inverse=True)
        return replace(self, values=values, texts=self.texts.take(used))


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The rows as their source has them, with the columns that are no inputs. The ledger knows them again by this.

    Attributes:
        tables, images: Those of the training rows, and then those of any test set.
        decimal: The table's decimal mark, if it has shown one.
        describe: Gives a table's notes as they would be if it had only these rows.
    """

    tables: tuple["Grid", ...] = ()
    images: tuple["Listing", ...] = ()
    ids: Annotation | None = None
    decimal: str | None = None
    describe: Callable[[np.ndarray], list[str]] | None = None


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Rows in the source's order. The last `given_test_rows` of them are the source's own test set."""

    inputs: np.ndarray
    targets: np.ndarray  # int64 positions in `schema.classes`, or float64 values for regression
    schema: Schema
    given_test_rows: int = 0
    texts: Texts | None = None
    spellings: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # of a table's categories: categories.py
    similar_categories: dict[int, list[list[float]]] = field(default_factory=dict)  # by column, codes spelt alike
    annotations: dict[str, Annotation] = field(default_factory=dict)  # as a reader found those that it was asked for
    groups: Annotation | None = None  # numbered in the order in which they first appear
    subgroups: dict[str, Annotation] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # how the source was read, a line for each column
    warnings: list[Caveat] = field(default_factory=list)  # on how it was read
    clues: Sequence[Clue] = ()
    population: str | None = None  # which new rows a built-in set stands for, as a phrase that follows "new images"
    stored_encoding: str | None = None  # that of `DataSettings`, if the rows could be read only with one
    origin: Origin = Origin()  # only a whole source has one
    positions: np.ndarray | None = None  # where each row is in the source, if these are not all of its rows
    opened_units: int = 0  # in an opening, how many of the last training units were sealed

    @property
    def given_training_rows(self) -> int:
        """Return how many rows come before the source's own test set. `data.test` may yet hold some of them back."""
        return len(self.targets) - self.given_test_rows

    def in_source(self, rows: np.ndarray) -> np.ndarray:
        """Return where these rows are in the source."""
        return rows if self.positions is None else self.positions[rows]

    def raw_rows(self, positions: np.ndarray | slice) -> np.ndarray:
        """Return these rows as a network takes them."""
        rows = self.inputs[positions]
        return rows if self.texts is None else with_texts(rows, self.texts.at(positions), self.schema)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return every array that has an entry for each row."""
        groups = {} if self.groups is None else {"groups": self.groups.codes}
        subgroups = {f"subgroups-{position}": each.codes for position, each in enumerate(self.subgroups.values())}
        texts = {} if self.texts is None else {"texts": self.texts.content, "text-ends": self.texts.ends}
        return {"inputs": self.inputs, "targets": self.targets} | groups | subgroups | texts

    def fingerprint(self) -> str:
        """Return a hash of what was read, so a file saved again in another dialect keeps its fingerprint."""
        schema = {key: value for key, value in asdict(self.schema).items() if key not in ("dialect", "label_type")}
        if self.schema.transforms is None:  # as format 1 hashed it
            del schema["transforms"]
        described = digest(schema, len(self.targets), self.given_test_rows)
        content = hashlib.sha256(described.encode())
        for name, values in self.subgroups.items():
            content.update(digest(name, values.names).encode())
        for array in self.arrays().values():
            for chunk in chunks_of(array):
                content.update(np.ascontiguousarray(chunk).data)
        return content.hexdigest()


def rows_per_chunk(array: np.ndarray) -> int:
    """Return how many rows to hold at a time of an array that may be larger than memory."""
    return max(1, _BYTES_PER_CHUNK // max(1, array[:1].nbytes))


def chunks_of(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield an array that may be larger than memory, a few rows at a time."""
    step = rows_per_chunk(array)
    return (array[start : start + step] for start in range(0, len(array), step))


def category_code(text: str) -> float:
    """Return 52 bits of the text's hash, which a float64 holds exactly.

    A position in a vocabulary would depend on the other rows, bound rows among them.
    """
    hashed = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return float(int.from_bytes(hashed, "big") >> 12)


def text_code(text: str) -> float:
    """Return a number that stands for a text where rows are compared, whatever its letter case and spacing.

    No network sees it.

    It is negative for a long text, which two people are unlikely to write by chance.
    """
    if not text:
        return math.nan
    code = category_code(" ".join(text.casefold().split()))
    return -code if count_words(text) >= _WORDS_OF_A_LONG_TEXT else code


def with_texts(coded: np.ndarray, texts: np.ndarray, schema: Schema) -> np.ndarray:
    """Return a table's rows as objects: strings in its text columns, and floats in the others."""
    rows = coded.astype(object)
    rows[:, schema.text_positions] = texts
    return rows

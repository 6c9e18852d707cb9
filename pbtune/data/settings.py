"""The `data` section of a study file."""

from collections.abc import Iterable
from dataclasses import dataclass

from pbtune.common.fields import setting
from pbtune.data.versions import NEWEST_READER, READERS, ReaderRules
from pbtune.errors import SettingError

MAX_IMAGE_SIDE = 1024


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    source: str = setting(
        "",
        "Required. `digits`, `mnist`, `fashion-mnist`, `cifar10`; the path of a table, a saved Hugging Face Dataset, "
        "an .npz file or an image folder; or `module:factory` or `file.py:factory` for a torch Dataset.",
    )
    root: str | None = setting(
        None,
        "Where a built-in set lies or is downloaded to. Default: `$PBTUNE_DATA`, then the user's cache. For a table "
        "that names images, the folder that they are in or below. Default: the table's.",
    )
    target: str | None = setting(None, "The column to predict. Required for a table.")
    positive: str | bool | float | None = setting(
        None, "The class that `recall` and its kin are about. Default: the second of two labels."
    )
    group: str | None = setting(
        None,
        "What names a row's group, such as a column of patients; or a part of one, as `{column: file, pattern: "
        "'^(P\\d+)_'}`. Groups are split whole, and the column is no input.",
    )
    group_pattern: str | None = None  # no key of its own: it is the `pattern` of `group`
    id: str | None = setting(
        None, "The column that names each row, so that the seal survives sorting and filtering. It is no input."
    )
    sealed: float = setting(
        0.3,
        "The share of the rows or groups that no study reads, and on which `pbtune unseal` certifies. With 0, all "
        "rows are spent on this one study.",
        ge=0,
        le=0.9,
    )
    independent: bool = setting(
        False,
        "Your statement that new rows are drawn as these were, though these give each other away. The certificate then "
        "says which new rows it is about.",
    )
    copies: str = setting(
        "keep",
        "`drop` is your statement that rows with equal inputs and targets are artefacts. The first of each is kept.",
        choices=("keep", "drop"),
    )
    test: float | str | None = setting(
        None, "A fraction of the rows or groups, or a path. Test rows are reported and never steer a choice."
    )
    ignore: tuple[str, ...] = setting((), "Columns to leave out.")
    categorical: tuple[str, ...] = setting((), "Columns to read as categories, whatever they look like.")
    text: tuple[str, ...] = setting((), "Columns of free text, which the encoder `prior.backbone` reads.")
    numeric: tuple[str, ...] = setting((), "Columns that must be numbers.")
    missing: tuple[str, ...] | None = setting(
        None, "The spellings of a missing value, in place of the usual ones. An empty cell is always missing."
    )
    separator: str | None = setting(None, "The character between cells. Default: detected.")
    bare_quotes: bool | None = setting(
        None,
        "Whether a quote is plain text where it would otherwise join lines that each look like a row. Default: it is "
        "in tab-separated text, unless that is in doubt.",
    )
    decimal: str | None = setting(None, "The decimal mark. Default: detected.", choices=(".", ","))
    encoding: str | None = setting(None, "The encoding of a text file, such as `cp1252` or `utf-16`. Default: UTF-8.")
    stored_encoding: str | None = None  # no key: what an earlier format guessed for files that are not UTF-8
    header: bool | None = setting(
        None, "Whether the table has a header. Without one, the columns are 1, 2 and so on. Default: it must seem to."
    )
    header_row: int | None = setting(None, "The header's line, counted from 1. Default: detected.", ge=1)
    sheet: str | None = setting(None, "The worksheet of an .xlsx file. Default: the only one with data.")
    image_size: int | None = setting(
        None,
        "The side, in pixels, to which image files are resized. Default: their common size, or else `mixed_size`.",
        ge=4,
        le=MAX_IMAGE_SIDE,
    )
    mixed_size: int | None = setting(
        None,
        "The side for images whose sizes differ or exceed 256. Default: that at which a published backbone sees them, "
        "or 64.",
        ge=4,
        le=MAX_IMAGE_SIDE,
    )
    resampling: str | None = setting(
        None,
        "How image files are resized. Default: as a published backbone's weights expect, or `bilinear`.",
        choices=("bilinear", "bicubic"),
    )
    pixel_range: list[float] | None = setting(
        None,
        "The values that are black and white in images of more than 8 bits, such as `[0, 4095]`. Default: 0 and "
        "65535, or 0 and 1 for floats, if that loses little.",
    )
    standardize: bool = setting(
        True, "Centre and scale numbers, and a regression's target, by their values in the prior rows."
    )
    reader: int = NEWEST_READER  # no key of this section: it is `versions.reader`, which every reader gets this way

    @property
    def rules(self) -> ReaderRules:
        """Return what the study's reader does."""
        return READERS[self.reader]

    @property
    def group_name(self) -> str | None:
        """Return what a certificate calls a group."""
        return f"{self.group}, by {self.group_pattern}" if self.group_pattern else self.group

    def annotation_keys(self, by: Iterable[str]) -> dict[str, str]:
        """Return the columns of the subgroups `by`, the id and the group, each with the key that names it."""
        own = {self.id: "data.id", self.group: "data.group"}
        return dict.fromkeys(by, "claims.by") | {name: key for name, key in own.items() if name}

    def __post_init__(self) -> None:
        if (ends := self.pixel_range) is not None and not (len(ends) == 2 and -1e38 < ends[0] < ends[1] < 1e38):
            raise SettingError("data.pixel_range", ends, "it must be a lower and a higher number, such as [0, 4095]")

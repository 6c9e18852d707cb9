"""What each version of the readers and of the preprocessing does.

A study keeps the versions that it began with, since its stored hash and its priors rest on them. So a released record
never changes. The code that only reader 1 runs is in `reader_1`.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReaderRules:
    """How files become rows, and how a model's names are read.

    Attributes:
        keeps_dialect: Whether later tables are read by the notations of the training table.
        checks_header: Whether a first row that looks like data is refused.
        heeds_types: Whether a table's declared types, index and class names count, and a DataFrame's column names.
        finds_free_text: Whether free text is told from categories.
        reads_image_tables: Whether a table may name images and their labels.
        unwraps_folders: Whether splits are found below wrapping folders, and under their less usual names.
        checks_pixels: Whether deep pixels have one scale for all files, and turned TIFF files are read upright.
        describes_datasets: Whether a torch Dataset's transforms and class names are recorded, and PIL images taken.
        follows_backbone: Whether images are sized and resized as a published backbone's weights expect.
        resolves_layer_names: Whether a layer is known by its first name, and is found inside a wrapper.
        finds_bare_quotes: Whether quotes that enclose no cell are kept from taking in the rows below them.
        finds_json_labels: Whether JSON Lines beside images may hold their labels.
        checks_subgroups: Whether subgroups that are one number in two spellings, such as 2.1 and 2.10, are refused.
    """

    keeps_dialect: bool = True
    checks_header: bool = True
    heeds_types: bool = True
    finds_free_text: bool = True
    reads_image_tables: bool = True
    unwraps_folders: bool = True
    checks_pixels: bool = True
    describes_datasets: bool = True
    follows_backbone: bool = True
    resolves_layer_names: bool = True
    finds_bare_quotes: bool = True
    finds_json_labels: bool = True
    checks_subgroups: bool = True


@dataclass(frozen=True, kw_only=True)
class PreprocessingRules:
    """How rows become a network's inputs.

    Attributes:
        has_table_defaults: Whether a table gets defaults of its own, the model `tabular` among them.
        tries_regimes: Whether those defaults try several ways of regularising at one split, and not two splits.
        pools: Whether fitting sees only values that several rows share, so that no single row's value is stored.
    """

    has_table_defaults: bool = True
    tries_regimes: bool = True
    pools: bool = True


READERS = {
    1: ReaderRules(
        keeps_dialect=False,
        checks_header=False,
        heeds_types=False,
        finds_free_text=False,
        reads_image_tables=False,
        unwraps_folders=False,
        checks_pixels=False,
        describes_datasets=False,
        follows_backbone=False,
        resolves_layer_names=False,
        finds_bare_quotes=False,
        finds_json_labels=False,
        checks_subgroups=False,
    ),
    2: ReaderRules(finds_bare_quotes=False, finds_json_labels=False, checks_subgroups=False),
    3: ReaderRules(),
}
PREPROCESSINGS = {
    1: PreprocessingRules(has_table_defaults=False, tries_regimes=False, pools=False),
    2: PreprocessingRules(tries_regimes=False, pools=False),
    3: PreprocessingRules(),
}
NEWEST_READER = max(READERS)
NEWEST_PREPROCESSING = max(PREPROCESSINGS)

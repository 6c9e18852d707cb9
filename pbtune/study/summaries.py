"""`export --summary`: a table over several studies."""

from collections.abc import Sequence
from pathlib import Path

from pbtune.report.summary import Summary, summarise
from pbtune.report.summary_files import write_summary_file
from pbtune.study.results import Studies, stores_of


def write_summary(studies: Studies, out: str | Path, *, by: str | Sequence[str] = ()) -> Path:
    """Write the mean and the standard deviation of finished studies' bounds. A mean is no certificate.

    Args:
        studies: Studies, their folders or a workspace. Those that differ only in their seed share a row.
        out: A .csv, .md or .tex file.
        by: Dotted keys, with a row for each of their values. If trials vary in one, the table has their scores.

    Returns:
        That file.

    Example:
        >>> pbtune.write_summary(["runs/a-seed0", "runs/a-seed1"], "table.tex", by="posterior.objective")
    """
    write_summary_file(summary_of(studies, by), Path(out))
    return Path(out)


def summary_of(studies: Studies, by: str | Sequence[str] = ()) -> Summary:
    keys = [key.strip() for text in ([by] if isinstance(by, str) else by) for key in text.split(",")]
    return summarise(stores_of(studies), keys)

"""`init`: a commented study file to start from."""

import json
import os
import shlex
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from pbtune.common.spelling import one_line
from pbtune.data.settings import DataSettings
from pbtune.data.sources import table_of_images
from pbtune.errors import InputError
from pbtune.store.disk import write_bytes

if TYPE_CHECKING:
    from pbtune.data.images.image_tables import ImageTable

_TEMPLATE = """\
# `pbtune check` shows how the data is read and what is searched; `pbtune schema` lists every key.
data:
  source: {source}   # relative to this file
{table}\
  # sealed: 0.3          # rows that no study reads, until `pbtune unseal` certifies your best study on them
  # test: 0.1            # rows to report a test risk on; they steer nothing

{task}
# Everything below is optional: the defaults suit the data.

# Whatever the prior depends on. Each key has finitely many values, and the certificate pays for all of them.
# prior:
#   split: [0.5, 0.7]    # this share of the rows trains the prior; the bound is measured on the rest
#   model: {model}       # or your own: model.py:factory
#   {length}

# Free: ranges here may be continuous, and cost the certificate nothing.
# posterior:
#   lr: {{min: 1e-6, max: 1e-4, log: true}}

certificate:
  delta: 0.05            # the certificate holds with probability 1 - delta

# search:
#   trials: 12           # by default it depends on the data; `pbtune check` shows how many
"""
_TASKS = {
    "classification": "task: classification\n"
    "# claims:                # what to certify beside the error; decide it before you run\n"
    "#   - {metric: recall, at_least: 0.8}\n"
    "#   - {metric: false_positive_rate}\n",
    "regression": "task: regression\n"
    "loss:\n"
    "  name: absolute         # or squared, or huber\n"
    "  # clip: 100            # the certificate is for min(loss, clip), in the target's own units\n",
}


def write_starter(
    out: Path, data: Path | None, target: str | None, task: str | None, encoding: str | None = None
) -> str:
    """Write a commented study file, and return what to tell the user."""
    if out.exists():
        raise InputError(f"{out} exists already, and is never overwritten; give another with --out")
    if task is not None and task not in _TASKS:
        raise InputError(f"--task {task}: it must be {' or '.join(_TASKS)}")
    if data is None and (target or task or encoding):
        raise InputError("--target, --task and --encoding describe your own data; give its path too")
    if data is None:
        text, about = files(__package__).joinpath("quickstart.yaml").read_text(), "the handwritten digits"
    else:
        text, about = _for_data(out, data, target, task, encoding)
    write_bytes(out, text.encode())
    quoted = shlex.quote(str(out))
    lines = (f"Wrote {out}, for {about}. Next:", f"  pbtune check {quoted}", f"  pbtune run {quoted}")
    return "\n".join(map(one_line, lines))


def _for_data(out: Path, data: Path, target: str | None, task: str | None, encoding: str | None) -> tuple[str, str]:
    from pbtune.data.tables.formats import is_table
    from pbtune.data.tables.proposal import propose

    if not data.exists():
        raise InputError(f"there is no file or folder {data}")
    table, about = "", str(data)
    images = _image_table(data, DataSettings(target=target, encoding=encoding))
    if images or is_table(data):
        if images and target is None and (likely := images.likely_targets()):
            target = likely[-1]
        proposal = propose(images.path if images else data, target, encoding)
        target, has_header = proposal.target, proposal.has_header
        task = task or ("regression" if proposal.is_quantity else "classification")
        table = f"  target: {_quoted(target)}   # the column to predict\n"
        table += f"  encoding: {_quoted(encoding)}\n" if encoding else ""
        table += "" if has_header else "  header: false          # the first row looks like data; true if it is not\n"
        table += (
            "  # group: patient       # if several rows come from one person or device, the column that says which\n"
        )
        if not images:
            table += "  # ignore: [notes]      # columns to leave out; a person's id goes under group, not here\n"
            table += _id_line(proposal.unique_columns) + _text_lines(proposal.text_columns, proposal.has_only_texts)
        about = f"{task} of {target!r} in {data}" + ("" if has_header else ", which seems to have no header")
    elif target is not None:
        raise InputError(f"--target is for tables, and {data} is none")
    source = data.resolve() if data.is_absolute() else Path(os.path.relpath(data.resolve(), out.resolve().parent))
    model, length = "convnet" if images or data.is_dir() else "mlp", "epochs: 10"
    if table and not images:
        model, length = "tabular", "steps: 2000"
    # With ./ a file called mnist is not taken for the built-in set.
    path = str(source) if source.suffix or len(source.parts) > 1 else f"./{source}"
    return _TEMPLATE.format(
        source=_quoted(path), table=table, task=_TASKS[task or "classification"], model=model, length=length
    ), about


def _id_line(unique_columns: list[str]) -> str:
    """Propose a column that is called an id, and gives each row a value of its own."""
    from pbtune.checks.columns import is_called_row_name

    names = [name for name in unique_columns if is_called_row_name(name)]
    remark = "names each row, so that the seal survives sorting and filtering"
    return (
        f"  id: {_quoted(names[0])}   # {remark}\n" if names else f"  # id: visit_no         # a column that {remark}\n"
    )


def _text_lines(columns: list[str], are_all_inputs: bool) -> str:
    """Return the `text` setting, commented out unless the texts are all the inputs.

    Beside other inputs, the user decides whether the texts are worth an encoder.
    """
    if not columns:
        return ""
    return (
        f"  {'' if are_all_inputs else '# '}text: [{', '.join(map(_quoted, columns))}]   # free text, for a pretrained "
        "encoder to read. It needs your statement that the encoder\n"
        "  # never saw these rows, which is `prior: {weights_never_saw_data: true}`\n"
    )


def _image_table(data: Path, settings: DataSettings) -> "ImageTable | None":
    from pbtune.data.images.image_sets import labelled_in
    from pbtune.data.images.image_tables import ImageTable

    if not data.is_dir():
        return table_of_images(data, settings, {})
    with suppress(InputError):  # `check` says what is wrong
        if isinstance(part := labelled_in(data, settings, {}, [], [])[0], ImageTable):
            return part
    return None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())

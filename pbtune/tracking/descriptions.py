"""The descriptions of runs and experiments, which pbtune writes and its users may then edit.

pbtune never merges its text with theirs. A tag holds the digest of what it wrote, and a description that no longer has
that digest is the user's.
"""

import re
from collections.abc import Mapping, Sequence

from pbtune.certificate.private_paths import without_folders
from pbtune.common.hashing import digest

NOTE_TAG = "mlflow.note.content"
WARNING_TAG = "pbtune.warning"

_DIGEST_TAG = "pbtune.description"
_CUT = " .. `pbtune status` has the rest, with every warning."

# Stores of format 2 have no digest tag, but a comment with a digest of each line. Those of format 1 have neither.
_FORMAT_2_COMMENT = re.compile("<!-- pbtune updates its own lines, and keeps yours: ([0-9a-f ]*) -->")
_FORMAT_1_TEXT = re.compile(
    r"A trial\. Its score and bounds were used to choose among trials: \*\*they are not a certificate\*\*\."
    r"|Each trial's `score` and `bound/\*` were used to choose among trials, so none is a certificate\. "
    r"The certificate is in the run named `certificate`\."
    r"|With at least [\d.]+% confidence, the true .*? of the (network drawn from the best trial's posterior|hold-out "
    r"network \(a prior's mean, which never saw the bound rows\)) is at most [\d.]+\."
    r"( Given the asserted second moment, its unclipped risk is at most [\d.]+\."
    r"| The unclipped risk is not bounded, and may be larger\.)?"
)


def as_text(words: str) -> str:
    """Return the words as Markdown in which a name from the user's data can be no tag, link or picture."""
    return without_folders(words).replace("<", "&lt;").replace("](", r"]\(")


def shortened(text: str, longest: int) -> str:
    """Return as much of the text as a tag of `longest` characters can hold."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= longest:
        return text
    return text[: longest - len(_CUT)] + _CUT


def fitted(tags: Mapping[str, str], longest: int) -> dict[str, str]:
    return {key: shortened(value, longest) for key, value in tags.items()}


def warning_tag(warnings: Sequence[str]) -> str:
    return without_folders("\n\n".join(warnings))


def is_edited(tags: Mapping[str, str]) -> bool:
    """Tell whether the description among these tags is the user's. An empty one is not."""
    description = tags.get(NOTE_TAG, "")
    if not description:
        return False
    if _DIGEST_TAG in tags:
        return tags[_DIGEST_TAG] != digest(description)
    if comment := _FORMAT_2_COMMENT.search(description):
        lines = description.replace(comment[0], "").split("\n")
        return [digest(line.strip())[:8] for line in lines if line] != comment[1].split()
    return not _FORMAT_1_TEXT.fullmatch(description)


def description_tags(paragraphs: Sequence[str], held: Mapping[str, str], longest: int) -> dict[str, str]:
    """Return the tags that set this description, or none if the user has edited the one among the `held` tags."""
    if is_edited(held):
        return {}
    description = shortened("\n\n".join(paragraphs), longest)
    return {NOTE_TAG: description, _DIGEST_TAG: digest(description)}


def later_warning_tags(warnings: Sequence[str], held: Mapping[str, str], longest: int) -> dict[str, str]:
    """Return the tags that add, below a certificate's description, the warnings that arose after it was written.

    The tag of warnings remembers each, so one that the user then rewords or deletes does not come back.
    """
    description, known = held.get(NOTE_TAG, ""), held.get(WARNING_TAG, "")
    new = [each for each in warnings if shortened(warning_tag([each]), longest) not in known]
    all_warnings = shortened(warning_tag([known, *new] if known else new), longest)
    if all_warnings == known:
        return {}
    added = [f"Warning: {as_text(each)}" for each in new if as_text(each) not in description]
    extended = "\n\n".join([description, *added])
    if not added or len(extended) > longest:
        return {WARNING_TAG: all_warnings}
    return {WARNING_TAG: all_warnings, NOTE_TAG: extended} | description_tags([extended], held, longest)

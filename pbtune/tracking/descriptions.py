"""The description of a run or an experiment, which pbtune shares with its users.

Ours comes first, and ends in a comment that lists a digest of each of its lines. Whatever else stands there is the
user's, an edited line of ours too, and is kept below it.
"""

import re
from collections.abc import Sequence

from pbtune.hashing import digest

NOTE_TAG = "mlflow.note.content"

_LONGEST = 5000  # characters that every MLflow stores
_SHORTEST = 600  # below this, a bound could lose the words that qualify it
_COMMENT = "<!-- pbtune updates its own lines, and keeps yours: {} -->"
_COMMENTS = re.compile(_COMMENT.format("([0-9a-f ]*)"))
_CUT = " .. `pbtune status` has the rest, with every warning."
_OF_THE_RELEASE = re.compile(
    r"A trial\. Its score and bounds were used to choose among trials: \*\*they are not a certificate\*\*\."
    r"|Each trial's `score` and `bound/\*` were used to choose among trials, so none is a certificate\. "
    r"The certificate is in the run named `certificate`\."
    r"|With at least [\d.]+% confidence, the true .*? of the (network drawn from the best trial's posterior|hold-out "
    r"network \(a prior's mean, which never saw the bound rows\)) is at most [\d.]+\."
    r"( Given the asserted second moment, its unclipped risk is at most [\d.]+\."
    r"| The unclipped risk is not bounded, and may be larger\.)?"
)


def as_text(words: str) -> str:
    """Words that may quote a user's data, as Markdown in which they can be neither a tag, a link nor a picture."""
    return words.replace("<", "&lt;").replace("](", r"]\(")


def shortened(text: str, longest: int = _LONGEST) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= longest else text[: longest - len(_CUT)] + _CUT


def users_part(description: str) -> str:
    if not (comments := _COMMENTS.findall(description)):
        return _OF_THE_RELEASE.sub("", description, count=1).strip("\n")
    ours = set(" ".join(comments).split())
    return "\n".join(line for line in _COMMENTS.sub("", description).split("\n") if _mark(line) not in ours).strip("\n")


def described(paragraphs: Sequence[str], description: str) -> str:
    """`description` with `paragraphs` in place of what pbtune wrote there. If room is short, ours gives way."""
    text, theirs = "\n\n".join(paragraphs), users_part(description)
    room = _LONGEST - len(theirs) - len(f"\n\n{_comment(text)}\n\n")
    if room < min(_SHORTEST, len(text)):
        return theirs
    ours = shortened(text, room)
    return "\n\n".join(filter(None, [ours, _comment(ours), theirs]))


def _comment(text: str) -> str:
    return _COMMENT.format(" ".join(_mark(line) for line in text.split("\n") if line))


def _mark(line: str) -> str:
    return digest(line.strip())[:8]

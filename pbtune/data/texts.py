"""The free text of a table's rows, which a pretrained encoder reads."""

import re
from dataclasses import dataclass

import numpy as np

# Each run of letters is a word. Scripts that use no spaces get one for every two letters.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_]\S*")


@dataclass(frozen=True)
class Texts:
    """A text for each row and text column, as arrays that can be mapped from a file. A missing text is empty."""

    content: np.ndarray  # all of them in UTF-8, row by row
    ends: np.ndarray  # where each ends in `content`, in the shape (rows, columns)

    @classmethod
    def of(cls, cells: np.ndarray) -> "Texts":
        encoded = [text.encode() for text in cells.flat]
        # A last byte, since an empty file cannot be mapped.
        content = np.frombuffer(b"".join([*encoded, b"\n"]), np.uint8)
        return cls(content, np.cumsum(list(map(len, encoded)), dtype=np.int64).reshape(cells.shape))

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return these rows' texts, as strings in the shape (rows, columns)."""
        ends, columns = self.ends.reshape(-1), self.ends.shape[1]
        chosen = np.arange(*rows.indices(len(self.ends))) if isinstance(rows, slice) else rows
        places = (chosen[:, None] * columns + np.arange(columns)).reshape(-1)
        spans = zip(np.where(places > 0, ends[places - 1], 0).tolist(), ends[places].tolist(), strict=True)
        texts = [self.content[start:end].tobytes().decode() for start, end in spans]
        return np.array(texts, object).reshape(-1, columns)


def count_words(text: str) -> int:
    return len(_WORD.findall(text[:1000]))

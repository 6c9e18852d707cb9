"""Turns texts into the tokens that a text encoder takes, as its model card says."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pbtune.common.logs import note_once
from pbtune.data.limits import MAX_CELL_LENGTH
from pbtune.data.preprocessing import NO_TOKEN
from pbtune.errors import InputError
from pbtune.models.libraries import backbone_library
from pbtune.models.model_cards import ModelCard, TextInput

_TOKENIZED_TEXTS = 256


class Tokenizer:
    """An encoder's tokenizer, which is loaded on first use."""

    def __init__(self, card: Callable[[], ModelCard]) -> None:
        self._card = card

    @cached_property
    def reading(self) -> TextInput:
        if (text := self._card().text) is None:
            raise InputError("it was stored as a backbone for images")
        return text

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = backbone_library("tokenizers").Tokenizer.from_str(json.dumps(self.reading.tokenizer))
        tokenizer.enable_truncation(self.reading.max_tokens)
        return tokenizer

    @property
    def vocabulary_size(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
        """Return each text's tokens, and whether it was cut short.

        One that has none, not even a marker, gets token 0.
        """
        own, tokens, is_cut = self.reading, [], []
        for start in range(0, len(texts), _TOKENIZED_TEXTS):
            whole = [own.prompt + text[:MAX_CELL_LENGTH] for text in texts[start : start + _TOKENIZED_TEXTS]]
            for each in map(self._tokenizer.encode, map(str.lower, whole) if own.lower_case else whole):
                tokens.append(each.ids or [0])
                is_cut.append(bool(each.overflowing))
        return tokens, is_cut

    def padded(self, texts: Sequence[str], length: int | None = None) -> np.ndarray:
        """Return a row of tokens for each text, filled up with `NO_TOKEN` to this length, or to the longest's."""
        tokens = self.tokenize(texts)[0]
        rows = np.full((len(tokens), length or max(map(len, tokens))), NO_TOKEN)
        for row, own in zip(rows, tokens, strict=True):
            row[: len(own)] = own
        return rows

    def note_long_texts(self, texts: np.ndarray) -> None:
        """Tell the user if any text is cut short. A token stands for at least one byte, markers aside."""
        most = self.reading.max_tokens
        if any(self.tokenize([each for each in texts.flat if 2 * len(each.encode()) > most])[1]):
            note_once(f"some texts have more than {most} tokens, and only their beginning is read, as in the study")

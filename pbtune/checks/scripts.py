"""Finds texts in a script that the encoder's tokenizer does not know, so that a network cannot learn from them."""

import json
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

from pbtune.common.logs import note_once
from pbtune.common.spelling import quoted
from pbtune.models.libraries import backbone_library

MULTILINGUAL_ENCODER = "hf/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_READ_CHARACTERS = 300  # of each text
_TELLING_SHARE = 0.1  # of the texts
_TELLING_LETTERS = ("LATIN", "CJK", "HANGUL")  # scripts in which a letter that is a token by itself is no bad sign


def note_unknown_script(column: str, texts: Collection[str], tokenizer: dict[str, Any], encoder: str) -> None:
    """Tell the user if the encoder does not know most of the words in many texts. `tokenizer` is a tokenizer.json."""
    beginnings = [text[:_READ_CHARACTERS] for text in texts if not text.isascii()]
    enough = _TELLING_SHARE * sum(map(bool, texts))
    if not beginnings or len(beginnings) < enough:
        return
    splitter = backbone_library("tokenizers").Tokenizer.from_str(json.dumps(tokenizer))
    model = tokenizer["model"]
    unknown_token = splitter.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    scripts = Counter[str]()
    for text in beginnings:
        unknown = _unknown_letters(text, splitter.encode(text, add_special_tokens=False), unknown_token)
        if 2 * len(unknown) > sum(map(str.isalpha, text)):
            scripts[Counter(map(_script_of, unknown)).most_common(1)[0][0]] += 1
    if scripts.total() < enough:
        return
    [(script, _)] = scripts.most_common(1)
    example = "" if encoder == MULTILINGUAL_ENCODER else f", such as {MULTILINGUAL_ENCODER}"
    note_once(
        f"{encoder} does not know most of the words in about {scripts.total() / sum(map(bool, texts)):.0%} of the "
        f"texts in {quoted(column)}, which are in {script if script == 'CJK' else script.title()} script, so the "
        f"network can learn little from them. Set prior.backbone to an encoder for their language{example}"
    )


def _unknown_letters(text: str, tokens: Any, unknown_token: int | None) -> list[str]:
    """Return the letters that became the unknown token, that were taken apart, or whose word was spelt out."""
    unknown, pieces = set[int](), Counter[int]()
    for token, (start, end) in zip(tokens.ids, tokens.offsets, strict=True):
        letters = [place for place in range(start, end) if text[place].isalpha()]
        pieces.update(letters)
        if token == unknown_token or (len(letters) == 1 and _script_of(text[letters[0]]) not in _TELLING_LETTERS):
            unknown.update(letters)
    unknown.update(place for place, count in pieces.items() if count > 1)
    return [text[place] for place in unknown]


def _script_of(letter: str) -> str:
    """Return the first word of the letter's name in Unicode, such as THAI."""
    return unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "UNKNOWN").split()[0]

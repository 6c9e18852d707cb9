"""An encoder that does not know the texts' script is named as the cause."""

import json

import pandas as pd
import pytest

import pbtune
from pbtune.checks.scripts import MULTILINGUAL_ENCODER, note_unknown_script
from pbtune.common.logs import note_once
from tests.pretrained.tiny_models import on_text, write_encoder

tokenizers = pytest.importorskip("tokenizers")

THAI, RUSSIAN, CHINESE, FRENCH = "สวัสดีครับ", "привет мир", "你好世界", "café très bon 🙂"


def word_pieces(*known):
    vocabulary = {token: number for number, token in enumerate(["[UNK]", "café", "très", "bon", *known])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tokenizer


def single_bytes():
    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({each: number for number, each in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    return tokenizer


def unigrams(*known):
    return tokenizers.Tokenizer(tokenizers.models.Unigram([(each, -1.0) for each in ("<unk>", *known)], unk_id=0))


@pytest.fixture(autouse=True)
def no_earlier_notes():
    note_once.cache_clear()


@pytest.mark.parametrize(
    ("tokenizer", "text", "script"),
    [
        (word_pieces(), THAI, "Thai"),
        (word_pieces(*set(RUSSIAN), *(f"##{each}" for each in set(RUSSIAN))), RUSSIAN, "Cyrillic"),
        (single_bytes(), CHINESE, "CJK"),
        (unigrams("a"), THAI, "Thai"),
        (word_pieces(), FRENCH, None),
        (single_bytes(), FRENCH, None),
        (word_pieces("привет", "мир"), RUSSIAN, None),
        (unigrams(*CHINESE), CHINESE, None),
    ],
)
def test_a_script_is_unknown_if_its_words_are_lost_or_spelt_out(caplog, tokenizer, text, script):
    note_unknown_script("text", [text, "bon", "", text, text], json.loads(tokenizer.to_str()), "hf/mine")
    expected = f"about 75% of the texts in 'text', which are in {script} script"
    assert [expected in each for each in caplog.messages] == ([True] if script else [])


def test_a_few_foreign_texts_raise_no_alarm(caplog):
    note_unknown_script("text", [THAI, *[FRENCH] * 20], json.loads(word_pieces().to_str()), "hf/mine")
    assert caplog.messages == []


def test_check_names_the_encoder_and_a_better_one(tmp_path, caplog):
    table = pd.DataFrame({"message": [THAI * (1 + row) for row in range(40)], "topic": ["a", "b"] * 20})
    study = on_text(write_encoder(tmp_path / "english"), ignore=(), data__independent=True)
    pbtune.check(study, data=table)
    assert all(part in caplog.text for part in ("english does not know most of the words", MULTILINGUAL_ENCODER))

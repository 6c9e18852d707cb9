"""Tiny random models in Hugging Face's format, and texts that they can tell apart."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import tiny

WORDS = {
    "card": ["card", "pin", "plastic", "contactless", "wallet", "chip"],
    "loan": ["loan", "rate", "mortgage", "interest", "borrow", "repay"],
}
FILLERS = ["my", "the", "please", "help", "with", "about", "today", "new", "old", "is"]
MAX_TOKENS = 24
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def write_encoder(folder, pooling=None):
    """With `pooling`, it declares that and a normalisation, as sentence-transformers does.

    The folder's name seeds the priors, so it must not be one that pytest numbers.
    """
    transformers = pytest.importorskip("transformers")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS["card"], *WORDS["loan"], *FILLERS]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.BertConfig(vocab_size=len(tokens), max_position_embeddings=MAX_TOKENS, **SMALL)
        model = transformers.BertModel(config)
    with torch.no_grad():
        model.encoder.layer[-1].output.LayerNorm.weight[0] = 0  # a constant dimension
    model.save_pretrained(folder)
    transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    if pooling:
        paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return folder


def tickets(rows=300, seed=0):
    """`message` tells the topic, `subject` is often empty, and `hours` follows from the topic and the age."""
    random = np.random.default_rng(seed)
    topics, ages = random.choice(list(WORDS), rows), random.normal(40, 10, rows).round(1)

    def text(topic, fillers):
        return " ".join(random.permutation([*random.choice(WORDS[topic], 4), *random.choice(FILLERS, fillers)]))

    return pd.DataFrame(
        {
            "message": [text(topic, random.integers(4, 8)) for topic in topics],
            "age": ages,
            "subject": [text(topic, 0) if random.random() < 0.5 else None for topic in topics],
            "topic": topics,
            "hours": 10 * (topics == "loan") + ages / 10,
        }
    )


def on_text(encoder, text=("message",), ignore=("age", "subject", "hours"), target="topic", **overrides):
    own = {"prior__backbone": f"hf/{encoder}", "prior__weights_never_saw_data": True, "prior__model": "linear"}
    return tiny(data__target=target, data__text=list(text), data__ignore=list(ignore), **own | overrides)

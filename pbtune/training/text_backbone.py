"""Runs a text encoder on tokens: exactly, for whatever is measured, or in padded batches, for training."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtune.data.preprocessing import NO_TOKEN, Preprocessing
from pbtune.data.rows import in_full_batch
from pbtune.models.hugging_face import build_model
from pbtune.models.model_cards import ModelCard, TextInput

_BATCH_TOKENS = {"cpu": 256, "cuda": 4096}
_SHORT_SHARE = 0.75  # of a training batch on the CPU, which is padded apart from the longer texts


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


def _pooled_by(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    """Pool the states of the tokens that `mask` marks, as sentence-transformers names the ways."""
    if mode == "cls":
        return states[:, 0]
    if mode == "lasttoken":
        return states[torch.arange(len(states), device=states.device), mask.sum(1) - 1]
    if mode == "max":
        return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    if mode == "weightedmean":
        return _weighted_mean(states, mask * mask.cumsum(1))
    mean = _weighted_mean(states, mask)
    return mean * mask.sum(1, keepdim=True) ** 0.5 if mode == "mean_sqrt_len_tokens" else mean


def pooled(model: Any, reading: TextInput, tokens: Tensor) -> Tensor:
    """Return one vector for each row of tokens, which may be padded at its end with `NO_TOKEN`."""
    mask = (tokens != NO_TOKEN).long()
    states = model(input_ids=tokens.clamp(min=0), attention_mask=mask, return_dict=True)["last_hidden_state"]
    vectors = torch.cat([_pooled_by(mode, states, mask) for mode in reading.pooling], dim=1)
    return functional.normalize(vectors, dim=1) if reading.normalize else vectors


def exactly_pooled(model: Any, reading: TextInput, tokens: Tensor) -> Tensor:
    """Return what `pooled` does, such that a text's vector has the same bits in any company.

    No padding reaches the model. Texts of one length run together, in batches whose size follows from that length.
    """
    distinct, which = tokens.unique(dim=0, return_inverse=True)
    lengths, order = (distinct != NO_TOKEN).sum(1).sort(stable=True)
    vectors: list[Tensor] = []
    for length, count in zip(*(each.tolist() for each in lengths.unique_consecutive(return_counts=True)), strict=True):
        size = max(1, _BATCH_TOKENS.get(tokens.device.type, _BATCH_TOKENS["cpu"]) // length)
        done = sum(map(len, vectors))
        for batch in distinct[order[done : done + count], :length].split(size):
            vectors.append(in_full_batch(lambda own: pooled(model, reading, own), batch, size))
    return torch.cat(vectors)[order.argsort()[which]]


class TextBackbone(nn.Module):
    """An encoder that is fine-tuned. It takes a table's encoded rows, and puts vectors in the place of their tokens.

    Each vector is scaled to mean 0 and variance 1, which needs nothing to be fitted while the encoder changes.
    """

    EVALUATED_ROWS = 2048  # so many that the texts of each length fill batches

    def __init__(self, card: ModelCard, weights: Mapping[str, Tensor], preprocessing: Preprocessing) -> None:
        super().__init__()
        assert card.text is not None
        self.model = build_model(card.config, weights, for_text=True)
        for parameter in self.model.parameters():  # given weights may be mapped from a file, or another network's
            parameter.data = parameter.data.clone()
        self._reading = card.text
        self._widths = [step.width for step in preprocessing.steps]
        self._text_positions = preprocessing.schema.text_positions

    def forward(self, rows: Tensor) -> Tensor:
        blocks = list(rows.split(self._widths, dim=1))
        for position in self._text_positions:
            vectors = self._vectors(blocks[position]).float()
            blocks[position] = functional.layer_norm(vectors, vectors.shape[1:], eps=1e-12)
        return torch.cat(blocks, dim=1)

    def _vectors(self, numbers: Tensor) -> Tensor:
        tokens = numbers.long().clamp(NO_TOKEN, self.model.get_input_embeddings().num_embeddings - 1)
        tokens[:, 0].clamp_(min=0)  # the checks of a network also try rows that no text gives
        if not (self.training or torch.is_grad_enabled()):
            return exactly_pooled(self.model, self._reading, tokens)
        lengths, order = (tokens != NO_TOKEN).sum(1).sort(stable=True)
        short = int(_SHORT_SHARE * len(tokens)) if tokens.is_cpu else 0
        parts = [slice(0, short), slice(short, None)] if short else [slice(None)]
        vectors = [pooled(self.model, self._reading, tokens[order[each], : int(lengths[each][-1])]) for each in parts]
        return torch.cat(vectors)[order.argsort()]

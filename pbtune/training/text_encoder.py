"""A frozen encoder that turns each text into a vector, and the scaling of those vectors by the prior rows."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pbtune.common.logs import note_once
from pbtune.data.dataset import Schema
from pbtune.data.limits import MAX_CELL_LENGTH
from pbtune.data.preprocessing import ArrayStep, Preprocessing
from pbtune.data.rows import in_full_batch
from pbtune.data.split import Partition
from pbtune.errors import InputError
from pbtune.gaussian.behaviour import CHECKED_ROWS, check_rowwise
from pbtune.gaussian.weights import same_bits
from pbtune.models.hugging_face import build_model
from pbtune.models.libraries import backbone_library
from pbtune.models.model_cards import ModelCard, TextInput
from pbtune.models.placement import move
from pbtune.training.device import exact_float32

_SCALING_ROWS = 2048
_BATCH_TOKENS = {"cpu": 256, "cuda": 4096}
_TOKENIZED_TEXTS = 256
# A constant dimension must not have its rounding errors blown up, so a scale is at least these shares of the median
# dimension's deviation and of the features' size.
_LEAST_OF_MEDIAN, _LEAST_OF_SIZE = 0.2, 0.01
_ROUNDING = 1e-3  # of a scale


def _weighted_mean(states: Tensor) -> Tensor:
    places = torch.arange(1, states.shape[1] + 1, device=states.device)
    return (states * places[:, None]).sum(1) / places.sum()


_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda states: states[:, 0],
    "max": lambda states: states.amax(1),
    "mean": lambda states: states.mean(1),
    "mean_sqrt_len_tokens": lambda states: states.sum(1) / states.shape[1] ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states: states[:, -1],
}


class TextEncoder:
    """A frozen encoder that turns each text into a vector.

    It is loaded on first use, which a worker that finds the features computed never comes to.

    No text is ever padded. Texts of one length run together, in batches whose size follows from that length alone,
    so a text's vector is the same in any company.
    """

    def __init__(
        self, card: Callable[[], ModelCard], weights: Callable[[], Mapping[str, Tensor]], device: torch.device
    ) -> None:
        self._card, self._weights, self._device = card, weights, device

    @cached_property
    def reading(self) -> TextInput:
        if (text := self._card().text) is None:
            raise InputError("it was stored as a backbone for images")
        return text

    @cached_property
    def module(self) -> Any:
        with torch.random.fork_rng([]):  # when it is loaded must not show in anyone's random numbers
            return move(build_model(self._card().config, self._weights(), for_text=True), self._device)

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = backbone_library("tokenizers").Tokenizer.from_str(json.dumps(self.reading.tokenizer))
        tokenizer.enable_truncation(self.reading.max_tokens)
        return tokenizer

    def features(self, texts: np.ndarray) -> np.ndarray:
        """Turn strings in the shape (rows, columns) into float32 vectors in the shape (rows, columns, width)."""
        places = {text: place for place, text in enumerate(dict.fromkeys(texts.flat))}
        tokens, by_length, vectors = self.tokenize(list(places))[0], defaultdict(list), dict[int, np.ndarray]()
        for place, own in enumerate(tokens):
            by_length[len(own)].append(place)
        with exact_float32(self._device):
            for length, alike in by_length.items():
                size = max(1, _BATCH_TOKENS.get(self._device.type, _BATCH_TOKENS["cpu"]) // length)
                batches = torch.tensor([tokens[place] for place in alike]).to(self._device).split(size)
                pooled = torch.cat([in_full_batch(self._pooled, batch, size) for batch in batches])
                vectors.update(zip(alike, pooled.cpu().numpy(), strict=True))
        return np.stack([vectors[places[text]] for text in texts.flat]).reshape(*texts.shape, -1)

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

    def note_long_texts(self, texts: np.ndarray) -> None:
        """Tell the user if any text is cut short. A token stands for at least one byte, markers aside."""
        most = self.reading.max_tokens
        if any(self.tokenize([each for each in texts.flat if 2 * len(each.encode()) > most])[1]):
            note_once(f"some texts have more than {most} tokens, and only their beginning is read, as in the study")

    def check(self, texts: Sequence[str]) -> None:
        """Refuse an encoder that is no fixed function of one text, or that fails on a text that a user could give."""
        tokens = np.concatenate(self.tokenize([*texts, "a text"])[0])
        last = self._tokenizer.get_vocab_size() - 1
        try:
            with exact_float32(self._device):
                tensor = partial(torch.tensor, device=self._device)
                longest = tensor(np.resize([last, *tokens], (1, self.reading.max_tokens)))
                before = self._pooled(longest)
                check_rowwise(self.module, self._pooled, tensor(np.resize(tokens, (CHECKED_ROWS, 5))))
                # Some models hash long texts at random, or change their attention for good at the first short one.
                if not same_bits(before, self._pooled(longest)):
                    raise InputError("it cannot be certified, because a long text's features change from call to call")
        except (RuntimeError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"it fails on its own tokenizer's tokens with {error!r}") from error

    def _pooled(self, tokens: Tensor) -> Tensor:
        output = self.module(input_ids=tokens, attention_mask=torch.ones_like(tokens), return_dict=True)
        pooled = torch.cat([_POOLINGS[mode](output["last_hidden_state"]) for mode in self.reading.pooling], dim=1)
        return functional.normalize(pooled, dim=1) if self.reading.normalize else pooled


def texts_in(raw: np.ndarray, schema: Schema) -> np.ndarray:
    return raw[:, schema.text_positions]


def scaling_rows(rows: Partition, split: float, *, standardize: bool) -> np.ndarray:
    """Return the first prior rows, which are enough for a mean and a deviation.

    Without scaling, one row shows the width.
    """
    return rows.prior_rows(split)[:_SCALING_ROWS] if standardize else rows.training[:1]


def with_text_steps(preprocessing: Preprocessing, features: np.ndarray, *, standardize: bool) -> Preprocessing:
    """Give each text column its step. `features` are those of the `scaling_rows`."""
    steps = list(preprocessing.steps)
    for position, vectors in zip(preprocessing.schema.text_positions, features.swapaxes(0, 1), strict=True):
        center, scale = np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
        if standardize:
            vectors = np.nan_to_num(vectors.astype(np.float64), nan=0, posinf=0, neginf=0)
            center, spread = vectors.mean(0), vectors.std(0)
            least = max(_LEAST_OF_MEDIAN * np.median(spread), _LEAST_OF_SIZE * np.sqrt(np.mean(vectors**2)))
            scale = np.maximum(spread, least or 1.0)
        steps[position] = ArrayStep(center.tolist(), scale.tolist())
    return replace(preprocessing, steps=tuple(steps))


def with_checked_text_steps(
    refitted: Preprocessing, stored: Preprocessing, encoder: TextEncoder, texts: np.ndarray, *, standardize: bool
) -> Preprocessing:
    """Fit the steps to `texts` again, and take the stored ones where only another machine's rounding differs."""
    steps = list(with_text_steps(refitted, encoder.features(texts), standardize=standardize).steps)
    for position in refitted.schema.text_positions:
        again, before = (np.array(astuple(each[position])) for each in (steps, stored.steps))
        if again.shape == before.shape and (np.abs(again - before) <= _ROUNDING * again[1]).all():
            steps[position] = stored.steps[position]
    return replace(refitted, steps=tuple(steps))


def table_inputs(preprocessing: Preprocessing, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return what the module takes of a table's rows, given their texts' features.

    The text columns of `rows` are not read.
    """
    vectors = dict(zip(preprocessing.schema.text_positions, features.swapaxes(0, 1), strict=True))
    blocks = [
        step.apply(vectors[position] if position in vectors else rows[:, position, None].astype(np.float64))
        for position, step in enumerate(preprocessing.steps)
    ]
    return np.concatenate(blocks, axis=1, dtype=np.float32)

"""A frozen encoder that turns each text into a vector, and the scaling of those vectors by the prior rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbtune.data.dataset import Schema
from pbtune.data.preprocessing import ArrayStep, Preprocessing, TokenStep
from pbtune.data.split import Partition
from pbtune.errors import InputError
from pbtune.gaussian.behaviour import CHECKED_ROWS, check_rowwise
from pbtune.gaussian.weights import same_bits
from pbtune.models.hugging_face import build_model
from pbtune.models.model_cards import ModelCard
from pbtune.models.placement import move
from pbtune.training.device import exact_float32
from pbtune.training.text_backbone import exactly_pooled, pooled
from pbtune.training.tokenizer import Tokenizer

_SCALING_ROWS = 2048
# A constant dimension must not have its rounding errors blown up, so a scale is at least these shares of the median
# dimension's deviation and of the features' size.
_LEAST_OF_MEDIAN, _LEAST_OF_SIZE = 0.2, 0.01
_ROUNDING = 1e-3  # of a scale


class TextEncoder:
    """A frozen encoder that turns each text into a vector.

    It is loaded on first use, which a worker that finds the features computed never comes to.
    """

    def __init__(
        self, card: Callable[[], ModelCard], weights: Callable[[], Mapping[str, Tensor]], device: torch.device
    ) -> None:
        self._card, self._weights, self._device = card, weights, device
        self.tokenizer = Tokenizer(card)

    @cached_property
    def module(self) -> Any:
        with torch.random.fork_rng([]):  # when it is loaded must not show in anyone's random numbers
            return move(build_model(self._card().config, self._weights(), for_text=True), self._device)

    def features(self, texts: np.ndarray) -> np.ndarray:
        """Turn strings in the shape (rows, columns) into float32 vectors in the shape (rows, columns, width)."""
        tokens = torch.from_numpy(self.tokenizer.padded(list(texts.flat))).to(self._device)
        with exact_float32(self._device):
            vectors = exactly_pooled(self.module, self.tokenizer.reading, tokens)
        return vectors.cpu().numpy().reshape(*texts.shape, -1)

    def with_steps(self, preprocessing: Preprocessing, features: np.ndarray, standardize: bool) -> Preprocessing:
        """Give each text column its step. `features` are those of the `scaling_rows`."""
        steps = list(preprocessing.steps)
        for position, vectors in zip(preprocessing.schema.text_positions, features.swapaxes(0, 1), strict=True):
            width = vectors.shape[1]
            steps[position] = _scaling(vectors) if standardize else ArrayStep([0.0] * width, [1.0] * width)
        return replace(preprocessing, steps=tuple(steps))

    def check(self, texts: Sequence[str]) -> None:
        """Refuse an encoder that is no fixed function of one text, or that fails on a text that a user could give."""
        tokens = np.concatenate(self.tokenizer.tokenize([*texts, "a text"])[0])
        last = self.tokenizer.vocabulary_size - 1
        try:
            with exact_float32(self._device):
                tensor = partial(torch.tensor, device=self._device)
                longest = tensor(np.resize([last, *tokens], (1, self.tokenizer.reading.max_tokens)))
                before = self._pooled(longest)
                check_rowwise(self.module, self._pooled, tensor(np.resize(tokens, (CHECKED_ROWS, 5))))
                # Some models hash long texts at random, or change their attention for good at the first short one.
                if not same_bits(before, self._pooled(longest)):
                    raise InputError("it cannot be certified, because a long text's features change from call to call")
        except (RuntimeError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"it fails on its own tokenizer's tokens with {error!r}") from error

    def _pooled(self, tokens: Tensor) -> Tensor:
        return pooled(self.module, self.tokenizer.reading, tokens)


@dataclass(frozen=True)
class TextTokens:
    """Stands in for an encoder that is fine-tuned, and so is a part of the module: a text's features are its tokens."""

    tokenizer: Tokenizer

    def features(self, texts: np.ndarray) -> np.ndarray:
        """Turn strings in the shape (rows, columns) into tokens in float32, which holds them exactly."""
        return self.tokenizer.padded(list(texts.flat), self._length).astype(np.float32).reshape(*texts.shape, -1)

    def with_steps(self, preprocessing: Preprocessing, features: np.ndarray, standardize: bool) -> Preprocessing:
        steps = list(preprocessing.steps)
        for position in preprocessing.schema.text_positions:
            steps[position] = TokenStep(self._length)
        return replace(preprocessing, steps=tuple(steps))

    @property
    def _length(self) -> int:
        return self.tokenizer.reading.max_tokens


def texts_in(raw: np.ndarray, schema: Schema) -> np.ndarray:
    return raw[:, schema.text_positions]


def scaling_rows(rows: Partition, split: float, *, standardize: bool) -> np.ndarray:
    """Return the first prior rows, which are enough for a mean and a deviation.

    Without scaling, one row shows the width.
    """
    return rows.prior_rows(split)[:_SCALING_ROWS] if standardize else rows.training[:1]


def _scaling(vectors: np.ndarray) -> ArrayStep:
    vectors = np.nan_to_num(vectors.astype(np.float64), nan=0, posinf=0, neginf=0)
    center, spread = vectors.mean(0), vectors.std(0)
    least = max(_LEAST_OF_MEDIAN * np.median(spread), _LEAST_OF_SIZE * np.sqrt(np.mean(vectors**2)))
    return ArrayStep(center.tolist(), np.maximum(spread, least or 1.0).tolist())


def with_checked_text_steps(
    refitted: Preprocessing,
    stored: Preprocessing,
    encoder: TextEncoder | TextTokens,
    texts: np.ndarray,
    *,
    standardize: bool,
) -> Preprocessing:
    """Fit the steps to `texts` again, and take the stored ones where only another machine's rounding differs."""
    steps = list(encoder.with_steps(refitted, encoder.features(texts), standardize).steps)
    for position in refitted.schema.text_positions if isinstance(encoder, TextEncoder) else ():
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

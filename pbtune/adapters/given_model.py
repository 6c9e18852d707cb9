"""A model of any kind, behind one interface."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from pbtune.common.spelling import listed
from pbtune.data.conform import as_array
from pbtune.data.dataset import Schema
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError, PbtuneError
from pbtune.store.given_certificate import FixedThreshold, ModelOrigin, OutputKind

UNNAMED_STUDY = ""  # for a model of ours that does not say which study it is from

_VALUES_PER_CALL = 1 << 20


@runtime_checkable
class FromStudy(Protocol):
    """An object that knows the name of the study whose rows it has seen, as a network from `pbtune.load` does."""

    source_study: str | None


@dataclass(frozen=True, kw_only=True)
class GivenModel:
    """A model of any kind, behind one interface.

    `take` picks its inputs from the rows, as an array or a DataFrame, and `call` runs it on some of those.
    """

    origin: ModelOrigin
    sha256: str | None  # None if only its outputs can be hashed
    take: Callable[[SourceRows], Any]
    call: Callable[[Any], Any]
    gives: OutputKind | None = None  # None if its outputs must tell
    own_labels: Callable[[Any], Any] | None = None  # its usual answers, where `call` gives scores for a claim
    classes: tuple[str, ...] | None = None  # if it knows them itself, in the order of its outputs
    schema: Schema | None = None
    reading_schema: Schema | None = None  # `schema` with the vocabularies by which new rows are read
    threshold: FixedThreshold | None = None
    exported_from: str | None = None  # the name of a study, which the model itself gives
    files: Mapping[str, bytes] = field(default_factory=dict)  # what a certificate folder carries of it
    weights: str | None = None  # the one of `files` that `sha256` is the hash of

    def as_it_answers(self) -> "GivenModel":
        """Return the model as it is called where no claim needs its scores."""
        assert self.own_labels is not None
        return replace(self, call=self.own_labels, gives=None, own_labels=None)

    def outputs(self, inputs: Any, positions: np.ndarray | None = None) -> np.ndarray:
        """Return one value, or one row of them, for each of these inputs; by default for all."""
        positions = np.arange(len(inputs)) if positions is None else positions
        step = max(1, _VALUES_PER_CALL // max(1, inputs[:1].size))
        parts = [self._batch(inputs, positions[start : start + step]) for start in range(0, len(positions), step)]
        return np.concatenate(parts)

    def _batch(self, inputs: Any, positions: np.ndarray) -> np.ndarray:
        # A copy, since a model may write to its input.
        batch = inputs.iloc[positions].copy() if isinstance(inputs, pd.DataFrame) else inputs[positions]
        try:
            returned = self.call(batch)
        except PbtuneError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition('Stack trace:')[0].strip().rstrip('.')}"
            raise InputError(
                f"the model fails on inputs of shape {batch.shape} with {cause}. {_advice(batch)}"
            ) from error
        outputs = np.array(as_array(returned, "the model's output"))
        if len(positions) == 1 and outputs.shape[:1] != (1,):  # it squeezed the first axis away
            outputs = outputs[np.newaxis]
        if outputs.shape[:1] != (len(positions),) or outputs.ndim > 2:
            raise InputError(
                f"for {len(positions):,} rows the model returns an output of shape {outputs.shape}; it must give each "
                "row one label, one number, or one score for each class"
            )
        return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs


def _advice(batch: Any) -> str:
    """Say what a model that failed was given, and how to give it something else."""
    advice = (
        "Of a table, it gets the columns that it names, or else all but the target, the group and those under --ignore"
    )
    dtypes = batch.dtypes.items() if isinstance(batch, pd.DataFrame) else ()
    if texts := [str(name) for name, dtype in dtypes if dtype.kind == "O" and dtype != "category"]:
        advice += (
            f". It got {listed(texts)} as texts: list pandas categories under data.categorical, and a word for a gap "
            "under data.missing"
        )
    return advice

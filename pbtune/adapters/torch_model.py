"""A torch module as a given model. It runs in evaluation mode, on the device where it lies."""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbtune.adapters.given_model import GivenModel
from pbtune.adapters.options import Options
from pbtune.common.hashing import digest
from pbtune.data.rows import evaluation_batch_size
from pbtune.data.source_rows import SourceRows
from pbtune.errors import InputError, with_error_prefix
from pbtune.gaussian.module_output import predictions_in
from pbtune.store.given_certificate import ModelOrigin
from pbtune.training.checkpoints import read_weights
from pbtune.training.device import exact_float32
from pbtune.training.weight_names import load_whole


def from_module(module: nn.Module, origin: ModelOrigin, sha256: str | None, options: Options) -> GivenModel:
    if options.classes is None and not options.regression:
        raise InputError(
            "a torch module does not say which output is which class; state the labels in the order of its outputs, "
            "as in --classes no,yes (in Python, classes=['no', 'yes'])"
        )
    like = next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(0))

    def on_batch(batch: Tensor) -> Tensor:
        returned = module(batch.to(like.device, like.dtype if batch.is_floating_point() else None))
        with with_error_prefix("the module's output"):
            outputs = predictions_in(returned, len(batch), None if options.regression else len(options.classes or ()))
        return outputs.reshape(len(batch), -1).to("cpu", copy=True)

    def call(rows: np.ndarray) -> Tensor:
        modes = [(part, part.training) for part in module.modules()]
        try:
            module.eval()
            with torch.no_grad(), exact_float32(like.device):
                size = evaluation_batch_size(rows.shape[1:] or (1,), like.device, tokens=rows.dtype.kind != "f")
                batches = torch.from_numpy(rows).split(size)
                return torch.cat([on_batch(batch) for batch in batches])
        finally:
            for part, training in modes:
                part.training = training

    return GivenModel(origin=origin, sha256=sha256, take=SourceRows.as_numbers, call=call)


def state_digest(module: nn.Module) -> str:
    """Hash all that a module saves, which for a quantised one is more than plain tensors."""

    def described(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [described(each) for each in value]
        if not isinstance(value, Tensor):
            return str(value) if isinstance(value, torch.dtype | int | float | str) else type(value).__name__
        dense = value.dequantize() if value.is_quantized else value.to_dense()
        content = dense.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return str(value.dtype), tuple(value.shape), hashlib.sha256(content.tobytes()).hexdigest()

    return digest({name: described(value) for name, value in module.state_dict().items()})


def load_weights(module: nn.Module, path: Path) -> None:
    """Load a state dict, which must have every tensor of the module."""
    weights = read_weights(path)
    with with_error_prefix(str(path)):
        load_whole(module, weights)


def load_torch_file(path: Path) -> Any:
    """Load TorchScript, or a whole module that torch.save pickled. Either runs code."""
    with zipfile.ZipFile(path) as archive:
        is_script = any(name.endswith("/constants.pkl") for name in archive.namelist())
    loaded = torch.jit.load(path, "cpu") if is_script else torch.load(path, "cpu", weights_only=False)
    if isinstance(loaded, dict):
        raise InputError(f"{path} holds weights, and no model; give --model file.py:factory --weights {path}")
    return loaded

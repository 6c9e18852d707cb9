"""Precision and randomness on a device."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from pbtune.errors import InputError


def pick_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"the device {name!r} cannot be used ({error}); try cpu") from error
    return device


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if not hasattr(torch.cpu, "get_capabilities"):  # older torch answers the same question in private
        return any(getattr(torch.cpu, f"_is_{name}_supported")() for name in ("avx512_bf16", "amx_tile"))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_tile"))


def training_precision(precision: str, module: nn.Module, device: torch.device) -> torch.autocast:
    """Return the autocast context in which a module trains.

    Small dense networks lose more to the casts than they gain, so `auto` leaves them in float32.
    """
    convolutional = any(parameter.ndim > 2 for parameter in module.parameters())
    wanted = precision == "bfloat16" or (precision == "auto" and convolutional and has_bfloat16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted, cache_enabled=False)


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Switch off gradients, autocast and TF32, whatever the caller has switched on."""
    backends: Any = torch.backends
    kinds = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kinds += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before = [kind.fp32_precision for kind in kinds]
    # torch has older flags as well, and `cudnn.flags()` raises unless both kinds agree.
    backends.cudnn.allow_tf32 = False
    for kind in kinds:
        kind.fp32_precision = "ieee"
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        backends.cudnn.allow_tf32 = before[1] == "tf32"
        for kind, precision in zip(kinds, before, strict=True):
            kind.fp32_precision = precision


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """Hold cuDNN to kernels that sum in a fixed order, so that a resumed training ends as an undisturbed one does."""
    cudnn = torch.backends.cudnn
    before, cudnn.deterministic = cudnn.deterministic, True
    try:
        yield
    finally:
        cudnn.deterministic = before


@contextmanager
def random_stream(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which dropout and users' factories read, and restore them after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)

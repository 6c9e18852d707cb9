"""Claiming a GPU, and sharing its memory."""

import warnings

import numpy as np
import pytest
import torch

from pbtune.config.sections import ResourceSettings
from pbtune.data.rows import RowSource, evaluation_batch_size, resident
from pbtune.errors import DeviceError
from pbtune.execution.resources import claim_device
from pbtune.trial.failures import failure_of
from tests.gpu.pretend import GIB, GPU, pretend_gpu

WHOLE, QUARTER = ResourceSettings(gpus=1), ResourceSettings(gpus=0.25)


def raising(error):
    def call(*args, **kwargs):
        raise error

    return call


@pytest.fixture
def no_cuda(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "init", raising(RuntimeError("Found no NVIDIA driver on your system.\nMore.")))
    return monkeypatch


def test_the_pretend_gpu_keeps_cudas_rules():
    with pretend_gpu() as card:
        there = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="cuda:0 and on the cpu"):
            there + torch.ones(3)
        with pytest.raises(TypeError):
            there.numpy()
        assert ((there * 2).device, float(there.sum()), there.cpu().is_cuda, card.waits) == (GPU, 3, False, 2)


def test_a_working_gpu_is_claimed_only_if_it_is_asked_for():
    with pretend_gpu() as card:
        assert (claim_device(ResourceSettings()).type, card.waits) == ("cpu", 0)
        assert (claim_device(WHOLE), card.fraction) == (GPU, 1)


def test_the_cause_of_a_missing_gpu_is_named(no_cuda):
    with pytest.raises(DeviceError, match="can use no GPU: Found no NVIDIA driver on your system$"):
        claim_device(WHOLE)
    no_cuda.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceError, match="CUDA_VISIBLE_DEVICES='' hides"):
        claim_device(WHOLE)
    no_cuda.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(DeviceError, match="built without CUDA"):
        claim_device(WHOLE)


def test_a_card_that_is_listed_behind_an_old_driver_is_refused(no_cuda):
    too_old = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."
    no_cuda.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(too_old, stacklevel=1)))
    no_cuda.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(DeviceError, match="the driver lists 1, .*too old .found version 12040"):
        claim_device(WHOLE)


@pytest.mark.parametrize(
    ("capability", "message", "expected"),
    [
        ((7, 0), "no kernel image is available", r"available\. It has no kernels for the Pretend GPU \(sm_70\)"),
        ((8, 9), "CUBLAS_STATUS_NOT_INITIALIZED", "CUBLAS_STATUS_NOT_INITIALIZED$"),
    ],
)
def test_a_failing_product_is_explained(capability, message, expected):
    with pretend_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        patch.setattr(torch.Tensor, "__matmul__", raising(RuntimeError(f"CUDA error: {message}\nAdvice.")))
        with pytest.raises(DeviceError, match=expected):
            claim_device(WHOLE)


def test_a_card_that_computes_wrongly_is_refused():
    with pretend_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "__matmul__", lambda left, right: left.mm(right) + left.is_cuda)
        with pytest.raises(DeviceError, match="Pretend GPU got a small matrix product wrong"):
            claim_device(WHOLE)


def test_four_quarters_and_their_contexts_fit_in_one_card():
    with pretend_gpu() as card:
        claim_device(QUARTER)
        assert 4 * (card.fraction * card.total + GIB) == card.total


def test_a_process_that_is_alone_keeps_its_own_limit():
    with pretend_gpu(fraction=0.9) as card:
        claim_device(QUARTER, alone=True)
        assert card.fraction == 0.9


def test_rows_stay_on_the_card_by_the_share_and_not_by_what_is_free():
    small, large = np.zeros(1 << 14, np.uint8), np.zeros(1 << 17, np.uint8)
    with pretend_gpu(total=1 << 20) as card:
        assert resident(large, GPU).is_cuda
        claim_device(QUARTER)
        assert isinstance(resident(large, GPU), RowSource)
        card.held_by_others = card.total - 2 * small.nbytes
        assert resident(small, torch.device("cuda")).is_cuda
        card.held_by_others = card.total
        assert isinstance(resident(small, GPU), RowSource)


@pytest.mark.parametrize(
    ("shape", "on_cpu", "on_gpu"),
    [
        ((20,), 512, 2048),
        ((20_000,), 512, 512),
        ((1, 28, 28), 128, 1024),
        ((3, 32, 32), 128, 512),
        ((3, 224, 224), 16, 32),
    ],
)
def test_an_evaluation_batch_depends_on_the_shape_and_the_kind_of_device(shape, on_cpu, on_gpu):
    assert (evaluation_batch_size(shape), evaluation_batch_size(shape, GPU)) == (on_cpu, on_gpu)
    assert evaluation_batch_size(shape, GPU, tokens=True) == on_cpu


def test_a_cards_errors_are_told_in_one_line_and_kept_whole_in_the_traceback():
    full = failure_of(
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB. GPU 0 has this. Process 7 has")
    )
    assert full.reason.startswith("OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB; lower the batch size")
    assert "Process 7" in full.traceback
    broken = failure_of(torch.AcceleratorError("CUDA error: device-side assert triggered\nSearch for it"))
    assert broken.reason == "AcceleratorError: CUDA error: device-side assert triggered"

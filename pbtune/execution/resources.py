"""A trial's resources, as torch gets them in the process that runs it."""

import gc
import os
import warnings

import psutil
import torch

from pbtune.common.threads import usable_cpus
from pbtune.config.sections import ResourceSettings
from pbtune.errors import DeviceError
from pbtune.theory.kl_table import release_tables
from pbtune.training.device import exact_float32

_CONTEXT_BYTES = 1 << 30  # for what CUDA holds for each process, which torch's limit omits; on an H100, about 700 MiB
_PROBED_SIDE = 64
_MOST_GARBAGE_BYTES = 128 << 20


def claim_device(resources: ResourceSettings, *, alone: bool = False) -> torch.device:
    """Return the device for this process's trials, once it has been seen to work. A CPU never stands in for a GPU.

    A process that gets a share of a card is held to that share of its memory, for good. With `alone`, no other trial
    uses the card, and the process's limit is left as it is.
    """
    if not resources.gpus:
        return torch.device("cpu")
    # Where CUDA cannot start, torch gives the cause only as a warning.
    with warnings.catch_warnings(record=True, action="always") as warned:
        available = torch.cuda.is_available()
    if not available:
        cause = _why_unavailable([str(each.message) for each in warned or ()])
        raise DeviceError(f"torch {torch.__version__} can use no GPU: {cause}")
    try:
        device = torch.device("cuda", torch.cuda.current_device())
        _check_product(device)
        if resources.gpus < 1 and not alone:
            _limit_memory(device, resources.gpus)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = f"{_first_line(error)}{_missing_kernels()}"
        raise DeviceError(f"torch {torch.__version__} fails on the GPU: {cause}") from error
    return device


def _why_unavailable(warned: list[str]) -> str:
    if not torch.backends.cuda.is_built():
        return "it was built without CUDA; install a CUDA build of torch"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides them all"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        warned = [*warned, str(error)]
    cause = _first_line(warned[0]) if warned else "CUDA does not start"
    if count := torch.cuda.device_count():  # the driver's own count, which needs no CUDA
        return f"the driver lists {count}, but CUDA {torch.version.cuda}, which torch was built for, fails ({cause})"
    return cause


def _check_product(device: torch.device) -> None:
    """Run torch's own kernels and cuBLAS, on whole numbers so small that every order of summing gives one result."""
    matrix = (torch.arange(_PROBED_SIDE**2) % 7).reshape(_PROBED_SIDE, -1)
    with exact_float32(device):
        there = matrix.float().to(device)
        found = (there @ (there + 1)).cpu()
    if not torch.equal(found, (matrix @ (matrix + 1)).float()):
        raise DeviceError(f"the {device_name(device)} got a small matrix product wrong, so it cannot be trusted")


def _limit_memory(device: torch.device, share: float) -> None:
    context = _CONTEXT_BYTES / torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(max(share - context, share / 2), device.index)


def _missing_kernels() -> str:
    """Return a remedy if this build of torch has no code for the card's generation, and otherwise no text."""
    try:
        major, minor = torch.cuda.get_device_capability()
        name, built = torch.cuda.get_device_name(), torch.cuda.get_arch_list()
    except (RuntimeError, torch.cuda.DeferredCudaCallError):
        return ""
    if torch.version.hip or any(f"sm_{major}{older}" in built for older in range(minor + 1)):
        return ""
    return (
        f". It has no kernels for the {name} (sm_{major}{minor}), only for {', '.join(built)}; "
        "install a build of torch that has"
    )


def _first_line(cause: object) -> str:
    return str(cause).strip().partition("\n")[0].partition(" (Triggered internally")[0].rstrip(".")


def device_name(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else torch.cuda.get_device_name(device)


def threads_for(resources: ResourceSettings) -> int:
    return max(1, min(int(resources.cpus), usable_cpus()))


def changes_rounding(before: ResourceSettings, after: ResourceSettings) -> bool:
    """Say whether sums would be taken in another order, which training magnifies."""
    on_cpu = not after.gpus and threads_for(before) != threads_for(after)
    return on_cpu or (bool(before.gpus), before.compile) != (bool(after.gpus), after.compile)


def release_gpu_memory() -> None:
    """Give back all the GPU memory that a study held, since the process may go on to other work."""
    release_tables()
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


class MemoryRelease:
    """Frees what tasks leave behind in a process that runs one after another.

    A user's network that refers to itself is freed only by Python's collector, which counts objects and not bytes. A
    collection takes longer than a small trial, so it is asked for only once the process has grown.
    """

    def __init__(self) -> None:
        self._held = _held_bytes()

    def after_task(self) -> None:
        if _held_bytes() > self._held + _MOST_GARBAGE_BYTES:
            gc.collect()
            self._held = _held_bytes()
        torch.cuda.empty_cache()  # since other trials may share the card


def _held_bytes() -> int:
    """Return the process's memory on the host and on its GPU. Neither call starts CUDA."""
    return int(psutil.Process().memory_info().rss) + torch.cuda.memory_allocated()

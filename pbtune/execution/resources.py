"""A trial's resources, as torch gets them in the process that runs it."""

import gc
import os

import torch

from pbtune.config.sections import ResourceSettings
from pbtune.errors import DeviceError


def device_for(resources: ResourceSettings) -> torch.device:
    return torch.device("cuda" if resources.gpus and torch.cuda.is_available() else "cpu")


def claim_device(resources: ResourceSettings) -> torch.device:
    """The device on which this process runs trials, once it has been seen to work. It is never a silent CPU."""
    if not resources.gpus:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise DeviceError(f"torch {torch.__version__} can use no GPU")
    return torch.device("cuda")


def device_name(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else torch.cuda.get_device_name(device)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(resources: ResourceSettings) -> int:
    return max(1, min(int(resources.cpus), usable_cpus()))


def release_gpu_memory() -> None:
    """Trials that share a GPU need its memory back."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()

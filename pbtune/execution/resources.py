"""A trial's resources, as torch gets them in the process that runs it."""

import gc
import os

import torch

from pbtune.config.sections import ResourceSettings


def device_for(resources: ResourceSettings) -> torch.device:
    return torch.device("cuda" if resources.gpus and torch.cuda.is_available() else "cpu")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(resources: ResourceSettings) -> int:
    return max(1, min(int(resources.cpus), usable_cpus()))


def release_gpu_memory() -> None:
    """Trials that share a GPU need its memory back."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()

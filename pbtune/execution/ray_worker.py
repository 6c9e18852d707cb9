"""A worker as Ray Tune starts it. It joins before it imports torch, so a node on which that fails has a name."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray import tune

from pbtune import __version__
from pbtune.errors import Dismissed, lacks_memory
from pbtune.execution.embedded_ray import restore_home
from pbtune.execution.ray_relay import ask


class Worker(tune.Trainable):
    """Holds one slot. It needs no checkpoint of Tune's: a trial resumes from the study's store."""

    def step(self) -> dict[str, Any]:
        restore_home()
        version = self.config["version"]
        call = partial(ask, ray.get_actor(self.config["relay"]), self.trial_id)
        with suppress(Dismissed):
            address = call("join", ray.get_runtime_context().get_node_id())
            try:
                if version != __version__:
                    raise ImportError(f"it has pbtune {__version__}; install {version} there")
                from pbtune.execution.worker import work
            except Exception as error:
                call("cannot_start" if lacks_memory(error) else "refuse_node", f"{type(error).__name__}: {error}")
            else:
                work(call, address)
        return {"done": True}


def placement(cpus: float, gpus: float, config: Mapping[str, Any]) -> tune.PlacementGroupFactory:
    """Say where a worker may run. Tune sends this with the worker's class, so it must not bring torch with it."""
    bundle = {"CPU": cpus, "GPU": gpus}
    if not config["avoided"]:
        return tune.PlacementGroupFactory([bundle])
    return tune.PlacementGroupFactory([bundle], bundle_label_selector=[{"ray.io/node-id": f"!in({config['avoided']})"}])

"""Has an embedded Ray take its workers from the fork server, where that is known to be safe."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pbtune.config.sections import ResourceSettings
from pbtune.execution import fork_client, ray_internals
from pbtune.execution.fork_server import serving_forks
from pbtune.execution.ray_environment import environment
from pbtune.execution.resources import threads_for

_SWITCH = "PBTUNE_FORK_WORKERS"
# Our own, and what Ray imports. Never Ray itself: all copies would share the state of its generator of ids.
IMPORTED = [
    *("pbtune.execution.worker", "pandas", "pyarrow.dataset", "pyarrow.fs", "fsspec", "requests", "yaml", "filelock"),
    *("google.protobuf.json_format", "google.protobuf.internal.builder", "rich.layout", "rich.live", "wcwidth"),
]


@contextmanager
def forking_workers(home: Path, resources: ResourceSettings) -> Iterator[None]:
    """For the life of a Ray that starts inside it. macOS's libraries do not survive a fork, and CUDA's may not."""
    wanted = sys.platform == "linux" and not resources.gpus and os.environ.get(_SWITCH) != "0"
    with ExitStack() as stack:
        if wanted and ray_internals.can_replace_worker_script():
            address = home / "forks"
            # Ray sets this in each worker, but libraries read it when they are imported.
            variables = {"OMP_NUM_THREADS": str(threads_for(resources))} | dict(os.environ)
            where = {fork_client.SOCKET: str(address), fork_client.SCRIPT: str(ray_internals.WORKER_SCRIPT)}
            with suppress(OSError):  # workers then start as usual
                stack.enter_context(serving_forks(address, IMPORTED, variables))
                stack.enter_context(environment(where))
                stack.enter_context(ray_internals.with_worker_script(fork_client.__file__))
        yield

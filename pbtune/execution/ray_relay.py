"""Lets workers call the driver with nothing but Ray, through an actor on the driver's node that passes bytes on."""

import asyncio
import itertools
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pbtune.errors import Dismissed, InterruptedWorkError

_THREADS = 32
_STARTED_WITHIN = 600.0  # seconds, which Ray also gives a node to build a job's environment


def _relay_class() -> type:
    """Return the actor's class. It is nested so that it travels by value, since the node may lack pbtune."""

    class Relay:
        def __init__(self) -> None:
            self._requests: asyncio.Queue[tuple[int, bytes]] = asyncio.Queue()
            self._answers: dict[int, asyncio.Future[bytes]] = {}
            self._numbers = itertools.count()

        async def started(self) -> None:
            """Return as soon as the actor's process runs."""

        async def ask(self, request: bytes) -> bytes:
            answer = self._answers[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
            self._requests.put_nowait((number, request))
            return await answer

        async def requests(self) -> list[tuple[int, bytes]]:
            first = await self._requests.get()
            return [first, *(self._requests.get_nowait() for _ in range(self._requests.qsize()))]

        async def answer(self, number: int, answer: bytes) -> None:
            self._answers.pop(number).set_result(answer)

    return Relay


@contextmanager
def serving(answer: Callable[..., Any], fail: Callable[[BaseException], None]) -> Iterator[str]:
    """Yield the name of an actor through which `ask` calls `answer`, in a thread here. `fail` hears if it dies."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    name = f"pbtune-relay-{uuid.uuid4().hex}"
    actor: Any = ray.remote(_relay_class())
    relay = actor.options(name=name, num_cpus=0, max_concurrency=100_000, scheduling_strategy=here).remote()
    pool, closed = ThreadPoolExecutor(_THREADS, "pbtune-relay"), threading.Event()

    def serve(number: int, request: bytes) -> None:
        try:
            arguments, options = pickle.loads(request)
            result = pickle.dumps((answer(*arguments, **options), None))
        except BaseException as error:
            result = pickle.dumps((None, error))
        if not closed.is_set():  # or the call would start a new Ray
            relay.answer.remote(number, result)

    def listen() -> None:
        try:
            ray.get(relay.started.remote(), timeout=_STARTED_WITHIN)
            while not closed.is_set():
                for each in ray.get(relay.requests.remote()):
                    pool.submit(serve, *each)
        except ray.exceptions.GetTimeoutError:  # Ray itself would try for ever
            problem = f"Ray could not start a process on the driver's node in {_STARTED_WITHIN:.0f} s"
            fail(InterruptedWorkError(f"{problem}; --verbose shows its log"))
        except Exception as error:
            fail(InterruptedWorkError(f"the driver lost its link to the workers ({type(error).__name__})"))

    listener = threading.Thread(target=listen, name="pbtune-relay", daemon=True)
    listener.start()
    try:
        yield name
    finally:
        closed.set()
        ray.kill(relay)
        listener.join(5)
        pool.shutdown(wait=False, cancel_futures=True)


def ask(relay: Any, *arguments: Any, **options: Any) -> Any:
    """Call the driver from a worker. Like Ray's own calls, this trusts whoever is let into the cluster."""
    try:
        answer = ray.get(relay.ask.remote(pickle.dumps((arguments, options))))
    except ray.exceptions.RayActorError:
        raise Dismissed from None
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result

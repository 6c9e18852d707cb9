"""A `Storage` that hands each call to a function: one that guards it, or one that sends it to the driver."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Forward = Callable[..., Any]  # takes the method's name, and then its arguments


class ForwardingStorage:
    def __init__(self, forward: Forward, location: str, prefix: str = "") -> None:
        self._forward, self._location, self._prefix = forward, location, prefix

    @property
    def location(self) -> str:
        return self._location

    def below(self, folder: str) -> "ForwardingStorage":
        return ForwardingStorage(self._forward, f"{self._location}/{folder}", f"{self._prefix}{folder}/")

    def exists(self, name: str) -> bool:
        return self._forward("exists", self._prefix + name)

    def children(self, folder: str) -> list[str]:
        return self._forward("children", self._prefix + folder)

    def read(self, name: str) -> bytes | None:
        return self._forward("read", self._prefix + name)

    def write(self, name: str, content: bytes, *, durable: bool = False) -> None:
        self._forward("write", self._prefix + name, content, durable=durable)

    def create(self, name: str, content: bytes, *, durable: bool = False) -> bool:
        return self._forward("create", self._prefix + name, content, durable=durable)

    def remove(self, name: str) -> None:
        self._forward("remove", self._prefix + name)

    def publish(self, staged: Path, folder: str) -> None:
        self._forward("publish", staged, self._prefix + folder)

    def is_taken(self, folder: str) -> bool:
        return self._forward("is_taken", self._prefix + folder)

    def publish_new(self, staged: Path, folder: str) -> bool:
        return self._forward("publish_new", staged, self._prefix + folder)

    def local_root(self, *names: str) -> Path:
        return self._forward("local_root", *(self._prefix + name for name in names)) / self._prefix

    def push(self, name: str) -> None:
        self._forward("push", self._prefix + name)

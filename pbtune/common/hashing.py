"""Digests and seeds. Stored studies depend on these values, so they never change."""

import hashlib
import json
from pathlib import Path

from pbtune.common.heartbeat import beat


def digest(*parts: object) -> str:
    """Return the SHA-256 of the parts, written as canonical JSON."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def seed_of(*parts: object) -> int:
    """Derive a 63-bit seed. Different parts give unrelated random streams."""
    return int(digest(*parts)[:16], 16) >> 1


def file_digest(path: Path) -> str:
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            content.update(block)
            beat()
    return content.hexdigest()


def random_words(seed: int, count: int) -> bytes:
    """Return `count` random 64-bit words: SHAKE-256 of the seed in decimal.

    Libraries may change their generators; splits and certified draws must stay reproducible.
    """
    return hashlib.shake_256(str(seed).encode()).digest(8 * count)

"""Counts this process's small steps of work, so that a watcher can tell slow work from a hang."""

_beats = 0


def beat() -> None:
    global _beats
    _beats += 1


def beats() -> int:
    return _beats

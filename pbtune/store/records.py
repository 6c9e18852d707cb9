"""A trial's record. The driver alone writes it."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from pbtune.trial.events import Epoch, Event, Failure, Outcome

FINISHED = ("complete", "pruned", "failed")


@dataclass
class TrialRecord:
    number: int
    params: dict[str, Any]  # the searched keys, by dotted name
    state: str = "waiting"  # then "running", then one of FINISHED
    started: float | None = None
    ended: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)  # each an Epoch with its time
    metrics: dict[str, float] = field(default_factory=dict)
    prior_epoch: int | None = None
    warnings: list[str] = field(default_factory=list)
    reason: str | None = None
    traceback: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def score(self) -> float | None:
        return self.metrics.get("score")

    def settings(self, study: dict[str, Any]) -> dict[str, Any]:
        """All its prior-side and posterior-side settings by dotted name, given the study's frozen ones."""
        flat: dict[str, Any] = {}
        for side in ("prior", "posterior"):
            for key, value in study[side].items():
                arguments = key.endswith("_args") and value and f"{side}.{key}" not in self.params
                entries = {f"{key}.{name}": each for name, each in value.items()} if arguments else {key: value}
                flat |= {f"{side}.{name}": each for name, each in entries.items()}
        return flat | self.params

    def apply(self, event: Event) -> bool:
        """False for an epoch that is recorded already: a restarted trial repeats its events."""
        if isinstance(event, Epoch):
            if any((point["phase"], point["epoch"]) == (event.phase, event.epoch) for point in self.curve):
                return False
            self.curve.append(asdict(event) | {"time": time.time()})
        elif isinstance(event, Outcome):
            self.metrics, self.prior_epoch, self.warnings = event.metrics, event.prior_epoch, event.warnings
            self.finish("complete")
        elif isinstance(event, Failure):
            self.traceback = event.traceback or None
            self.finish("failed", event.reason)
        return True

    def finish(self, state: str, reason: str | None = None) -> None:
        self.state, self.reason, self.ended = state, reason, time.time()

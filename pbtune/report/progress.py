"""Shows a running study on standard error: live in a terminal, and as plain lines in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from pbtune.common.spelling import one_line, printable
from pbtune.report.terminal import params_text, short
from pbtune.store.records import Phase, TrialRecord, TrialState
from pbtune.trial.claim_keys import KEPT_EPOCH, SCORE_BEFORE

_LOG_EVERY = 30.0  # seconds between a running trial's lines in a log
_MOST_BARS = 16


class Progress:
    def __init__(self, *, live: bool = True) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = live and self._console.is_terminal
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        self._bars = Bars(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._total = self._bars.add_task("trials")
        self._running: dict[int, TaskID] = {}
        self._last_line: dict[int, float] = {}
        self._finished = self._budget = 0

    @contextmanager
    def showing(self, budget: int, earlier: Iterable[TrialRecord]) -> Iterator[None]:
        self._budget, self._finished = budget, sum(record.finished for record in earlier)
        self._bars.update(self._total, total=budget, completed=self._finished)
        with self._bars if self._live else nullcontext():
            yield

    def notice(self, text: str) -> None:
        """Show a notice as one line, whatever paths or messages it holds."""
        self.show(one_line(text))

    def show(self, lines: str) -> None:
        self._console.print(printable(lines))

    def trial_changed(self, record: TrialRecord) -> None:
        if record.state is not TrialState.RUNNING:
            self._stopped(record)
            return
        text, epoch, epochs = f"trial {record.number}", 0, None
        if record.curve:
            point = record.curve[-1]
            text += f" {point.phase}, risk {short(point.metrics['risk'])}"
            epoch, epochs = point.epoch, point.epochs
        if record.number not in self._running:
            self._running[record.number] = self._bars.add_task(text, visible=len(self._running) < _MOST_BARS)
            self._last_line[record.number] = time.monotonic()
        self._bars.update(self._running[record.number], description=text, completed=epoch, total=epochs)
        if not self._live and time.monotonic() - self._last_line[record.number] > _LOG_EVERY:
            self._last_line[record.number] = time.monotonic()
            self.notice(f"{text}, epoch {epoch}/{epochs}" if record.curve else f"{text} has finished no epoch yet")

    def _stopped(self, record: TrialRecord) -> None:
        if record.number in self._running:
            self._bars.remove_task(self._running.pop(record.number))
            del self._last_line[record.number]
        if not record.finished:
            return
        self._finished += 1
        self._bars.update(self._total, completed=self._finished)
        result = f"score {short(record.score)}" if record.score is not None else f"{record.state}: {record.reason}"
        heading = f"[{self._finished}/{self._budget}] trial {record.number}"
        self.notice(f"{heading} {result}{_kept_text(record)}  {params_text(record.params)}".rstrip())


def _kept_text(record: TrialRecord) -> str:
    if KEPT_EPOCH not in record.metrics or not record.curve or record.curve[-1].phase is not Phase.POSTERIOR:
        return ""
    kept = f"kept posterior epoch {record.metrics[KEPT_EPOCH]:.0f} of {record.curve[-1].epochs}"
    return f", {kept}" + (f" (epoch 0: {short(record.metrics[SCORE_BEFORE])})" if record.metrics[KEPT_EPOCH] else "")

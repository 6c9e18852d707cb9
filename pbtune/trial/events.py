"""What a trial reports. Plain data, which crosses processes and is stored as JSON."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Epoch:
    phase: str  # "prior" or "posterior"
    epoch: int
    epochs: int
    metrics: dict[str, float]  # always with "bound": what the trial would earn if it ended here
    measured_on_all_rows: bool = False


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, float]
    prior_epoch: int
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str = ""


Event = Epoch | Notice | Outcome | Failure


def trial_folder(number: int) -> str:
    return f"trials/{number:05d}"


def posterior_file(number: int) -> str:
    return f"{trial_folder(number)}/posterior.safetensors"


def checkpoint_file(number: int) -> str:
    return f"{trial_folder(number)}/checkpoint.safetensors"

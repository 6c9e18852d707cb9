"""`check`: validates a study and its data, without starting anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pbtune.report.plan_text import outlook_text, plan_text
from pbtune.report.resource_use import DiskUse, MemoryUse
from pbtune.store.disk import scratch_folder
from pbtune.store.locations import open_storage
from pbtune.study.beginning import plan_new_study
from pbtune.study.freeze import copy_files
from pbtune.study.inline import with_inline_objects
from pbtune.study.known_rows import open_ledger
from pbtune.study.plan import StudyFile


@dataclass(frozen=True)
class Checked:
    """A valid study. It prints as `pbtune check` does.

    Attributes:
        settings: The study file with every default spelt out.
        priors: K, the number of priors that it pays for.
        trials: Its budget.
        warnings: What looks wrong with the data.
        disk: An estimate of the bytes that the study stores: its `total`, and its parts.
        memory: An estimate of the bytes that a trial holds: its `total`, and its parts.
    """

    settings: dict[str, Any]
    priors: int
    trials: int
    warnings: list[str]
    disk: DiskUse
    memory: MemoryUse
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def check(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    model: Any = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: str | Path = "runs",
) -> Checked:
    """Validate a study and its data, and start nothing.

    Args:
        study, data, model, overrides, workspace: As for `run`. The ledger is only read.

    Returns:
        What the study would do. It raises InputError if it could not run.

    Example:
        >>> print(pbtune.check("study.yaml", overrides={"prior.epochs": 5}))
    """
    file = StudyFile.read(study, overrides)
    with scratch_folder() as folder:
        file, ledger = with_inline_objects(file, folder, data, model), open_ledger(open_storage(workspace))
        plan, admission = plan_new_study(file, ledger, folder, break_seal=False)
        copy_files(folder, file, plan)  # which builds the model as a worker will
        text = plan_text(plan.spec, plan.dataset, plan.rows, plan.sizes, plan.baseline, plan.findings, plan.hints)
        text += "\n\n" + outlook_text(plan.spec, plan.sealed_rows, len(plan.rows.training), admission.reason)
    warnings = [each.text for each in plan.findings.warnings]
    disk, memory = DiskUse.of(plan.spec, plan.dataset, plan.sizes), MemoryUse.of(plan.spec, plan.dataset, plan.sizes)
    return Checked(plan.spec.written(), plan.spec.num_priors, plan.spec.budget, warnings, disk, memory, text)

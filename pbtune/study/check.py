"""`check`: validates a study and its data, without starting anything."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pbtune.report.terminal import plan_text
from pbtune.study.inline import with_inline_objects
from pbtune.study.plan import StudyFile, make_plan


@dataclass(frozen=True)
class Checked:
    """Prints as `pbtune check` does."""

    settings: dict[str, Any]
    priors: int
    trials: int
    warnings: list[str]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def check(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    model: Any = None,
    overrides: Mapping[str, Any] | None = None,
) -> Checked:
    """Validates a study and its data. The arguments are those of `run`."""
    file = StudyFile.read({} if study is None else study, overrides or {})
    with tempfile.TemporaryDirectory(prefix="pbtune-check-") as scratch:
        folder = Path(scratch).resolve()
        plan = make_plan(with_inline_objects(file, folder, data, model), folder)
        text = plan_text(plan.spec, plan.dataset, plan.rows, plan.weights, plan.baseline)
    return Checked(plan.spec.written(), plan.spec.priors, plan.spec.budget, plan.dataset.warnings, text)

"""Several studies side by side: what each has ended with, and the settings in which they differ."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pbtune.certificate.wording import rounded_up
from pbtune.common.spelling import counted, printable
from pbtune.report.description import source_of
from pbtune.report.summary import differing_keys, dotted_settings
from pbtune.report.terminal import params_text, short, table, wrapped
from pbtune.report.view import StudyView
from pbtune.store.records import Params, Record, StudyState

MEANING = (
    "An estimate is the best network's error (or clipped loss) on open rows that also chose it. It ranks studies, "
    "and is no certificate. All certified bounds that one workspace gives on one data set hold together, so you may "
    "pick any."
)
_OF_NO_INTEREST = ("name", "standing.", "resources.", "versions.", "chosen_on", "data.source", "data.root")


class ListedStudy(Record):
    """One line of `pbtune list`. `settings` are those in which it differs from another study of its data."""

    name: str
    data: str
    loss: str
    state: StudyState
    estimate: float | None
    bound: float | None
    opening: int
    warnings: list[str]  # their ids
    settings: Params


def listing(views: Sequence[StudyView]) -> list[ListedStudy]:
    """List studies by their data and their loss, each time with the lowest estimate first and any openings last."""
    problems = defaultdict(list)
    for view in views:
        manifest, loss = view.manifest, view.manifest.settings["loss"] or {}
        rows = manifest.standing.get("salt") or manifest.data.sha256
        problems[rows, manifest.data.row_schema.target, loss.get("name"), loss.get("clip")].append(view)
    return [each for alike in problems.values() for each in _ranked(alike)]


def _ranked(views: list[StudyView]) -> list[ListedStudy]:
    settings = {each.location: dict(dotted_settings(each.manifest.settings)) for each in views if not each.opening}
    keys = [key for key in differing_keys([*settings.values()]) if not key.startswith(_OF_NO_INTEREST)]
    keys = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    found = [
        ListedStudy(
            name=view.name,
            data=source_of(view.manifest),
            loss=_loss_of(view),
            warnings=list(dict.fromkeys(each.id for each in view.warnings)),
            state=view.state,
            estimate=view.estimated_risk,
            bound=view.certificate.bound if view.certificate else None,
            opening=view.opening,
            settings={} if view.opening else {key: _as_written(settings[view.location].get(key)) for key in keys},
        )
        for view in views
    ]
    return sorted(found, key=lambda each: (each.opening, each.estimate is None, each.estimate or 0.0, each.name))


def _loss_of(view: StudyView) -> str:
    loss = view.manifest.settings["loss"]
    return f"{loss['name']}, clipped at {loss['clip']:.15g}" if loss else "error"


def _as_written(value: Any) -> Any:
    return value["values"] if isinstance(value, dict) and "values" in value else value


def differences_text(study: ListedStudy) -> str:
    return f"opening {study.opening} of the seal" if study.opening else params_text(study.settings)


def listing_text(studies: Sequence[ListedStudy]) -> str:
    rows: list[Sequence[Any]] = [
        ("study", "data", "loss", "state", "estimate", "certified bound", "settings that differ")
    ]
    for each in studies:
        estimate = "-" if each.estimate is None else short(each.estimate)
        bound = "-" if each.bound is None else rounded_up(each.bound)
        bound += f" ({counted(len(each.warnings), 'warning')})" if each.warnings else ""
        rows.append((each.name, each.data, each.loss, each.state, estimate, bound, differences_text(each)))
    return printable(f"{table(rows)}\n\n{wrapped(MEANING)}")

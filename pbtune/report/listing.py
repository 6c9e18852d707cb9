"""Several studies side by side: what each has ended with, and the settings in which they differ."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pbtune.certificate.overview import compared_settings, differing_keys, is_empty, loss_text, standing_text
from pbtune.certificate.wording import bound_text, rounded_up, subject
from pbtune.common.spelling import counted, listed, one_line, printable
from pbtune.report.description import measured_rows, source_of
from pbtune.report.terminal import short, table, wrapped
from pbtune.report.view import StudyView
from pbtune.store.records import Params, Record, StudyState

MEANING = (
    "An estimate is the best network's error (or clipped loss) on open rows that also chose it. It ranks studies, "
    "and is no certificate. All certified bounds that one workspace gives on one data set hold together, so you may "
    "pick any. That does not extend to studies of different workspaces, or to those of an earlier release."
)
_MOST_CLAIMS = 3
_MOST_NUMBERS = 6


class ListedStudy(Record):
    """One line of `pbtune list`. `settings` are those in which it differs from another study of its data."""

    name: str
    data: str
    loss: str
    state: StudyState
    standing: str
    estimate: float | None
    bound: float | None
    claims: list[str]  # the first few beside the error, in words
    opening: int
    warnings: list[str]  # their ids
    settings: Params
    unread_columns: list[str]  # that another study of its data reads


@dataclass(frozen=True)
class Ranking:
    """The studies of one data set and loss, with the lowest estimate first and any openings last.

    `usual` holds each setting that differs among them, but has one value in most.
    """

    views: list[StudyView]
    studies: list[ListedStudy]
    usual: Params

    @property
    def title(self) -> str:
        title = " and ".join(sorted({each.data for each in self.studies}))
        if target := self.views[0].manifest.data.row_schema.target:
            title += f", predicting {target}"
        return f"{title} ({self.studies[0].loss})"

    @property
    def usual_text(self) -> str | None:
        stated = [_setting_text(key, value) for key, value in self.usual.items() if not is_empty(value)]
        return f"Where a row says nothing else: {', '.join(stated)}." if stated else None

    def differences(self, study: ListedStudy) -> list[str]:
        """Say in what a study departs from most of the others."""
        if study.opening:
            return [f"opening {study.opening} of the seal"]
        columns = [f"does not read {listed(study.unread_columns)}"] if study.unread_columns else []
        own = {key: value for key, value in study.settings.items() if value != self.usual.get(key)}
        return columns + [_setting_text(key, value) for key, value in own.items()]


def rankings(views: Sequence[StudyView]) -> list[Ranking]:
    """Rank the studies, apart for each data set and loss."""
    problems = defaultdict(list)
    for view in views:
        manifest = view.manifest
        rows = manifest.standing.get("salt") or manifest.data.sha256
        problems[rows, manifest.data.row_schema.target, loss_text(manifest)].append(view)
    return [_ranking(alike) for alike in problems.values()]


def listing_text(ranked: Sequence[Ranking]) -> str:
    parts = []
    for ranking in ranked:
        rows: list[Sequence[Any]] = [("study", "estimate", "certified bound", "standing", "settings that differ")]
        for each in ranking.studies:
            estimate = "-" if each.estimate is None else short(each.estimate)
            bound = "-" if each.bound is None else rounded_up(each.bound)
            standing = each.standing + (f" ({counted(len(each.warnings), 'warning')})" if each.warnings else "")
            rows.append((each.name, estimate, bound, standing, " ".join(ranking.differences(each))))
        notes = [f"{each.name}: {'; '.join(each.claims)}." for each in ranking.studies if each.claims]
        notes += filter(None, [ranking.usual_text])
        parts.append("\n".join([one_line(ranking.title), table(rows), *(wrapped(note, "  ") for note in notes)]))
    return printable("\n\n".join([*parts, wrapped(MEANING)])) if parts else "The workspace has no study."


def _ranking(views: list[StudyView]) -> Ranking:
    views = sorted(views, key=lambda each: (each.opening, each.result is None, each.estimated_risk or 0.0, each.name))
    searches = [each for each in views if not each.opening]
    settings = [compared_settings(each.manifest) for each in searches]
    keys, usual = differing_keys(settings), {}
    for key in keys:
        values = [each.get(key) for each in settings]
        commonest = max(values, key=values.count)
        if 2 * values.count(commonest) > len(values):
            usual[key] = commonest
    columns = list(dict.fromkeys(name for each in searches for name in _columns(each)))
    return Ranking(views, [_listed(view, keys, columns) for view in views], usual)


def _listed(view: StudyView, keys: list[str], columns: list[str]) -> ListedStudy:
    settings, read = compared_settings(view.manifest), set(_columns(view))
    return ListedStudy(
        name=view.name,
        data=source_of(view.manifest),
        loss=loss_text(view.manifest),
        state=view.state,
        standing=standing_text(view.manifest, view.state, view.result),
        estimate=view.estimated_risk,
        bound=view.certificate.bound if view.certificate else None,
        claims=_claims(view)[:_MOST_CLAIMS],
        opening=view.opening,
        warnings=list(dict.fromkeys(each.id for each in view.warnings)),
        settings={} if view.opening else {key: settings.get(key) for key in keys},
        unread_columns=[name for name in columns if name not in read],
    )


def _claims(view: StudyView) -> list[str]:
    """Put the best network's claims other than its error into words. A requirement and the goal come first."""
    if certificate := view.certificate:
        others = certificate.networks[certificate.best].claims[1:]
        ordered = sorted(others, key=lambda each: (each.met is not False, each.required is None, not each.goal))
        return [f"{subject(certificate, each).removesuffix(',')} {bound_text(each)}" for each in ordered]
    if estimate := view.estimate:
        count = len(estimate.networks[estimate.best].claims)
        return [f"measured {metric} {value}" for metric, value, _ in measured_rows(estimate)[1:count]]
    return []


def _columns(view: StudyView) -> list[str]:
    return [each.name for each in view.manifest.data.row_schema.columns]


def _setting_text(key: str, value: Any) -> str:
    if isinstance(value, list) and len(value) > _MOST_NUMBERS and all(type(each) in (int, float) for each in value):
        return f"{one_line(key)}={short(min(value))}..{short(max(value))} ({len(value):,} values)"
    return f"{one_line(key)}={'none' if is_empty(value) else short(value)}"

"""Several studies side by side: what each has ended with, and the settings in which they differ."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pbtune.certificate.overview import compared_settings, differing_keys, is_empty, loss_text, standing_text
from pbtune.certificate.wording import bound_text, rounded_up, subject
from pbtune.certification.statements import Statement
from pbtune.common.spelling import counted, listed, one_line, printable
from pbtune.report.description import measured_rows, source_of
from pbtune.report.terminal import short, table, wrapped
from pbtune.report.view import StudyView
from pbtune.store.certificates import Certificate
from pbtune.store.records import Params, Record, StudyState

MEANING = (
    "An estimate is the best network's error (or clipped loss) on open rows that also chose it. It is "
    "no certificate. All certified bounds that one workspace gives on one data set hold together, so you may "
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
    population: str | None  # which new rows the bound is about, where that is not any from the same source
    claims: list[str]  # the first few beside the error, in words
    opening: int
    warnings: list[str]  # their ids
    settings: Params
    unread_columns: list[str]  # that another study of its data reads

    @property
    def remarks(self) -> list[str]:
        """Return what is said beside the bound: which rows it is for, and the other claims."""
        return [f"for new rows {self.population}", *self.claims] if self.population else self.claims


@dataclass(frozen=True)
class Ranking:
    """The studies of one data set and loss, with the best first and any openings last.

    `usual` holds each setting that differs among them, but has one value in most. `goal` is the claim by which they
    are ranked, if all have the same goal and that is not the error.
    """

    views: list[StudyView]
    studies: list[ListedStudy]
    usual: Params
    goal: str | None

    @property
    def title(self) -> str:
        title = " and ".join(sorted({each.data for each in self.studies}))
        if target := self.views[0].manifest.data.row_schema.target:
            title += f", predicting {target}"
        title += f" ({self.studies[0].loss})"
        return f"{title}, ranked by the measured {self.goal}" if self.goal else title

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
    parts = ["\n".join(_ranking_lines(each)) for each in ranked]
    return printable("\n\n".join([*parts, wrapped(MEANING)])) if parts else "The workspace has no study."


def _ranking_lines(ranking: Ranking) -> Iterator[str]:
    """Yield a table in which each study's settings and claims stand below its row, where they can be wrapped."""
    rows = [("study", "estimate", "certified bound", "standing")]
    for each in ranking.studies:
        estimate = "-" if each.estimate is None else short(each.estimate)
        bound = "-" if each.bound is None else rounded_up(each.bound)
        standing = each.standing + (f" ({counted(len(each.warnings), 'warning')})" if each.warnings else "")
        rows.append((each.name, estimate, bound, standing))
    heading, *lines = table(rows).split("\n")
    yield from (one_line(ranking.title), heading)
    for each, line in zip(ranking.studies, lines, strict=True):
        yield line
        below = (" ".join(ranking.differences(each)), "; ".join(each.remarks))
        yield from (wrapped(text, " " * 6) for text in below if text)
    if ranking.usual_text:
        yield wrapped(ranking.usual_text, "  ")


def _ranking(views: list[StudyView]) -> Ranking:
    goals = {_goal_of(each) for each in views if each.result}
    goal = goals.pop() if len(goals) == 1 else None
    views = sorted(views, key=lambda each: (each.opening, each.result is None, _rank(each, goal), each.name))
    searches = [each for each in views if not each.opening]
    settings = [_compared(each) for each in searches]
    keys, usual = differing_keys(settings), {}
    for key in keys:
        values = [each.get(key) for each in settings]
        commonest = max(values, key=values.count)
        if 2 * values.count(commonest) > len(values):
            usual[key] = commonest
    columns = list(dict.fromkeys(name for each in searches for name in _columns(each)))
    return Ranking(views, [_listed(view, keys, columns) for view in views], usual, goal)


def _compared(view: StudyView) -> Params:
    """Return a study's settings and its source's size, since a filtered or longer table may be an easier one."""
    rows = view.manifest.standing.get("rows")
    return compared_settings(view.manifest) | ({"rows": rows} if rows else {})


def _goal_of(view: StudyView) -> str | None:
    """Name the claim that a study's search tried to improve, unless that is the error."""
    goal = next((each for each in view.measured_claims[1:] if each.goal), None)
    if goal and goal.where:
        return f"{goal.metric} of the worst {' and '.join(goal.where)}"
    return goal.metric if goal else None


def _rank(view: StudyView, goal: str | None) -> tuple[bool, float]:
    """Return what orders studies: a missed requirement, and then the worst measured value of the goal or the error."""
    claims = view.measured_claims
    ranking = [each for each in claims if each.goal] if goal else claims[:1]
    costs = [each.value if each.side == "upper" else -each.value for each in ranking if each.value is not None]
    return any(each.met is False for each in claims), max(costs, default=math.inf)


def _listed(view: StudyView, keys: list[str], columns: list[str]) -> ListedStudy:
    settings, read = _compared(view), set(_columns(view))
    return ListedStudy(
        name=view.name,
        data=source_of(view.manifest),
        loss=loss_text(view.manifest),
        state=view.state,
        standing=standing_text(view.manifest, view.state, view.result),
        estimate=view.estimated_risk,
        bound=view.certificate.bound if view.certificate else None,
        population=view.certificate.population if view.certificate else None,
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
        return [_certified_claim(certificate, each) for each in ordered]
    if estimate := view.estimate:
        rows = zip(view.measured_claims[1:], measured_rows(estimate)[1:], strict=False)
        goal_first = sorted(rows, key=lambda each: (each[0].met is None, not each[0].goal))
        return [f"measured {metric} {value}" for _, (metric, value, _) in goal_first]
    return []


def _certified_claim(certificate: Certificate, claim: Statement) -> str:
    text = f"{subject(certificate, claim).removesuffix(',')} {bound_text(claim)}"
    return f"{text} (measured {short(claim.estimate)})" if claim.goal and claim.estimate is not None else text


def _columns(view: StudyView) -> list[str]:
    return [each.name for each in view.manifest.data.row_schema.columns]


def _setting_text(key: str, value: Any) -> str:
    if isinstance(value, list) and len(value) > _MOST_NUMBERS and all(type(each) in (int, float) for each in value):
        return f"{one_line(key)}={short(min(value))}..{short(max(value))} ({len(value):,} values)"
    return f"{one_line(key)}={'none' if is_empty(value) else short(value)}"

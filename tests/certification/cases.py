"""Hand-made rows, and the exact chance that what is certified of a finite population is false."""

import itertools
from functools import cache

import numpy as np
from scipy import stats

from benchmarks.audit_problems import Population
from pbtune.certification.claim_set import Vocabulary, resolve
from pbtune.certification.decisions import Predictions
from pbtune.certification.metrics import Sample
from pbtune.certification.tasks import task_of_loss
from pbtune.certification.undrawn import certify_given
from pbtune.config.sections import read_claims
from pbtune.theory.accounting import ACCOUNTINGS
from pbtune.theory.losses import Loss

GRID = 401


def claims_of(*declared, classes=("0", "1"), sites=(), grouped=False, loss=None, function=None, accounting=2):
    """By default the balanced error has a part for each class, as it has with groups."""
    vocabulary = Vocabulary(
        classes=None if loss else classes,
        positive=None if loss else "1",
        group="patient" if grouped else None,
        subgroups={"site": tuple(map(str, sites))},
    )
    checked = read_claims(list(declared), task_of_loss(loss or Loss()))
    return resolve(checked, vocabulary, loss or Loss(), lambda name: function, ACCOUNTINGS[accounting])


def scored(scores):
    """The predictions of a classifier with these log-odds of class 1."""
    scores = np.asarray(scores)
    return Predictions((scores > 0).astype(int), scores)


def with_misses(misses, rows, *declared, delta):
    """A given model's statements, where all rows are positive and some of them score low."""
    scores = np.where(np.arange(rows) < misses, -1.05, 1.05)
    return certify_given(scored(scores), Sample(np.ones(rows, int)), claims_of(*declared), delta)


def just_beyond(errors, rows, level):
    """The true rate at which the exact bound on so many errors is barely false: the worst case for that level."""
    return stats.beta.isf(level, errors + 1, rows - errors) + 1e-7


def population(*kinds):
    """Each kind is its chance, and then its rows as (score, label) or (score, label, site)."""
    rows = [(number, *row, 0)[:4] for number, (_, *own) in enumerate(kinds) for row in own]
    numbers, scores, labels, sites = map(np.array, zip(*rows, strict=True))
    return Population(scores, labels, numbers, np.array([kind[0] for kind in kinds]), sites.astype(str))


def samples(chances, units):
    """Every count of each kind among so many independent units, with its probability."""
    counts = [(*some, units - sum(some)) for some in itertools.product(range(units + 1), repeat=len(chances) - 1)]
    counts = [each for each in counts if each[-1] >= 0]
    return list(zip(counts, stats.multinomial.pmf(counts, units, np.divide(chances, sum(chances))), strict=True))


def outcomes(known, units, claims, delta):
    """Every sample's probability, and each statement that `certify_given` makes of it with its true value.

    `units` may be a list. The kinds then form as many strata of equal length, each with its own number of units.
    """
    units, rows_of = np.atleast_1d(units), [np.flatnonzero(known.kinds == kind) for kind in range(len(known.chances))]
    strata = [samples(part, count) for part, count in zip(np.split(known.chances, len(units)), units, strict=True)]
    truths, found = {}, []

    @cache
    def labels_at(threshold):
        return np.where(known.inputs > (threshold or 0), "1", "0")

    def with_truth(statement, threshold):
        key = statement.metric, str(statement.where), threshold
        if key not in truths:
            truths[key] = known.truth(statement, labels_at(threshold))
        return statement, truths[key]

    for parts in itertools.product(*strata):
        drawn = [rows_of[kind] for kind in np.repeat(range(len(rows_of)), np.concatenate([each for each, _ in parts]))]
        rows, groups = np.concatenate(drawn), np.repeat(range(len(drawn)), list(map(len, drawn)))
        sites = {"site": known.sites[rows].astype(int)}
        sample = Sample(known.targets[rows], groups if claims.vocabulary.group else None, sites)
        stated = certify_given(scored(known.inputs[rows]), sample, claims, delta)
        judged = [with_truth(part, stated.threshold) for each in stated.statements for part in (each, *each.parts)]
        found.append((np.prod([chance for _, chance in parts]), judged))
    assert abs(sum(chance for chance, _ in found) - 1) < 1e-9
    return found


def is_false(statement, truth, bound=None):
    bound = statement.bound if bound is None else bound
    return truth > bound if statement.side == "upper" else truth < bound


def failure(found, which=slice(None), bound=lambda statement: statement.bound):
    """The chance that any of the statements `which` is false."""
    return sum(
        chance for chance, judged in found if any(is_false(each, truth, bound(each)) for each, truth in judged[which])
    )

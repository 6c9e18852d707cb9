"""Where a column's bins lie, and what they make of a number."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from pbtune.data.preprocessing import NumberStep, edges_of, guide_of


def edges(column, targets, bins=64):
    return edges_of(np.asarray(column, float), guide_of(targets, regression=targets.dtype == float), bins)


def test_edges_flank_the_cuts_of_a_tree():
    random = np.random.default_rng(0)
    column = random.integers(1000, size=3000)
    labels = np.where(
        random.random(3000) < 0.2, random.integers(3, size=3000), np.digitize(column, [130, 170, 800]) % 3
    )
    tree = DecisionTreeClassifier(max_leaf_nodes=4, min_samples_leaf=3).fit(column[:, None], labels).tree_
    sides = np.reshape(edges(column, labels, bins=7)[1:-1], (-1, 2))
    assert sides.mean(1).tolist() == sorted(tree.threshold[tree.feature == 0])


def test_one_telling_value_in_a_heavy_tail_gets_bins_of_its_own():
    random = np.random.default_rng(0)
    column = np.append(random.pareto(0.5, 2000).round(), [77.0] * 20 + [76, 78])
    assert {76, 77, 78} <= set(edges(column, (column == 77).astype(int)))


def test_a_column_that_says_nothing_gets_few_bins_whatever_the_targets_outliers():
    random = np.random.default_rng(0)
    counts = [len(edges(random.permutation(2000), random.standard_cauchy(2000))) - 1 for _ in range(20)]
    assert (np.median(counts), max(counts) <= 18) == (10, True)


@pytest.mark.parametrize("bins", [1, 2, 3, 16, 33, 64])
def test_there_are_never_more_bins_than_asked_for(bins):
    column = np.random.default_rng(0).exponential(size=3000).round(2)
    found = edges(column, column, bins)
    assert min(bins - 2, 20) <= len(found[1:]) <= bins
    assert list(found) == sorted(set(found) & set(column))


@pytest.mark.parametrize("values", [[np.nan], [3.0], [0.0, 1.0, np.nan]])
def test_two_values_or_fewer_need_no_bins(values):
    assert edges(np.resize(values, 60), np.arange(60) % 2) == ()


def test_a_number_fills_the_bins_below_it_and_a_gap_counts_as_its_fill():
    step = NumberStep(fill=2.0, flag=True, center=0.0, scale=10.0, edges=(0.0, 1.0, 5.0))
    encoded = step.apply(np.array([[-3], [0.5], [np.nan], [np.inf]]))
    assert encoded.tolist() == [[-0.3, 0, 0, 0], [0.05, 0, 0.5, 0], [0.2, 1, 1, 0.25], [100, 0, 1, 1]]
    assert step.width == 4

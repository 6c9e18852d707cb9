"""What is fitted on the prior rows shows no value of a single row."""

import numpy as np
import pytest

from pbtune.data.categories import fit_categories
from pbtune.data.pooling import pooled


@pytest.mark.parametrize("seed", range(20))
def test_every_pooled_value_stands_for_five_rows_and_order_is_kept(seed):
    random = np.random.default_rng(seed)
    column = np.where(random.random(200) < 0.5, random.geometric(0.2, 200), random.lognormal(1, 1, 200))
    result = pooled(column, None)
    values, counts = np.unique(column, return_counts=True)
    assert np.unique(result, return_counts=True)[1].min() >= 5
    assert (np.diff(result[np.argsort(column)]) >= 0).all()
    is_common = np.isin(column, values[counts >= 5])
    assert (result[is_common] == column[is_common]).all()
    assert not np.isin(values[(counts < 5) & (values % 1 > 0)], result).any()
    order = random.permutation(200)
    assert (pooled(column[order], None) == result[order]).all()


def test_a_lone_value_leaves_no_trace_in_a_mean():
    assert not pooled(np.array([0.0] * 50 + [98765.43]), None).any()
    assert np.isnan(pooled(np.array([np.nan] * 50 + [98765.43]), None)).all()


def test_what_the_rows_of_one_group_share_is_not_common():
    groups = np.repeat(np.arange(20), 10)
    salaries = np.random.default_rng(0).lognormal(11, 1, 20)[groups]
    assert not np.isin(salaries, pooled(salaries, groups)).any()
    categories = np.where(groups == 0, 7.0, 8.0)
    assert fit_categories(categories, groups, np.empty((0, 3))).codes == [8.0]

import csv
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbtune.errors import InputError
from pbtune.theory.accounting import ACCOUNTINGS, Shares
from pbtune.theory.bounds import BOUNDS, Evidence, bounds_for_one_draw, rows_needed

REFERENCE = Evidence(risk=0.08, m=30000, priors=1000, delta=0.05, samples=400)
AT_DIVERGENCES_0_5_1500 = {
    "renyi": (0.091256, 0.092430, 0.193937),
    "renyi-alpha": (0.091256, 0.092430, 0.193937),
    "rivasplata": (0.089085, 0.090478, 0.193567),
    "blanchard": (0.088387, 0.090431, 0.197350),
    "catoni": (0.087848, 0.089585, 0.193399),
    "binomial": (0.087399, 0.089588, 0.193596),
    "hammer": (0.086682, 0.089184, 0.193654),
    "stochastic": (0.137521, 0.139165, 0.255029),
    "holdout": (0.086257,) * 3,
}


@pytest.mark.parametrize(("name", "expected"), AT_DIVERGENCES_0_5_1500.items())
def test_reference_values(name, expected):
    found = [BOUNDS[name](replace(REFERENCE, divergence=divergence)) for divergence in (0, 5, 1500)]
    assert found == pytest.approx(expected, abs=1e-6)


def test_published_values(public_data):
    with (public_data / "published-bounds.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 600
    for row in rows:
        evidence = Evidence(
            risk=float(row["risk"]),
            m=int(row["m"]),
            priors=int(row["priors"]),
            delta=float(row["delta"]),
            divergence=float(row["renyi2"]),
            samples=400,
        )
        halved = replace(evidence, divergence=evidence.divergence / 2)
        assert BOUNDS["renyi"](evidence) == pytest.approx(float(row["renyi_bound"]), abs=2e-5)
        assert BOUNDS["stochastic"](halved) == pytest.approx(float(row["stochastic_bound"]), abs=1e-6)


@pytest.mark.parametrize("name", BOUNDS)
def test_weaker_evidence_never_gives_a_better_bound(name):
    bound = BOUNDS[name]
    for change in ({"risk": 0.09}, {"m": 3000}, {"priors": 10**400}, {"delta": 1e-300}):
        assert REFERENCE.risk < bound(REFERENCE) < bound(replace(REFERENCE, **change)) <= 1
    assert bound(replace(REFERENCE, risk=1.0)) == 1
    assert 0 < bound(replace(REFERENCE, risk=0.0)) < 0.02
    if bound.divergence:
        assert bound(replace(REFERENCE, divergence=1e300)) == 1
        assert bound(replace(REFERENCE, divergence=math.inf)) == 1


@pytest.mark.parametrize("name", BOUNDS)
def test_only_a_log_ratio_may_be_negative(name):
    evidence = replace(REFERENCE, divergence=-1e6)
    if BOUNDS[name].divergence == "log-ratio":
        assert BOUNDS[name](evidence) >= BOUNDS[name](REFERENCE)
    else:
        with pytest.raises(InputError, match="negative"):
            BOUNDS[name](evidence)


@given(st.integers(1, 10**12), st.floats(0, 1))
def test_the_count_of_errors_survives_division(m, share):
    k = min(m, int(share * m))
    assert replace(REFERENCE, risk=k / m, m=m).errors == k
    assert k == m or replace(REFERENCE, risk=(k + 0.01) / m, m=m).errors == k + 1


@pytest.mark.parametrize(
    "change",
    [
        *[{"risk": math.nan}, {"risk": 1.01}, {"m": 0}, {"priors": 0}, {"delta": 0}, {"delta": 2}],
        *[{"divergence": math.nan}, {"divergence": -math.inf}, {"alpha": 1}, {"samples": 0}],
    ],
)
def test_bad_evidence_is_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        replace(REFERENCE, **change)


def test_other_losses_get_no_binomial_bound():
    assert set(bounds_for_one_draw()) - set(bounds_for_one_draw(zero_one=False)) == {"binomial", "hammer"}
    assert not {"stochastic", "holdout", "holdout-kl"} & set(bounds_for_one_draw())
    assert not any(BOUNDS[each.bounded_holdout_method].zero_one_only for each in ACCOUNTINGS.values())


@pytest.mark.parametrize("name", BOUNDS)
def test_rows_needed(name):
    m = rows_needed(name, REFERENCE, 0.15)
    assert BOUNDS[name](replace(REFERENCE, m=m)) <= 0.15 < BOUNDS[name](replace(REFERENCE, m=m - 1))


@pytest.mark.parametrize(("name", "target"), [("renyi", 0.08), ("renyi", 1.0), ("stochastic", 0.09)])
def test_rows_needed_for_a_target_out_of_reach(name, target):
    with pytest.raises(InputError, match="target"):
        rows_needed(name, REFERENCE, target)


@given(st.floats(1e-9, 1), st.integers(0, 40), st.integers(1, 1000), st.sampled_from([1, 2]), st.booleans())
def test_shares_use_up_delta_and_no_more(delta, extra_bits, draws, accounting, trains_priors):
    shares = Shares(
        delta=delta, extra_bits=extra_bits, draws=draws, rules=ACCOUNTINGS[accounting], trains_priors=trains_priors
    )
    spent = shares.holdout_share + draws * math.fsum(shares.draw_share(j) for j in range(1, 1000))
    assert 0.999 * delta <= spent * 2**extra_bits <= delta


@pytest.mark.parametrize("change", [{"extra_bits": -1}, {"draws": 0}, {"delta": 1.5}])
def test_a_ledger_cannot_hand_out_more_than_delta(change):
    with pytest.raises(InputError, match=next(iter(change))):
        Shares(**{"delta": 0.05} | change)


@pytest.mark.parametrize("round_number", [0, -2])
def test_rounds_start_at_one(round_number):
    with pytest.raises(InputError, match="round"):
        Shares(delta=0.05).draw_share(round_number)

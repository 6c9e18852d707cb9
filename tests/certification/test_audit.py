from dataclasses import replace

import pytest

from benchmarks import audit


@pytest.mark.slow
def test_the_audit_finds_false_certificates_only_in_its_controls():
    verdicts = [audit.audit(problem, seed) for problem in audit.PROBLEMS for seed in range(4)]
    assert audit.passes(verdicts)
    assert not audit.passes([replace(each, false=each.false_if_unpaid) for each in verdicts])
    # A requirement that is never met is easily right.
    assert sum(each.met is True for each in verdicts) > sum(each.met is False for each in verdicts)

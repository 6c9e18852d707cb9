"""A certificate is shown with every limit that a later check of its rows has put on it."""

import pbtune
from pbtune.certificate.current import narrowed
from pbtune.store.study_store import StudyStore
from tests.released.test_format_2 import copy_of_release
from tests.support import ROOT

STORED = ROOT / "tests" / "released" / "format-2" / "runs" / "finished"
LIMIT = "from the same winter"


def test_a_later_limit_shows_wherever_the_bound_does(tmp_path):
    path = copy_of_release(tmp_path) / "runs" / "finished"
    StudyStore.open(path).update_progress(later_population=LIMIT)
    study = pbtune.Study(path)
    assert LIMIT in study.status()["statement"]
    assert LIMIT in pbtune.load(path, allow_code=True).statement
    assert LIMIT in pbtune.verify(path).certificate["population"]
    assert LIMIT not in (path / "certificate" / "certificate.json").read_text()


def test_no_limit_is_dropped_or_repeated():
    certificate = StudyStore.open(STORED).certificate().model_copy(update={"population": "of adults"})
    both = f"of adults, and {LIMIT}"
    found = [narrowed(certificate, later).population for later in (None, "of adults", LIMIT, both)]
    assert found == ["of adults", "of adults", both, both]

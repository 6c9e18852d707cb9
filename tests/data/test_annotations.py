import numpy as np
import pytest

import pbtune
from pbtune.data.annotations import Annotation, as_subgroups
from tests.support import customers, run_as_released, tiny


def test_subgroups_whose_numbers_are_equal_as_floats_have_one_order():
    names = ["9", *(str(10**18 + each) for each in range(20))]
    subgroups = as_subgroups("shop", Annotation.of(names[::-1], np.arange(len(names))), len(names))
    assert list(subgroups.names) == names
    assert [subgroups.names[code] for code in subgroups.codes] == names[::-1]


def with_versions(*versions):
    return customers().assign(version=np.resize(versions, 400), guess="stays")


BY_VERSION = [{"metric": "error", "by": "version"}]


@pytest.mark.parametrize("versions", [("2.1", "2.10"), ("007", "7")])
def test_subgroups_that_are_one_number_are_refused_and_not_merged(tmp_path, versions):
    rows, message = with_versions(*versions), "are the same number"
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.certify(rows, target="outcome", predictions="guess", claims=BY_VERSION, out=tmp_path / "out")
    with pytest.raises(pbtune.InputError, match=message):
        pbtune.check(tiny(data__target="outcome", claims=BY_VERSION), data=rows)
    rows["version"] = "v" + rows["version"]
    result = pbtune.certify(rows, target="outcome", predictions="guess", claims=BY_VERSION, out=tmp_path / "out")
    assert [each["rows"] for each in result.certificate["given"]["claims"] if each["where"]] == [200, 200]


@pytest.mark.parametrize("spellings", [("7", "7.0"), ("0", "-0.0")])
def test_a_whole_number_and_its_float_are_one_subgroup(tmp_path, spellings):
    rows = with_versions(*spellings, "8")
    result = pbtune.certify(rows, target="outcome", predictions="guess", claims=BY_VERSION, out=tmp_path / "out")
    assert [each["rows"] for each in result.certificate["given"]["claims"] if each["where"]] == [267, 133]


def test_a_stored_study_keeps_its_merged_subgroups(tmp_path):
    document = tiny(data__target="outcome", claims=BY_VERSION, versions__reader=2)
    assert pbtune.verify(run_as_released(document, tmp_path, with_versions("2.1", "2.10")).bundle).risks_measured

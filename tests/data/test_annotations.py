import numpy as np

from pbtune.data.annotations import Annotation, as_subgroups


def test_subgroups_whose_numbers_are_equal_as_floats_have_one_order():
    names = ["9", *(str(10**18 + each) for each in range(20))]
    subgroups = as_subgroups("shop", Annotation.of(names[::-1], np.arange(len(names))), len(names))
    assert list(subgroups.names) == names
    assert [subgroups.names[code] for code in subgroups.codes] == names[::-1]

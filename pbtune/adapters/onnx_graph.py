"""Reads what an ONNX classifier's graph declares: its classes, and its spelling of a missing text."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from pbtune.data.conform import annotation_texts

_PASSING_ON = ("Identity", "Cast", "Reshape")


def declared_classes(graph: Any, label_output: str) -> tuple[str, ...] | None:
    """Return the list from which a label output is picked, which is in the order of the scores, if there is one."""
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(label_output)
    while node is not None and node.op_type in _PASSING_ON:
        node = makers.get(node.input[0])
    if node is None:
        return None
    lists = [helper.get_attribute_value(each) for each in node.attribute if each.name.startswith("classlabels_")]
    if node.op_type == "ArrayFeatureExtractor":
        lists = [numpy_helper.to_array(each) for each in graph.initializer if each.name == node.input[0]]
    return next((tuple(annotation_texts(np.array(each))) for each in lists if len(each) > 1), None)


def missing_text(graph: Any) -> str:
    """Return the text that stands for a gap in a column of texts. It is empty, unless the graph knows `nan` alone.

    ONNX Runtime turns pandas' NaN into `nan`, which an encoder then knows if its training rows had gaps.
    """
    known = {text for node in graph.node for each in node.attribute for text in each.strings}
    return "nan" if b"nan" in known and b"" not in known else ""

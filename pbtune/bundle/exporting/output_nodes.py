"""`certification/decisions.py` as ONNX nodes: from the network's outputs to a label or a number."""

import numpy as np

from pbtune.bundle.exporting.graph_builder import GraphBuilder
from pbtune.certification.decisions import Rule
from pbtune.data.preprocessing import Preprocessing


def add_outputs(
    graph: GraphBuilder, outputs: str, preprocessing: Preprocessing, rule: Rule | None, threshold: float | None
) -> None:
    """A label is empty where there is no answer. Where an output is not finite, the probabilities are NaN too."""
    classes = preprocessing.schema.classes
    shape = graph.constant([-1] if classes is None else [-1, len(classes)], np.int64)
    values = graph.cast(graph.op("Reshape", outputs, shape), np.float64)
    if classes is None:
        scaled = graph.op("Mul", values, graph.constant(preprocessing.target_scale))
        graph.output("prediction", graph.op("Add", scaled, graph.constant(preprocessing.target_center)), np.float64)
        return
    across, no_answer = graph.constant([1], np.int64), graph.constant(len(classes), np.int64)
    each_finite = graph.cast(graph.op("Less", graph.op("Abs", values), graph.constant(np.inf)), np.int32)
    is_finite = graph.cast(graph.op("ReduceMin", each_finite, across), bool)
    logits = graph.op("Where", is_finite, values, graph.constant(0.0))
    decided = graph.op("ArgMax", logits, axis=1)
    if rule is not None and threshold is not None:
        if rule.positive is None:
            ordered = graph.op("TopK", logits, graph.constant([len(classes)], np.int64), axis=1, unused_outputs=1)
            own = graph.columns(ordered, [0])
            others = graph.op("ReduceLogSumExp", graph.columns(ordered, range(1, len(classes))), across)
            above, below = decided, no_answer
        else:
            pair = (rule.positive, 1 - rule.positive)
            own, others = (graph.columns(logits, [each]) for each in pair)
            above, below = (graph.constant(each, np.int64) for each in pair)
        is_above = graph.op("Greater", graph.op("Sub", own, others), graph.constant(threshold))
        decided = graph.op("Where", is_above, above, below)
    decided = graph.op("Squeeze", graph.op("Where", is_finite, decided, no_answer), across)
    graph.output("label", graph.op("Gather", graph.constant([*classes, ""], object), decided), object)
    chances = graph.op("Where", is_finite, graph.op("Softmax", logits, axis=1), graph.constant(np.nan))
    graph.output("probabilities", graph.cast(chances, np.float32), np.float32, [len(classes)])

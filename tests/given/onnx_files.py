"""Small ONNX files for the tests."""

import onnx
from onnx import helper, numpy_helper


def write_onnx(path, nodes, inputs, outputs, tensors, **saving):
    inputs, outputs = ([helper.make_tensor_value_info(*each) for each in side] for side in (inputs, outputs))
    graph = helper.make_graph(nodes, "g", inputs, outputs, [numpy_helper.from_array(*each) for each in tensors])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), path, **saving)
    return path

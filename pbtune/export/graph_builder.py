"""Writes the nodes of an ONNX graph whose inputs have a user's names."""

from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET = 20  # the first with RegexFullMatch
ROWS = "rows"


class GraphBuilder:
    """Collects the nodes of an ONNX graph.

    A value is known by its name. None of those that it makes up is one of the `reserved` names.
    """

    def __init__(self, reserved: Collection[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.prefix, self._reserved, self._numbers = "pbtune/", set(reserved), count()
        while any(name.startswith(self.prefix) for name in reserved):
            self.prefix = f"_{self.prefix}"

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), [ROWS, *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int] = ()) -> None:
        while name in self._reserved:
            name += "_"
        self.rename(value, name)
        self.outputs.append(helper.make_tensor_value_info(name, _element_type(dtype), [ROWS, *shape]))

    def rename(self, value: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def constant(self, values: Any, dtype: Any = np.float64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), self._fresh()))
        return str(self.constants[-1].name)

    def op(self, kind: str, *inputs: str, unused_outputs: int = 0, **attributes: Any) -> str:
        """Add an operator's node, and return its first output."""
        outputs = [self._fresh() for _ in range(1 + unused_outputs)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=_element_type(dtype))

    def clip(self, value: str, limit: float) -> str:
        return self.op("Clip", value, self.constant(-limit), self.constant(limit))

    def columns(self, value: str, positions: Any) -> str:
        return self.op("Gather", value, self.constant(positions, np.int64), axis=1)

    def _fresh(self) -> str:
        return f"{self.prefix}{next(self._numbers)}"


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

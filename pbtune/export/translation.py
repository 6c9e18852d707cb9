"""A network with its preprocessing and its threshold as an ONNX model. It is traced on zeros, and sees no row."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr

import numpy as np
import onnx
import onnx_ir
import torch
from onnx import helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from scipy.special import expit
from torch import Tensor, nn

from pbtune import __version__
from pbtune.certification.claim_set import ClaimSet
from pbtune.certification.decisions import THRESHOLDS, WIDEST
from pbtune.data.preprocessing import Preprocessing
from pbtune.data.settings import DataSettings
from pbtune.errors import InputError, causes
from pbtune.export.graph_builder import OPSET, GraphBuilder
from pbtune.export.input_nodes import add_inputs, input_names
from pbtune.gaussian.module_output import features_in, read_output
from pbtune.training.network import Network


def add_outputs(
    graph: GraphBuilder, outputs: str, preprocessing: Preprocessing, claims: ClaimSet, threshold: float | None
) -> None:
    """Add the graph's outputs: a regression's prediction, or a label and probabilities.

    A label is empty where there is no answer. Where an output is not finite, the probabilities are NaN too. Under a
    requirement on coverage, `lower` and `upper` follow, or `set`, which marks the classes that are in it.
    """
    classes, rule = preprocessing.schema.classes, claims.rule
    shape = graph.constant([-1] if classes is None else [-1, len(classes)], np.int64)
    values = graph.cast(graph.op("Reshape", outputs, shape), np.float64)
    if classes is None:
        scaled = graph.op("Mul", values, graph.constant(preprocessing.target_scale))
        prediction = graph.op("Add", scaled, graph.constant(preprocessing.target_center))
        graph.output("prediction", prediction, np.float64)
        if claims.covers:
            margin = graph.constant(np.inf if threshold == WIDEST else threshold)
            graph.output("lower", graph.op("Sub", prediction, margin), np.float64)
            graph.output("upper", graph.op("Add", prediction, margin), np.float64)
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
    if claims.covers:
        level = graph.constant(expit(threshold) if threshold != THRESHOLDS[0] else -1.0)
        graph.output("set", graph.op("Greater", chances, level), bool, [len(classes)])


_TRACED_ROWS = 3


def onnx_model(
    network: Network,
    settings: DataSettings,
    categories: Mapping[float, str],
    claims: ClaimSet,
    threshold: float | None,
) -> onnx.ModelProto:
    """Build the ONNX model of a network, with its preprocessing and its threshold.

    `categories` has the text of each code that the preprocessing holds.
    """
    graph = GraphBuilder(input_names(network.preprocessing.schema))
    inner = onnx.compose.add_prefix(_translated(network), f"{graph.prefix}network/", rename_functions=False)
    graph.rename(add_inputs(graph, network.preprocessing, settings, categories), inner.graph.input[0].name)
    graph.nodes.extend(inner.graph.node)
    add_outputs(graph, inner.graph.output[0].name, network.preprocessing, claims, threshold)
    return helper.make_model(
        helper.make_graph(
            graph.nodes, "pbtune", graph.inputs, graph.outputs, [*graph.constants, *inner.graph.initializer]
        ),
        opset_imports=inner.opset_import,
        functions=inner.functions,
        ir_version=inner.ir_version,
        producer_name="pbtune",
        producer_version=__version__,
    )


class _Whole(nn.Module):
    """The fixed map and the module. `len` is avoided, since it would fix the number of rows."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.fixed_map, self.module, self.classes = network.fixed_map, network.module, network.class_count

    def forward(self, rows: Tensor) -> Tensor:
        count = rows.shape[0]
        rows = rows.clone()  # a module may write into its input
        if self.fixed_map is not None:
            rows = features_in(self.fixed_map(rows), count)
        return read_output(self.module(rows), count, self.classes)


def _translated(network: Network) -> onnx.ModelProto:
    whole, is_tokens = _Whole(network).eval(), network.preprocessing.schema.kind == "tokens"
    zeros = torch.zeros(_TRACED_ROWS, *network.preprocessing.shape, dtype=torch.int64 if is_tokens else torch.float32)
    try:
        with _quiet(), torch.no_grad():
            # Its optimiser takes `x + 1e-12` for `x`, and so divides by zero. The runtime folds constants itself.
            program = torch.onnx.export(
                _captured(whole, zeros), opset_version=OPSET, dynamo=True, optimize=False, verbose=False
            )
    except Exception as error:
        *_, first = causes(error)
        cause = next(iter(str(first).strip().splitlines()), "")[:300]
        raise InputError(
            f"torch cannot turn this network into ONNX ({type(first).__name__}: {cause}). TorchScript, branches on a "
            "tensor's values and operators that ONNX lacks cannot be exported; serve it with pbtune.load or MLflow"
        ) from first
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # it holds this machine's paths and the user's source
    return onnx_ir.to_proto(program.model)


def _captured(whole: nn.Module, zeros: Tensor) -> torch.export.ExportedProgram:
    """Capture a module's graph for any number of rows.

    The strict capture is slower, but follows a user's `len(rows)`.
    """
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    try:
        return torch.export.export(whole, (zeros,), dynamic_shapes=shapes, strict=False)
    except Exception:
        return torch.export.export(whole, (zeros,), dynamic_shapes=shapes, strict=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, which logs each operator that it skips, and prints its graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)

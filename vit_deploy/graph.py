"""What the ONNX passes share: adding nodes, finding linear layers, and saving."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

# The oldest runtimes that bundles must load in are ONNX Runtime 1.23 and TensorRT 10.
OPSET = 21
IR_VERSION = 10
CONTRIB = "com.microsoft"
_PROTOBUF_LIMIT = 2**31 - 2**26


class Builder:
    """Adds nodes to a graph, naming them after `scope`. NumPy arguments become initializers."""

    def __init__(self, graph: ir.Graph, scope: str) -> None:
        self._graph, self._scope, self._count = graph, scope, 0

    def __call__(self, op_type: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        values = [v if v is None or isinstance(v, ir.Value) else self.constant(v) for v in inputs]
        node = ir.node(op_type, values, attributes, domain=domain, name=self._name(op_type))
        node.outputs[0].name = node.name
        self._graph.append(node)
        return node.outputs[0]

    def constant(self, array: Any) -> ir.Value:
        tensor = ir.tensor(np.asarray(array), name=self._name("constant"))
        value = ir.val(tensor.name, const_value=tensor, dtype=tensor.dtype, shape=np.shape(array))
        self._graph.register_initializer(value)
        return value

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"{self._scope}/{kind}_{self._count}"


@dataclass(frozen=True)
class LinearNodes:
    """The MatMul and Add of one `Linear` of the PyTorch model."""

    name: str
    matmul: ir.Node
    input: ir.Value
    output: ir.Value

    def replace(self, output: ir.Value) -> None:
        output.type, output.shape = self.output.type, self.output.shape
        self.output.replace_all_uses_with(output, replace_graph_outputs=True)


def linear_layers(graph: ir.Graph) -> Iterator[LinearNodes]:
    """In running order. Each is looked up late, so it sees the replacements before it."""
    for node in [node for node in graph if node.op_type == "MatMul"]:
        source, weight = node.inputs
        if source is not None and weight is not None and str(weight.name).endswith(".weight"):
            (add,) = node.outputs[0].consumers()
            yield LinearNodes(
                str(weight.name).removesuffix(".weight"), node, source, add.outputs[0]
            )


def tidy(model: ir.Model) -> ir.Model:
    model.graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    return model


def save(model: ir.Model, path: Path) -> str | None:
    """Return the name of the weights file, if the graph needs one."""
    tensors = [value.const_value for value in model.graph.initializers.values()]
    large = sum(tensor.nbytes for tensor in tensors if tensor is not None) > _PROTOBUF_LIMIT
    weights = f"{path.stem}.weights" if large else None
    ir.save(model, path, external_data=weights, size_threshold_bytes=4096)
    return weights


@contextlib.contextmanager
def temporary_file(model: ir.Model) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        save(model, path)
        yield path


def precision_of(graph: ir.Graph) -> str:
    """The variant whose gate suits a graph, whichever tool wrote it."""
    operators = {node.op_type for node in graph}
    if any(
        word in name for name in operators for word in ("uantize", "Integer", "NBits", "QLinear")
    ):
        return "int8"
    halves = (value.dtype == ir.DataType.FLOAT16 for value in graph.initializers.values())
    return "gpu-fp16" if any(halves) else "fp32"

"""Convert a graph to FP16, keeping in FP32 whatever could overflow."""

import numpy as np
import onnx_ir as ir

from vit_deploy.compiler.samples import Array
from vit_deploy.graph import Builder, linear_layers, temporary_file, tidy
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
# Other pictures may drive an activation further than those that were tried.
_SAFE_PEAK = float(np.finfo(np.float16).max) / 4


def nodes_needing_fp32(model: ir.Model, inputs: list[Array]) -> frozenset[str]:
    """Names of the nodes and layers that read or write a large value, or cluster tokens.

    ONNX Runtime computes most of an FP16 graph in FP32, so a gate on the CPU cannot see overflow.
    This rewires `model` to output the peak of each value.
    """
    graph = model.graph
    # The squares inside a token's length overflow long before its values or the length do.
    nodes = _clustering(graph) | {node for node in graph if node.op_type == "ReduceL2"}
    owners = [(layer, {layer.matmul, layer.output.producer()}) for layer in linear_layers(graph)]
    values = [value for node in graph for value in node.outputs if value.dtype == _FLOAT]
    large = [
        value for value in graph.initializers.values() if _peak_of_constant(value) > _SAFE_PEAK
    ]
    large += [
        v
        for v, peak in zip(values, _peaks(model, values, inputs), strict=True)
        if peak > _SAFE_PEAK
    ]
    for value in large:
        nodes |= {*value.consumers(), *filter(None, [value.producer()])}
    layers = [layer.name for layer, own in owners if nodes & own]
    return frozenset([*layers, *(str(node.name) for node in nodes)])


def to_fp16(model: ir.Model, keep_fp32: frozenset[str]) -> ir.Model:
    """The graph's inputs and outputs keep their types."""
    graph = model.graph
    op = Builder(graph, "fp16")
    casts: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def as_type(value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in casts:
            if value.const_value is not None:
                cast = op.constant(value.const_value.numpy().astype(dtype.numpy()))
            else:
                cast = op("Cast", value, to=dtype)
            cast.dtype, cast.shape = dtype, value.shape
            casts[value, dtype] = cast
        return casts[value, dtype]

    for node in list(graph):
        dtype = _FLOAT if node.name in keep_fp32 else _HALF
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype in (_FLOAT, _HALF):
                node.replace_input_with(index, as_type(value, dtype))
        for value in node.outputs:
            if value.dtype == _FLOAT:
                value.dtype = dtype
                _retype_attributes(node, dtype)
    (output,) = graph.outputs
    if output.dtype != _FLOAT:
        name, output.name = output.name, f"{output.name}_fp16"
        graph.outputs[0] = as_type(output, _FLOAT)
        graph.outputs[0].name = name
    return tidy(model)


def _retype_attributes(node: ir.Node, dtype: ir.DataType) -> None:
    if node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", dtype)
    elif node.op_type in ("Constant", "ConstantOfShape"):
        value = node.attributes["value"].as_tensor().numpy().astype(dtype.numpy())
        node.attributes["value"] = ir.AttrTensor("value", ir.tensor(value))


def _clustering(graph: ir.Graph) -> set[ir.Node]:
    """What follows from the tokens' descriptions alone: small, and too delicate for FP16."""
    derived = {layer.output for layer in linear_layers(graph) if layer.name.endswith(".describe")}
    nodes = set()
    for node in graph:
        inputs = [value for value in node.inputs if value is not None and value.const_value is None]
        floats = [value for value in inputs if value.dtype == _FLOAT]
        if any(value in derived for value in inputs) and all(value in derived for value in floats):
            nodes.add(node)
            derived.update(node.outputs)
    return nodes


def _peak_of_constant(value: ir.Value) -> float:
    if value.dtype != _FLOAT or value.const_value is None:
        return 0
    return float(np.abs(value.const_value.numpy()).max(initial=0))


def _peaks(model: ir.Model, values: list[ir.Value], inputs: list[Array]) -> Array:
    op = Builder(model.graph, "peaks")
    peaks = [op("ReduceMax", op("Abs", value), keepdims=0) for value in values]
    model.graph.outputs[0] = op(
        "Concat", *(op("Unsqueeze", p, np.array([0])) for p in peaks), axis=0
    )
    model.graph.outputs[0].dtype = _FLOAT
    with temporary_file(model) as path:
        run = OnnxRuntime(path).run
        return np.max([run(image[None]) for image in inputs], axis=0)

"""Cheaper forms of the operators between the linear layers, for ONNX Runtime's CPU kernels."""

import numpy as np
import onnx_ir as ir

from vit_deploy.graph import CONTRIB, Builder, linear_layers, tidy


def fuse_attention(model: ir.Model) -> ir.Model:
    """One operator reads the heads where they lie, which saves four transposes.

    It is ONNX Runtime's own: the standard Attention is slower on many tokens, and needs an opset
    at which ONNX Runtime 1.23 cannot quantize.
    """
    model.opset_imports[CONTRIB] = 1
    op = Builder(model.graph, "fused")
    masks: dict[tuple[ir.Value, object], ir.Value] = {}
    for node in list(model.graph):
        if node.op_type == "Softmax":
            _fuse_around(op, node, masks)
    return tidy(model)


def skip_zero_biases(model: ir.Model) -> ir.Model:
    """ONNX Runtime drops the addition of a single zero on loading; the layer keeps its shape."""
    op = Builder(model.graph, "skipped")
    for layer in linear_layers(model.graph):
        bias = model.graph.initializers[f"{layer.name}.bias"]
        if bias.const_value is not None and not bias.const_value.numpy().any():
            bias.replace_all_uses_with(op.constant(np.float32(0)))
    return tidy(model)


def _fuse_around(
    op: Builder, softmax: ir.Node, masks: dict[tuple[ir.Value, object], ir.Value]
) -> None:
    scores, bias = softmax.inputs[0], None
    if biased := _made_by(scores, "Add"):
        scores, bias = biased.inputs
    product, (mixing,) = _made_by(scores, "MatMul"), softmax.outputs[0].consumers()
    if product is None:  # an attention pool, whose scale is not folded
        return
    operands = [_before_split(value) for value in (*product.inputs, mixing.inputs[1])]
    joining = _sole_reader(_sole_reader(mixing, "Transpose"), "Reshape")
    shape = softmax.outputs[0].shape
    if joining is None or shape is None or None in operands:
        return
    _, heads, queries, _ = shape
    if bias is not None and (bias, queries) not in masks:  # the kernel wants a row for each query
        masks[bias, queries] = op("Expand", bias, [1, 1, queries, 1])
    mask = None if bias is None else masks[bias, queries]
    inputs = (*operands, None, None, mask)
    fused = op("MultiHeadAttention", *inputs, num_heads=heads, scale=1.0, domain=CONTRIB)
    joining.outputs[0].replace_all_uses_with(fused)


def _before_split(value: ir.Value | None) -> ir.Value | None:
    transpose = _made_by(value, "Transpose")
    reshape = _made_by(transpose.inputs[0], "Reshape") if transpose else None
    return reshape.inputs[0] if reshape else None


def _made_by(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == op_type else None


def _sole_reader(node: ir.Node | None, op_type: str) -> ir.Node | None:
    readers = [] if node is None else node.outputs[0].consumers()
    return readers[0] if len(readers) == 1 and readers[0].op_type == op_type else None

"""Export the PyTorch model to ONNX with a dynamic batch."""

from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset21 as op

from vit_deploy.bundle.manifest import Input
from vit_deploy.errors import GateError
from vit_deploy.graph import IR_VERSION, OPSET
from vit_deploy.model import ViT

BATCH = "batch"


def export_onnx(model: ViT, graph_input: Input, output_name: str) -> ir.Model:
    # An example batch of 1 would be baked in without a word.
    example = torch.zeros(2, *graph_input.shape, dtype=getattr(torch, graph_input.dtype))
    program = torch.onnx.export(
        model,
        (example,),
        input_names=[graph_input.name],
        output_names=[output_name],
        dynamic_shapes=({0: BATCH},),
        opset_version=OPSET,
        custom_translation_table={torch.ops.aten.scaled_dot_product_attention.default: _attention},
        optimize=False,
        verbose=False,
    )
    exported = program.model  # type: ignore[union-attr]
    exported.ir_version = IR_VERSION
    for value in (*exported.graph.inputs, *exported.graph.outputs):
        if value.shape is None or value.shape.is_static(0):
            raise GateError(f"The exporter fixed the batch size of '{value.name}'. Upgrade torch.")
    return exported


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float = 1.0,
) -> Any:
    """The stock translation scales both q and k, and guards against NaN from masks we never use."""
    scores = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    if scale != 1:
        factor: Any = op.Constant(value_float=scale)
        scores = op.Mul(scores, factor)
    if attn_mask is not None:
        scores = op.Add(scores, attn_mask)
    return op.MatMul(op.Softmax(scores, axis=-1), value)

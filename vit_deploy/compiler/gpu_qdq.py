"""Write the Q/DQ pairs that TensorRT reads: symmetric, one scale per input, one per weight column.

Attention stays in FP16, where TensorRT fuses it at any length.
"""

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from vit_deploy.compiler.quantize import Plan, Range
from vit_deploy.compiler.rounding import FP8, Grid
from vit_deploy.graph import Builder, linear_layers, tidy

_HEADROOM = 2.0  # a class's own neurons fire beyond what calibration saw
_FP8_HEADROOM = 8.0  # which costs it no precision
_TYPES = {torch.int8: ir.DataType.INT8, torch.float8_e4m3fn: ir.DataType.FLOAT8E4M3FN}


def _step(values: Range, grid: Grid) -> Tensor:
    seen = max(float(values.observed.max()), values.peak or 0)
    peak = _FP8_HEADROOM * seen if grid is FP8 else values.peak or max(_HEADROOM * seen, 1e-6)
    return grid.scale_for(torch.tensor(peak))


def write_qdq(model: ir.Model, plan: Plan, grid: Grid) -> ir.Model:
    """In FP32; the conversion to FP16 comes after."""
    code_type = _TYPES[grid.dtype].numpy()
    rounded: dict[tuple[ir.Value, Range], ir.Value] = {}
    for nodes in linear_layers(model.graph):
        if (layer := plan.get(nodes.name)) is None:
            continue
        op = Builder(model.graph, nodes.name)
        if (nodes.input, layer.input) not in rounded:
            coding = (
                op.constant(_step(layer.input, grid).numpy()),
                op.constant(np.zeros((), code_type)),
            )
            codes = op("QuantizeLinear", nodes.input, *coding)
            rounded[nodes.input, layer.input] = op("DequantizeLinear", codes, *coding)
        weight_codes = layer.weight.view(torch.uint8).numpy().view(code_type)
        zeros = np.zeros(len(layer.scale), code_type)
        weight = op("DequantizeLinear", weight_codes, layer.scale.numpy(), zeros, axis=1)
        product = op("MatMul", rounded[nodes.input, layer.input], weight)
        for value in (rounded[nodes.input, layer.input], weight, product):
            value.dtype = ir.DataType.FLOAT
        nodes.replace(op("Add", product, layer.bias.numpy()))
    return tidy(model)


def round_input(x: Tensor, values: Range, grid: Grid) -> Tensor:
    """What the graph's quantization makes of `x`."""
    step = _step(values, grid)
    return grid.nearest(x / step) * step

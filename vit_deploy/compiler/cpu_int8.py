"""Write integer matmuls for CPUs: u8 inputs, s8 weights, float outputs.

An input's scale is fixed, or belongs to one token, so no image affects another in its batch.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from vit_deploy.compiler.quantize import Plan, Range
from vit_deploy.graph import CONTRIB, Builder, linear_layers, tidy

_ACTIVATION_ZERO = 32  # codes below it hold an activation's small negative lobe
_TINY = 1e-6


@dataclass(frozen=True)
class _Coding:
    step: float
    zero_point: int
    least_peak: float | None = None
    """Set where each token has a step of its own, in proportion to its peak."""
    signed: bool = True


def _coding(values: Range) -> _Coding:
    if values.peak is not None:
        return _Coding(values.peak / 128, 128)
    if values.floor is None:
        return _Coding(1 / 127, 128, _TINY)
    if values.floor == 0:
        return _Coding(1 / 255, 0, _TINY, signed=False)
    above = 255 - _ACTIVATION_ZERO
    return _Coding(
        1 / above, _ACTIVATION_ZERO, values.floor * above / _ACTIVATION_ZERO, signed=False
    )


def write_int8(model: ir.Model, plan: Plan) -> ir.Model:
    model.opset_imports[CONTRIB] = 1
    coded: dict[tuple[ir.Value, _Coding], tuple[ir.Value, ir.Value | None]] = {}
    for nodes in linear_layers(model.graph):
        if (layer := plan.get(nodes.name)) is None:
            continue
        op, coding = Builder(model.graph, nodes.name), _coding(layer.input)
        if nodes.name == "stem.patch_embed" and model.graph.inputs[0].dtype == ir.DataType.UINT8:
            coded[nodes.input, coding] = _as_pixels(nodes.input, model.graph.inputs[0]), None
        elif (nodes.input, coding) not in coded:
            coded[nodes.input, coding] = _encode(op, nodes.input, coding)
        codes, peaks = coded[nodes.input, coding]
        operands = (
            *(codes, layer.weight.numpy(), np.float32(coding.step), layer.scale.numpy()),
            *(np.uint8(coding.zero_point), None, layer.bias.numpy() if peaks is None else None),
        )
        output = op("MatMulIntegerToFloat", *operands, domain=CONTRIB)
        if peaks is not None:
            output = op("Add", op("Mul", output, peaks), layer.bias.numpy())
        nodes.replace(output)
    return tidy(model)


def _as_pixels(patches: ir.Value, pixels: ir.Value) -> ir.Value:
    """Pixels are their own codes, so they are cut into patches without becoming floats."""
    value: ir.Value | None = patches
    while value is not None and (node := value.producer()) is not None:
        if node.op_type == "Sub":
            value.replace_all_uses_with(pixels)
            break
        value.dtype, value = ir.DataType.UINT8, node.inputs[0]
    return patches


def _encode(op: Builder, x: ir.Value, coding: _Coding) -> tuple[ir.Value, ir.Value | None]:
    step, zero_point = np.float32(coding.step), np.uint8(coding.zero_point)
    if coding.least_peak is None:
        return op("QuantizeLinear", x, step, zero_point), None
    peaks = op("ReduceMax", op("Abs", x) if coding.signed else x, np.array([-1]))
    peaks = op("Max", peaks, np.float32(coding.least_peak))
    # OpenVINO takes only constant steps, so the token is scaled instead.
    return op("QuantizeLinear", op("Mul", x, op("Reciprocal", peaks)), step, zero_point), peaks


def round_input(x: Tensor, values: Range) -> Tensor:
    """What the graph's quantization makes of `x`."""
    coding = _coding(values)
    step = torch.tensor(coding.step)
    if coding.least_peak is not None:
        step = step * x.abs().amax(-1, keepdim=True).clamp_min(coding.least_peak)
    return (x / step).round().clamp(-coding.zero_point, 255 - coding.zero_point) * step

"""Write the preprocessing as an ONNX graph, which Python and C++ both run.

ONNX's antialiased Resize is within 1/255 of Pillow, which the models were trained with;
OpenCV's resize is not.
"""

import numpy as np
import onnx_ir as ir

from vit_deploy.bundle.manifest import Input
from vit_deploy.bundle.preprocessing import Preprocessing
from vit_deploy.graph import IR_VERSION, OPSET, Builder

_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_SIDES = np.array([0, 1])
_LONGEST_ASPECT = 16
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_DOUBLE, _FLOAT, _INT64, _UINT8 = (ir.DataType[n] for n in ("DOUBLE", "FLOAT", "INT64", "UINT8"))


def graph_input(spec: Preprocessing, as_float: bool) -> Input:
    if as_float:
        return Input(name="pixel_values", dtype="float32", shape=(spec.channels, *spec.size))
    return Input(name="pixels", dtype="uint8", shape=(*spec.size, spec.channels))


def preprocess_graph(spec: Preprocessing, output: Input) -> bytes:
    """From `image`, uint8 RGB [height, width, 3], to one input of the model."""
    image = ir.val("image", _UINT8, ir.Shape(["height", "width", 3]))
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": OPSET}, name="preprocess")
    op = Builder(graph, "preprocess")
    x = _to_grey(op, image) if spec.channels == 1 else image
    if spec.keep_aspect:
        x = _limit_aspect(op, x)
    sides = _covering_sides(op, x, spec) if spec.keep_aspect else op.constant(spec.resize)
    x = _resize(op, x, sides, spec)
    if spec.keep_aspect or spec.resize != spec.size:
        x = _centre_crop(op, x, sides, op.constant(spec.size), spec.rounding == "torchvision")
    if output.dtype == "float32":
        x = op("Div", op("Cast", x, to=_FLOAT), np.float32(255))
        x = op("Div", op("Sub", x, np.array(spec.mean, "f4")), np.array(spec.std, "f4"))
        x = op("Transpose", x, perm=[2, 0, 1])
    x.name, x.shape = output.name, ir.Shape(output.shape)
    x.dtype = ir.DataType.from_numpy(np.dtype(output.dtype))
    graph.outputs.append(x)
    return ir.to_proto(ir.Model(graph, ir_version=IR_VERSION)).SerializeToString()


def _to_grey(op: Builder, image: ir.Value) -> ir.Value:
    return op("Cast", op("Round", op("MatMul", op("Cast", image, to=_FLOAT), _LUMA)), to=_UINT8)


def _limit_aspect(op: Builder, image: ir.Value) -> ir.Value:
    """Cut the far ends off a long strip, which would resize to gigabytes only to be cropped."""
    sides = op("Shape", image, end=2)
    longest = op("Mul", op("ReduceMin", sides), np.int64(_LONGEST_ASPECT))
    excess = op("Max", op("Sub", sides, longest), np.int64(0))
    start = op("Div", excess, np.int64(2))
    return op("Slice", image, start, op("Sub", sides, start), _SIDES)


def _covering_sides(op: Builder, image: ir.Value, spec: Preprocessing) -> ir.Value:
    sides = op("Shape", image, end=2)
    if spec.resize[0] == spec.resize[1]:  # torchvision and transformers truncate the longer side
        return op("Div", op("Mul", sides, np.int64(spec.resize[0])), op("ReduceMin", sides))
    exact = op("Cast", sides, to=_DOUBLE)
    shrink = op("ReduceMin", op("Div", exact, np.array(spec.resize, "f8")))
    return op("Cast", op("Round", op("Div", exact, shrink)), to=_INT64)


def _resize(op: Builder, image: ir.Value, sides: ir.Value, spec: Preprocessing) -> ir.Value:
    resized = op(
        "Resize",
        op("Unsqueeze", image, np.array([0])),
        None,
        None,
        op("Concat", np.array([1]), sides, np.array([spec.channels]), axis=0),
        mode=_MODES[spec.interpolation],
        antialias=1,
        exclude_outside=1,
        cubic_coeff_a=-0.5,
        coordinate_transformation_mode="half_pixel",
    )
    return op("Squeeze", resized, np.array([0]))


def _centre_crop(
    op: Builder, image: ir.Value, sides: ir.Value, size: ir.Value, half_to_even: bool
) -> ir.Value:
    margin = op("Div", op("Cast", op("Sub", sides, size), to=_FLOAT), np.float32(2))
    start = op("Cast", op("Round" if half_to_even else "Floor", margin), to=_INT64)
    return op("Slice", image, start, op("Add", start, size), _SIDES)

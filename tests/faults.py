"""Faults to plant in graphs and bundles."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.helpers import edit_json
from vit_deploy.bundle.reader import fingerprint


def rehash(bundle):
    """As a wrong exporter or kernel would have it: wrong answers, with the hashes in order."""
    edit_json(
        bundle / "manifest.json",
        lambda m: m["files"].update(
            {name: dict(fingerprint(bundle / name)) for name in m["files"]}
        ),
    )


def change_weights(path, name, change):
    """The largest tensor whose name begins with `name`."""
    model = onnx.load(path)
    named = [each for each in model.graph.initializer if each.name.startswith(name or "")]
    tensor = max(named, key=lambda each: np.prod(each.dims))
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(
        numpy_helper.from_array(change(values.copy()).astype(values.dtype), tensor.name)
    )
    onnx.save(model, path)


def insert_after(path, value, *steps):
    """Pass a value through (operator, constants, attributes) steps before anything reads it."""
    model = onnx.load(path)
    graph, current, nodes = model.graph, value, []
    for n, (operator, constants, attributes) in enumerate(steps):
        names = [f"planted_{n}_{k}" for k in range(len(constants))]
        graph.initializer.extend(
            map(numpy_helper.from_array, map(np.asarray, constants), names, strict=True)
        )
        nodes.append(
            helper.make_node(
                operator,
                [current, *names],
                [f"planted_{n}"],
                f"planted {operator} {n}",
                **attributes,
            )
        )
        current = f"planted_{n}"
    for node in graph.node:
        node.input[:] = [current if name == value else name for name in node.input]
    place = next((n + 1 for n, node in enumerate(graph.node) if value in node.output), 0)
    for node in reversed(nodes):
        graph.node.insert(place, node)
    onnx.save(model, path)


def input_of(path):
    return onnx.load(path).graph.input[0].name


def swap_channels(path, axis):
    insert_after(path, input_of(path), ("Gather", [[2, 1, 0]], {"axis": axis}))


def quantize_residual(path, block, step):
    """What the first norm of the next block reads."""
    norms = [n for n in onnx.load(path).graph.node if n.op_type == "LayerNormalization"]
    coding = [np.float32(step), np.int8(0)]
    steps = ("QuantizeLinear", coding, {}), ("DequantizeLinear", coding, {})
    insert_after(path, norms[2 * block + 2].input[0], *steps)


def bake_batch(path, size):
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = size
    onnx.save(model, path)


def one_weight(value):
    def change(weights):
        weights.flat[weights.size // 3] += value
        return weights

    return change

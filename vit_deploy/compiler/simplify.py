"""Simplify a graph with onnxsim, keeping the linear layers' weights out of its reach.

Without its weights a graph is a few kilobytes: onnxsim is quick, protobuf's 2 GB limit never
applies, and each layer stays a MatMul and an Add under its PyTorch name.
"""

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import onnxsim
from onnx_ir.passes import common as passes

from vit_deploy.graph import linear_layers
from vit_deploy.model import ViT
from vit_deploy.model.layers import linears


def simplify(exported: ir.Model, model: ViT) -> onnx.ModelProto:
    """Return the skeleton: the graph with each linear layer's weight and bias as an input."""
    graph = exported.graph
    for layer in linears(model):
        for name in (f"{layer}.weight", f"{layer}.bias"):
            value = graph.initializers.pop(name)
            value.const_value = None
            graph.inputs.append(value)
    onnxscript.optimizer.optimize(exported)
    # The exporter's notes hold stack traces, with this machine's paths.
    passes.ClearMetadataAndDocStringPass()(exported)
    skeleton, _ = onnxsim.simplify(ir.to_proto(exported))
    return skeleton


def with_weights(skeleton: onnx.ModelProto, model: ViT) -> ir.Model:
    """A fresh graph that shares the model's tensors."""
    filled = ir.from_proto(skeleton)
    graph = filled.graph
    while len(graph.inputs) > 1:
        value = graph.inputs.pop()
        value.const_value = ir.tensor(model.get_parameter(str(value.name)).numpy(), name=value.name)
        graph.register_initializer(value)
    for layer in linear_layers(graph):  # so that a profile can tell the blocks apart
        for node in (layer.matmul, *layer.matmul.outputs[0].consumers()):
            node.name = f"{layer.name}/{node.op_type}"
    for value in (*graph.inputs, *graph.initializers.values()):
        value.metadata_props.clear()
    return filled

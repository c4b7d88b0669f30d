"""The graphs of one rewritten model, at each precision."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import onnx
import onnx_ir as ir
import torch

from vit_deploy import progress
from vit_deploy.bundle.manifest import Input, Output
from vit_deploy.compiler import cpu_int8, gpu_qdq
from vit_deploy.compiler.cpu_fusion import fuse_attention, skip_zero_biases
from vit_deploy.compiler.fp16 import nodes_needing_fp32, to_fp16
from vit_deploy.compiler.onnx_export import export_onnx
from vit_deploy.compiler.quantize import Plan, quantize
from vit_deploy.compiler.rounding import FP8, INT7, INT8, Grid
from vit_deploy.compiler.samples import Array
from vit_deploy.compiler.sensitivity import harm_by_layer
from vit_deploy.compiler.simplify import simplify, with_weights
from vit_deploy.model import ViT

GRIDS: dict[str, Grid] = {"int8": INT7, "gpu-int8": INT8, "gpu-fp8": FP8}
_SENSITIVITY_IMAGES = 8
# Two dozen such layers together stay well inside the gate.
_HARMLESS = 2e-4


def is_for_gpu(name: str) -> bool:
    return name.startswith("gpu-")


@dataclass
class Graphs:
    """Exports and calibrates once, on first need, for all of `precisions`."""

    model: ViT
    graph_input: Input
    output: Output
    calibration: Array
    calibrated_on_users_images: bool
    probes: Array
    precisions: Collection[str]

    def of(self, model: ViT) -> Graphs:
        return replace(self, model=model)

    def plan(self, precision: str) -> Plan:
        plan = self._plans[GRIDS[precision]] if precision in GRIDS else {}
        if is_for_gpu(precision):  # the patch embedding's scales are too small for FP16
            return {name: layer for name, layer in plan.items() if name != "stem.patch_embed"}
        return plan

    def always_float(self, precision: str) -> list[str]:
        """The layers that TensorRT's one fixed scale per tensor does not suit."""
        plan = self.plan(precision) if is_for_gpu(precision) else {}
        unsafe = {name: layer for name, layer in plan.items() if layer.input.needs_data}
        if unsafe and self.calibrated_on_users_images:
            harm = self.harm(precision, unsafe, self.calibration)
            unsafe = {name: layer for name, layer in unsafe.items() if harm[name] > _HARMLESS}
        return [name for name in plan if name in unsafe or name in self._fp32_nodes]

    def harm(self, precision: str, plan: Plan, inputs: Array) -> dict[str, float]:
        on_gpu = partial(gpu_qdq.round_input, grid=GRIDS[precision])
        round_input = on_gpu if is_for_gpu(precision) else cpu_int8.round_input
        images = torch.from_numpy(inputs[:_SENSITIVITY_IMAGES])
        return harm_by_layer(self.model, plan, round_input, images, self.output.kind)

    def graph(self, precision: str, float_layers: Collection[str] = ()) -> ir.Model:
        plan = self.plan(precision)
        return self.graph_from(precision, {n: plan[n] for n in plan if n not in float_layers})

    def graph_from(self, precision: str, plan: Plan) -> ir.Model:
        graph = with_weights(self._skeleton, self.model)
        if not is_for_gpu(precision):
            graph = fuse_attention(graph)
            return cpu_int8.write_int8(graph, plan) if plan else skip_zero_biases(graph)
        wide = self._fp32_nodes
        return to_fp16(gpu_qdq.write_qdq(graph, plan, GRIDS[precision]) if plan else graph, wide)

    @cached_property
    def _skeleton(self) -> onnx.ModelProto:
        with progress.step("Exporting to ONNX and simplifying"):
            return simplify(export_onnx(self.model, self.graph_input, self.output.name), self.model)

    @cached_property
    def _plans(self) -> dict[Grid, Plan]:
        grids = [grid for name, grid in GRIDS.items() if name in self.precisions]
        with progress.step("Quantizing"):
            return quantize(self.model, torch.from_numpy(self.calibration), grids)

    @cached_property
    def _fp32_nodes(self) -> frozenset[str]:
        graph = with_weights(self._skeleton, self.model)
        with progress.step("Checking for values too large for FP16"):
            return nodes_needing_fp32(graph, [*self.probes, *self.calibration[::2]])

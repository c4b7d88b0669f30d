"""The graphs of one rewritten model, at each precision."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import onnx
import onnx_ir as ir
import torch

from vit_deploy import progress
from vit_deploy.bundle.manifest import Device, Input
from vit_deploy.compiler import cpu_int8
from vit_deploy.compiler.onnx_export import export_onnx
from vit_deploy.compiler.quantize import Plan, quantize
from vit_deploy.compiler.rounding import INT7, Grid
from vit_deploy.compiler.samples import Array
from vit_deploy.compiler.sensitivity import RoundInput
from vit_deploy.compiler.simplify import simplify, with_weights
from vit_deploy.model import ViT


@dataclass(frozen=True)
class Precision:
    device: Device
    grid: Grid | None = None
    write: Callable[[ir.Model, Plan], ir.Model] = lambda graph, _: graph
    round_input: RoundInput = lambda x, _: x


PRECISIONS = {
    "fp32": Precision("cpu"),
    "int8": Precision("cpu", INT7, cpu_int8.write_int8, cpu_int8.round_input),
}


@dataclass
class Graphs:
    """Exports and calibrates once, on first need, for all of `precisions`."""

    model: ViT
    graph_input: Input
    output_name: str
    calibration: Array
    precisions: Collection[str]

    def plan(self, precision: str) -> Plan:
        grid = PRECISIONS[precision].grid
        return self._plans[grid] if grid else {}

    def graph(self, precision: str, float_layers: Collection[str] = ()) -> ir.Model:
        plan = {name: layer for name, layer in self.plan(precision).items() if name not in float_layers}
        return PRECISIONS[precision].write(with_weights(self._skeleton, self.model), plan)

    @cached_property
    def _skeleton(self) -> onnx.ModelProto:
        with progress.step("Exporting to ONNX and simplifying"):
            return simplify(export_onnx(self.model, self.graph_input, self.output_name), self.model)

    @cached_property
    def _plans(self) -> dict[Grid, Plan]:
        grids = [grid for name in self.precisions if (grid := PRECISIONS[name].grid)]
        with progress.step("Quantizing"):
            return quantize(self.model, torch.from_numpy(self.calibration), grids)

"""Decide each linear layer's 8-bit weights and input range. The ONNX passes write the result.

Only the inputs of linear layers are quantized: the residual stream reaches the thousands.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from vit_deploy.compiler.calibration import Statistics, observe
from vit_deploy.compiler.rounding import Grid, Rounder
from vit_deploy.model import ViT
from vit_deploy.model.layers import linears
from vit_deploy.model.stem import PIXEL_CENTRE

# A rotated, normalized token is close to a standard normal in every channel.
_NORMALIZED_PEAK = 4.5
_ROTATED_HEADROOM = 1.5
_OUTLIER = 12  # standard deviations
_ACTIVATION_FLOOR = {
    "gelu": 0.17,
    "gelu_tanh": 0.171,
    "quick_gelu": 0.164,
    "relu": 0,
    "silu": 0.279,
}


@dataclass(frozen=True, eq=False)
class Range:
    """What is known about the values that a layer reads."""

    peak: float | None
    """A bound that is safe to fix in the graph, if there is one."""
    observed: Tensor
    """The largest magnitude of each channel during calibration."""
    needs_data: bool = True
    floor: float | None = None
    """How far below zero the values can go, if they are an activation's output."""


@dataclass(frozen=True, eq=False)
class QuantizedLayer:
    weight: Tensor
    """[inputs, outputs], on the grid."""
    scale: Tensor
    bias: Tensor
    input: Range

    def __call__(self, rounded_input: Tensor) -> Tensor:
        return rounded_input @ self.weight.float() * self.scale + self.bias


Plan = dict[str, QuantizedLayer]


def quantize(model: ViT, inputs: Tensor, grids: Sequence[Grid]) -> dict[Grid, Plan]:
    """One pass over the calibration images serves every grid."""
    plans: dict[Grid, Plan] = {grid: {} for grid in grids}
    layers = linears(model)
    for stage in observe(model, inputs):
        shared: dict[Statistics, tuple[Rounder, Range]] = {}
        for name, statistics in stage.items():
            if name.startswith("stem.") and name != "stem.patch_embed":
                continue  # a norm's scale, whose outliers go straight into the residual stream
            if name.endswith(".describe"):
                continue  # too small to gain anything, and its rounding changes which tokens merge
            if statistics not in shared:
                shared[statistics] = _rounder(name, statistics), _range(model, name, statistics)
            rounder, input_range = shared[statistics]
            layer = layers[name]
            for grid in grids:
                weight, scale = rounder.round(layer.weight, grid)
                bias = layer.bias + statistics.mean @ (layer.weight - weight * scale)
                plans[grid][name] = QuantizedLayer(weight.to(grid.dtype), scale, bias, input_range)
    return plans


def _rounder(name: str, statistics: Statistics) -> Rounder:
    if name == "stem.patch_embed":  # nearly all of a patch's variance is in a few directions
        return Rounder(statistics.covariance, damping=0.001)
    # The fewer rows there were for each channel, the less their correlations can be trusted.
    return Rounder(statistics.covariance, 0.02 + 0.1 * len(statistics.peaks) / statistics.rows)


def _range(model: ViT, name: str, statistics: Statistics) -> Range:
    config, observed = model.config, statistics.peaks
    if name == "stem.patch_embed":
        return Range(PIXEL_CENTRE, observed, needs_data=False)
    if name.endswith(".fc2"):  # a class's own neurons fire far beyond what calibration sees
        return Range(None, observed, floor=_ACTIVATION_FLOOR[config.activation])
    if name.endswith(".expand") and _has_outliers(statistics):  # tokens that reach the thousands
        return Range(None, observed)
    if config.norm == "post":  # nothing was rotated
        return Range(None, observed)
    if name in _projections_scaled_by_token(model):
        return Range(None, observed)
    if name.endswith(".proj") or len(observed) < config.width:  # not a normalized token
        return Range(max(_ROTATED_HEADROOM * float(observed.max()), 1e-6), observed)
    return Range(min(_NORMALIZED_PEAK, config.width**0.5), observed, needs_data=False)


def _projections_scaled_by_token(model: ViT) -> list[str]:
    """One range suits no attention's output well, but only here is a better one worth its time.

    The first does the most harm by far. A block that computes only the class token has next to
    nothing to scale, and shows calibration too few tokens to bound the rest.
    """
    blocks = enumerate(model.blocks)
    return [f"blocks.{index}.attn.proj" for index, block in blocks if not index or block.outputs]


def _has_outliers(statistics: Statistics) -> bool:
    return bool(statistics.peaks.max() > _OUTLIER * statistics.covariance.diagonal().mean().sqrt())

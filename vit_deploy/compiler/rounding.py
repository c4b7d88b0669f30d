"""Round weights so that a layer's outputs, rather than its weights, change least.

This is GPTQ (Frantar et al., 2022): each input's rounding error is made up for by the
inputs that are still to be rounded, as far as they are correlated with it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_BLOCK = 64
_LEAST_HALF = torch.finfo(torch.float16).tiny  # smaller scales may be flushed to zero


@dataclass(frozen=True)
class Grid:
    """The values that a weight may take, before its channel's scale."""

    limit: float
    dtype: torch.dtype
    nearest: Callable[[Tensor], Tensor]
    half_scales: bool = False
    """An FP16 graph stores its scales in FP16 too."""

    def scale_for(self, peak: Tensor) -> Tensor:
        scale = torch.where(peak > 0, peak, 1.0) / self.limit
        return scale.half().clamp_min(_LEAST_HALF).float() if self.half_scales else scale


# x86 without VNNI adds two u8×s8 products in 16 bits: 2 × 255 × 63 is the most that fits.
INT7 = Grid(63, torch.int8, lambda x: x.round().clamp(-63, 63))
INT8 = Grid(127, torch.int8, lambda x: x.round().clamp(-127, 127), half_scales=True)
FP8 = Grid(
    448,
    torch.float8_e4m3fn,
    lambda x: x.clamp(-448, 448).to(torch.float8_e4m3fn).float(),
    half_scales=True,
)


class Rounder:
    """Serves every layer that reads inputs with this covariance."""

    def __init__(self, covariance: Tensor, damping: float) -> None:
        self.order = covariance.diagonal().argsort(descending=True, stable=True)
        ridge = damping * covariance.diagonal().mean().clamp_min(1e-12)
        backwards = self.order.flip(0)
        damped = covariance[backwards][:, backwards] + ridge * torch.eye(len(covariance))
        # With covariance = U Uᵀ and U upper triangular, no inverse is needed.
        upper = torch.linalg.cholesky(damped).flip(0, 1)
        self.feedback = (upper / upper.diagonal()).T.contiguous()

    def round(self, weight: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """Return grid values [inputs, outputs] and a scale for each output."""
        scale = grid.scale_for(weight.abs().amax(0))
        wanted = weight[self.order] / scale
        errors, rounded = torch.zeros_like(wanted), torch.empty_like(wanted)
        for start in range(0, len(wanted), _BLOCK):
            rows = slice(start, start + _BLOCK)
            targets = wanted[rows] + self.feedback[rows, :start] @ errors[:start]
            for row, target in enumerate(targets, start):
                value = grid.nearest(target + self.feedback[row, start:row] @ errors[start:row])
                rounded[self.order[row]], errors[row] = value, wanted[row] - value
        return rounded, scale

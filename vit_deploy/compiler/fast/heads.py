"""Narrow a block's attention heads to the directions that matter most to the output."""

import torch
from torch import Tensor

from vit_deploy.compiler.fast.moments import Moments, directions, unit
from vit_deploy.compiler.fast.parts import smaller_sizes
from vit_deploy.model.layers import Linear
from vit_deploy.model.vit import Block


class Narrowing:
    def __init__(self, queries: Moments, keys: Moments, mixed: Moments) -> None:
        # A sharp softmax has no gradient, so the keys' own spread counts too.
        stakes = unit(queries.pulls) + unit(keys.spread(centred=True))
        self._queries = queries.spread(centred=False), stakes
        self._mixed, self._mean = (mixed.spread(centred=True), mixed.pulls), mixed.mean
        self.sizes = smaller_sizes(self._mean.shape[1], (0.75, 0.5))

    def apply(self, block: Block, size: int) -> None:
        attn = block.attn
        down, up = _bottleneck(*self._queries, size)
        _project(attn.q, down)
        _project(attn.k, up.mT)
        down, up = _bottleneck(*self._mixed, size)
        # A head's weights sum to one, so what is taken off the values can go to the bias.
        attn.v.assign(attn.v.weight, attn.v.bias - self._mean.flatten())
        _project(attn.v, down)
        weight = up @ attn.proj.weight.unflatten(0, self._mean.shape)
        attn.proj.assign(weight.flatten(0, 1), attn.proj(self._mean.flatten()))
        attn.head_width = size


def _bottleneck(spread: Tensor, stakes: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """`x @ down @ up` is closest to x where it matters; `down` keeps the scale of x."""
    down, up, _ = directions(spread, stakes)
    down, rest = torch.linalg.qr(down[..., :width])
    return down.float(), (rest @ up[:, :width]).float()


def _project(layer: Linear, by_head: Tensor) -> None:
    rows = torch.cat([layer.weight, layer.bias[None]]).unflatten(1, by_head.shape[:2])
    projected = torch.einsum("dhi,hij->dhj", rows, by_head).flatten(1)
    layer.assign(projected[:-1], projected[-1])

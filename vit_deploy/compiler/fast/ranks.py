"""Split a wide layer in two, through the few directions that an early block reads or writes."""

from typing import Literal

import torch
from torch import Tensor

from vit_deploy.compiler.fast.moments import Moments, directions
from vit_deploy.compiler.fast.parts import smaller_sizes
from vit_deploy.model.layers import Linear
from vit_deploy.model.rewrite import random_rotation
from vit_deploy.model.vit import Block

# Above the last, two layers cost about as much as one.
_SHARES = [n / 24 for n in (2, 3, 4, 5, 6, 8, 10, 12, 14)]


class Bottleneck:
    def __init__(self, moments: Moments) -> None:
        spread = moments.spread(centred=True)
        found = directions(spread, moments.pulls)
        self._down, self._up, self._strengths = (each[0] for each in found)
        self._mean, self._spread = moments.mean[0], spread[0]
        self.sizes = smaller_sizes(len(self._mean), _SHARES)

    def layers(self, rank: int) -> tuple[Linear, Linear]:
        """One after the other, they come close to changing nothing."""
        # Rounding between them does least harm when each bears the root of a direction's strength,
        # and when a rotation gives all channels the same range.
        basis = self._strengths[:rank, None].sqrt() * random_rotation(
            rank, torch.Generator().manual_seed(0)
        )
        down, up = self._down[:, :rank] @ basis, torch.linalg.solve(basis, self._up[:rank])
        scale = (down * (self._spread @ down)).sum(0).mean().clamp_min(1e-12).sqrt()
        down, up = (down / scale).float(), (up * scale).float()
        return Linear(down, -self._mean @ down), Linear(up, self._mean)


class InputRank(Bottleneck):
    def __init__(self, moments: Moments, stage: Literal["attn", "mlp"]) -> None:
        super().__init__(moments)
        self._stage = stage

    def apply(self, block: Block, size: int) -> None:
        attn, mlp = block.attn, block.mlp
        stage, readers = (
            (attn, [attn.q, attn.k, attn.v]) if self._stage == "attn" else (mlp, [mlp.fc1])
        )
        stage.squeeze, back = self.layers(size)
        for layer in readers:
            layer.assign(*_chained(back, layer))


class OutputRank(Bottleneck):
    def apply(self, block: Block, size: int) -> None:
        squeeze, block.mlp.expand = self.layers(size)
        block.mlp.fc2.assign(*_chained(block.mlp.fc2, squeeze))


def _chained(first: Linear, second: Linear) -> tuple[Tensor, Tensor]:
    return first.weight @ second.weight, second(first.bias)

"""The model: a stem, blocks and a readout."""

import copy
from collections.abc import Mapping, Sequence
from typing import cast

from torch import Tensor, nn

from vit_deploy.model.config import ViTConfig
from vit_deploy.model.layers import Attention, Linear, Mlp, Norm
from vit_deploy.model.merging import TokenMerger
from vit_deploy.model.readout import Readout
from vit_deploy.model.stem import Stem

Tokens = tuple[Tensor, Tensor | None]
"""Tokens [batch, count, width] and, once some are merged, the patches behind each."""


class Block(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.post_norm = config.norm == "post"
        self.norm1 = Norm(config)
        self.attn = Attention(config)
        self.norm2 = Norm(config)
        self.mlp = Mlp(config)
        self.merge: TokenMerger | None = None
        self.outputs: int | None = None  # computes only this many leading tokens

    def attend(self, x: Tensor, size: Tensor | None) -> Tensor:
        context = queries = x if self.post_norm else self.norm1(x)
        if self.outputs:
            x, queries = x[:, : self.outputs], context[:, : self.outputs]
        x = x + self.attn(queries, context, size)
        return self.norm1(x) if self.post_norm else x

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.norm2(x + self.mlp(x)) if self.post_norm else x + self.mlp(self.norm2(x))

    def forward(self, x: Tensor, size: Tensor | None) -> Tokens:
        return self.finish(self.attend(x, size), size)

    def finish(self, x: Tensor, size: Tensor | None) -> Tokens:
        if self.merge is not None:
            x, size = self.merge(x, size)
        return self.feed_forward(x), size


class ViT(nn.Module):
    """Takes uint8 RGB pixels [N, H, W, C], or normalized floats [N, C, H, W]."""

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        self.stem = Stem(config)
        blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.blocks = cast(Sequence[Block], blocks)
        self.readout = Readout(config)
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.tail(0, self.stem(images), None)

    def tail(self, first_block: int, x: Tensor, size: Tensor | None) -> Tensor:
        for block in self.blocks[first_block:]:
            x, size = block(x, size)
        return self.readout(x, size)

    def clone(self) -> "ViT":
        """A copy that shares tensors: replace its parameters, never write into them."""
        return copy.deepcopy(self, {id(tensor): tensor for tensor in self.parameters()})

    def merging(self, schedule: Mapping[int, int], describers: Mapping[int, Linear]) -> "ViT":
        """A copy that keeps `schedule[n]` tokens after the attention of block n."""
        model, tokens = self.clone(), self.config.tokens
        for index, keep in sorted(schedule.items()):
            describe = Linear(describers[index].weight, describers[index].bias)
            model.blocks[index].merge = TokenMerger(self.config, describe, tokens, keep)
            tokens = keep
        return model

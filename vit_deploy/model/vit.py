"""The model: a stem, blocks and a readout."""

import copy
from collections.abc import Mapping, Sequence
from typing import cast

from torch import Tensor, nn

from vit_deploy.model.config import ViTConfig
from vit_deploy.model.layers import Attention, Linear, Mlp, Norm
from vit_deploy.model.merging import Clusters, Damper, TokenMerger
from vit_deploy.model.readout import Readout
from vit_deploy.model.stem import Stem

Tokens = tuple[Tensor, Clusters | None]
"""Tokens [batch, count, width] and, once some are merged, what each stands for."""


class Block(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.post_norm = config.norm == "post"
        self.norm1 = Norm(config)
        self.attn = Attention(config)
        self.norm2 = Norm(config)
        self.mlp = Mlp(config)
        self.merge: TokenMerger | None = None
        self.damp1: Damper | None = None
        self.damp2: Damper | None = None
        self.outputs: int | None = None  # computes only this many leading tokens

    def attend(self, x: Tensor, clusters: Clusters | None) -> Tensor:
        context = queries = x if self.post_norm else _damped(self.norm1(x), self.damp1, clusters)
        if self.outputs:
            x, queries = x[:, : self.outputs], context[:, : self.outputs]
        x = x + self.attn(queries, context, _size(clusters))
        return self.norm1(x) if self.post_norm else x

    def feed_forward(self, x: Tensor, clusters: Clusters | None) -> Tensor:
        if self.post_norm:
            return self.norm2(x + self.mlp(x))
        return x + self.mlp(_damped(self.norm2(x), self.damp2, clusters))

    def forward(self, x: Tensor, clusters: Clusters | None) -> Tokens:
        x = self.attend(x, clusters)
        if self.merge is not None:
            x, clusters = self.merge(x, clusters)
        return self.feed_forward(x, clusters), clusters


def _damped(x: Tensor, damp: Damper | None, clusters: Clusters | None) -> Tensor:
    return x if damp is None or clusters is None else damp(x, clusters.coherence)


def _size(clusters: Clusters | None) -> Tensor | None:
    return None if clusters is None else clusters.size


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

    def tail(self, first_block: int, x: Tensor, clusters: Clusters | None) -> Tensor:
        for block in self.blocks[first_block:]:
            x, clusters = block(x, clusters)
        return self.readout(x, _size(clusters))

    def clone(self) -> ViT:
        """A copy that shares tensors: replace its parameters, never write into them."""
        return copy.deepcopy(self, {id(tensor): tensor for tensor in self.parameters()})

    def merging(self, schedule: Mapping[int, int], describers: Mapping[int, Linear]) -> ViT:
        """A copy that keeps `schedule[n]` tokens after the attention of block n."""
        model, tokens = self.clone(), self.config.tokens
        for index, keep in sorted(schedule.items()):
            describe = Linear(describers[index].weight, describers[index].bias)
            model.blocks[index].merge = TokenMerger(self.config, describe, tokens, keep)
            tokens = keep
        depth = self.config.depth
        first = min(schedule, default=depth)
        for index in range(first, depth) if self.config.norm == "pre" else ():
            block = model.blocks[index]
            block.damp1 = Damper.after_norm(index, depth) if index > first else None
            block.damp2 = None if block.outputs else Damper.after_norm(index, depth)
        return model

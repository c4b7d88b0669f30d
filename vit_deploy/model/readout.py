"""From tokens to the model's output."""

import torch
from torch import Tensor, nn

from vit_deploy.model.config import ViTConfig
from vit_deploy.model.layers import Attention, Linear, Mlp, Norm, parameter


class AttentionPool(nn.Module):
    """One learned query over all tokens, then an MLP, as in SigLIP."""

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.query = parameter(torch.randn(1, config.width))
        self.attn = Attention(config)
        self.norm = Norm(config)
        self.mlp = Mlp(config)

    def forward(self, x: Tensor, size: Tensor | None) -> Tensor:
        pooled = self.attn(self.query.expand(x.shape[0], -1, -1), x, size)[:, 0]
        return pooled + self.mlp(self.norm(pooled))


class Readout(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        self.norm: nn.Module = Norm(config) if config.final_norm else nn.Identity()
        self.pool = AttentionPool(config) if config.pooling == "attention" else None
        self.head = nn.Sequential()
        if config.head_width:
            self.head.extend([Linear.random(config.pooled_width, config.head_width), nn.Tanh()])
        if config.classes:
            self.head.append(
                Linear.random(config.head_width or config.pooled_width, config.classes)
            )

    def forward(self, x: Tensor, size: Tensor | None) -> Tensor:
        if self.config.final_norm == "pooled":
            return self.head(self.norm(self._pooled(x, size)))
        return self.head(self._pooled(self.norm(x), size))

    def _pooled(self, x: Tensor, size: Tensor | None) -> Tensor:
        config, first = self.config, self.config.prefix_tokens
        if not config.pools_patches:
            return x[:, : config.pooled_prefix].flatten(1)
        patches, size = x[:, first:], None if size is None else size[:, first:]
        if self.pool is not None:
            return self.pool(patches, size)
        if size is None:
            mean = patches.mean(1)
        else:
            mean = ((size / config.patches)[:, None] @ patches)[:, 0]
        return torch.cat([x[:, 0], mean], dim=1) if config.pooled_prefix else mean

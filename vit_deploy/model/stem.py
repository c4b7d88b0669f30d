"""From pixels to tokens."""

import torch
from torch import Tensor, nn

from vit_deploy.model.config import ViTConfig
from vit_deploy.model.layers import Linear, Norm, parameter

PIXEL_CENTRE = 128.0


class Normalize(nn.Module):
    """The training normalization, for flattened patches of centred pixels."""

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        mean, std = (
            torch.tensor(values, device="cpu").expand(config.channels).repeat(config.patch_size**2)
            for values in (config.mean, config.std)
        )
        self.scale = nn.Buffer(1 / (255 * std), persistent=False)
        self.shift = nn.Buffer((PIXEL_CENTRE / 255 - mean) / std, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class Stem(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        mean, std = (torch.tensor(values, device="cpu") for values in (config.mean, config.std))
        self.float_scale = nn.Buffer(255 * std, persistent=False)
        self.float_shift = nn.Buffer(255 * mean - PIXEL_CENTRE, persistent=False)
        self.normalize: nn.Module = Normalize(config)
        self.patch_embed = Linear.random(config.patch_size**2 * config.channels, config.width)
        self.patch_norm: nn.Module = Norm(config) if config.patch_norm else nn.Identity()
        self.positions = parameter(torch.randn(config.patches, config.width) * 0.02)
        self.prefix = parameter(torch.randn(config.prefix_tokens, config.width) * 0.02)
        self.norm: nn.Module = Norm(config) if config.stem_norm else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        patches = self.normalize(self._patches(self._centred_pixels(images)))
        x = self.patch_norm(self.patch_embed(patches)) + self.positions
        if self.config.prefix_tokens:
            x = torch.cat([self.prefix.expand(x.shape[0], -1, -1), x], dim=1)
        return self.norm(x)

    def _centred_pixels(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            return images.to(self.positions.dtype) - PIXEL_CENTRE
        return (images.permute(0, 2, 3, 1) * self.float_scale + self.float_shift).to(
            self.positions.dtype
        )

    def _patches(self, pixels: Tensor) -> Tensor:
        (rows, columns), side = self.config.grid, self.config.patch_size
        if (rows * side, columns * side) != self.config.image_size:
            pixels = pixels[:, : rows * side, : columns * side]  # as a strided convolution does
        line = side * self.config.channels
        grid = pixels.reshape(-1, rows, side, columns, line).transpose(2, 3)
        return grid.reshape(-1, rows * columns, side * line)

"""The shape of a ViT."""

from dataclasses import dataclass
from typing import Literal

from vit_deploy.errors import InputError

Activation = Literal["gelu", "gelu_tanh", "quick_gelu", "relu", "silu"]
Pooling = Literal["class", "distilled", "mean", "class+mean", "attention"]


@dataclass(frozen=True)
class ViTConfig:
    """Defaults are ViT-B/16 at 224 px."""

    image_size: tuple[int, int] = (224, 224)  # height, width
    channels: int = 3
    patch_size: int = 16
    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_width: int = 3072
    classes: int = 1000  # 0 outputs the pooled embedding
    norm: Literal["pre", "post"] = "pre"
    norm_eps: float = 1e-6
    activation: Activation = "gelu"
    final_norm: Literal["tokens", "pooled"] | None = "tokens"
    pooling: Pooling = "class"
    prefix_tokens: int = 1  # class, distillation and register tokens
    patch_norm: bool = False  # before positions are added
    stem_norm: bool = False  # after positions are added
    head_width: int = 0  # of a hidden tanh layer before the classifier
    mean: tuple[float, ...] = (0.5,)  # of pixels scaled to 0..1: one value, or one per channel
    std: tuple[float, ...] = (0.5,)

    def __post_init__(self) -> None:
        if self.heads < 1 or self.width % self.heads:
            raise InputError(f"A width of {self.width} cannot be split into {self.heads} heads.")
        if min(self.image_size) < self.patch_size:
            raise InputError(f"An image of {self.image_size} holds no patch of {self.patch_size}.")
        if self.channels not in (1, 3):
            raise InputError(f"Models take 1 or 3 channels; this one has {self.channels}.")
        if self.prefix_tokens < self.pooled_prefix:
            raise InputError(f"'{self.pooling}' pooling needs a class token; the model has none.")
        if {len(self.mean), len(self.std)} - {1, self.channels} or min(self.std) <= 0:
            raise InputError(
                f"Mean {self.mean} and std {self.std} need 1 or {self.channels} values each, "
                "and a std above zero."
            )

    @property
    def grid(self) -> tuple[int, int]:
        return self.image_size[0] // self.patch_size, self.image_size[1] // self.patch_size

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def tokens(self) -> int:
        return self.prefix_tokens + self.patches

    @property
    def pooled_prefix(self) -> int:
        """How many prefix tokens the head reads."""
        return {"class": 1, "class+mean": 1, "distilled": 2}.get(self.pooling, 0)

    @property
    def pools_patches(self) -> bool:
        return self.pooling not in ("class", "distilled")

    @property
    def merging_blocks(self) -> range:
        """After the last attention, a class-token head reads no patch any more."""
        return range(self.depth - (not self.pools_patches))

    @property
    def pooled_width(self) -> int:
        return self.width * (2 if self.pooling in ("distilled", "class+mean") else 1)


PRESETS = {
    "tiny": ViTConfig(width=192, heads=3, mlp_width=768),
    "small": ViTConfig(width=384, heads=6, mlp_width=1536),
    "base": ViTConfig(),
    "large": ViTConfig(width=1024, depth=24, heads=16, mlp_width=4096),
    "huge": ViTConfig(patch_size=14, width=1280, depth=32, heads=16, mlp_width=5120),
}

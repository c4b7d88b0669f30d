"""The parts of a block that a schedule may thin, under the names that it gives them."""

from collections.abc import Iterable

from vit_deploy.model import ViTConfig

STAGES = {"attn": ("head_widths", "qkv_ranks"), "mlp": ("neurons", "fc1_ranks", "fc2_ranks")}

# TensorRT fuses attention, and integer kernels fill their registers, at multiples of this.
_STEP = 16


def thinning_blocks(config: ViTConfig) -> range:
    """Later blocks have few tokens left to save on, and use all of their width."""
    return range(config.depth // 3)


def full_sizes(config: ViTConfig) -> dict[str, int]:
    ranks = dict.fromkeys(("qkv_ranks", "fc1_ranks", "fc2_ranks"), config.width)
    return {"head_widths": config.width // config.heads, "neurons": config.mlp_width, **ranks}


def smaller_sizes(full: int, shares: Iterable[float]) -> list[int]:
    sizes = {int(full * share / _STEP + 0.5) * _STEP for share in shares}
    return sorted((size for size in sizes if 0 < size < full), reverse=True)

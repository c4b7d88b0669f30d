"""The tensors of timm's VisionTransformer, whose names the other families are mapped to."""

from vit_deploy.sources.checkpoint import State
from vit_deploy.sources.description import Description
from vit_deploy.sources.tensors import Tensors

NAME = "timm"

_RENAMES = [
    (r"^timm_model\.", ""),
    (r"^fc_norm\.", "norm."),
    (r"\.gamma_([12])$", r".ls\1.gamma"),  # LayerScale in DeiT III's own checkpoints
]


def recognizes(state: State) -> bool:
    return any(name.endswith(".attn.qkv.weight") and "blocks.0." in name for name in state) and (
        not any(name.startswith(("layers.", "stages.")) for name in state)
    )


def adapt(state: State, known: Description) -> tuple[Tensors, Description]:
    tensors = Tensors(state, _RENAMES)
    family = Description(
        picture={"interpolation": "bicubic", "rounding": "torchvision"},
        resampling={"antialias": True},
    )
    norm_after_pooling = "fc_norm.weight" in state
    if "attn_pool.latent" in tensors:
        pooling = "attention"
    elif "dist_token" in tensors:
        pooling = "distilled"
    else:
        pooling = "class" if "cls_token" in tensors and not norm_after_pooling else "mean"
    family.settings = {
        "pooling": pooling,
        "final_norm": "pooled" if norm_after_pooling else "tokens",
    }
    # timm's CLIP and SigLIP towers come with either of two activations.
    if "norm_pre.weight" in tensors:
        family.settings["norm_eps"] = 1e-5
        family.unbiased = [r"patch_embed\.proj"]
    else:
        family.settings["norm_eps"] = 1e-6
        if pooling != "attention":
            family.settings["activation"] = "gelu"
    if not tensors.names(r"blocks\.\d+\.attn\.qkv\.bias"):
        family.unbiased.append(r"blocks\.\d+\.attn\.qkv")
    return tensors, family

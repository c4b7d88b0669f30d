"""The tensors of torchvision's VisionTransformer."""

from vit_deploy.sources.checkpoint import State
from vit_deploy.sources.description import Description
from vit_deploy.sources.tensors import Tensors

NAME = "torchvision"

_RENAMES = [
    (r"^conv_proj\.", "patch_embed.proj."),
    (r"^class_token$", "cls_token"),
    (r"^encoder\.pos_embedding$", "pos_embed"),
    (r"^encoder\.layers\.encoder_layer_", "blocks."),
    (r"\.ln_([12])\.", r".norm\1."),
    (r"\.self_attention\.in_proj_", ".attn.qkv."),
    (r"\.self_attention\.out_proj\.", ".attn.proj."),
    (r"\.mlp\.(0|linear_1)\.", ".mlp.fc1."),
    (r"\.mlp\.(3|linear_2)\.", ".mlp.fc2."),
    (r"^encoder\.ln\.", "norm."),
    (r"^heads\.pre_logits\.", "pre_logits.fc."),
    (r"^heads\.(head\.|0\.)?(weight|bias)$", r"head.\2"),
]
# Width and depth of vit_b, vit_l and vit_h.
_HEADS = {(768, 12): 12, (1024, 24): 16, (1280, 32): 16}


def recognizes(state: State) -> bool:
    return "class_token" in state and any("encoder_layer_0." in name for name in state)


def adapt(state: State, known: Description) -> tuple[Tensors, Description]:
    tensors = Tensors(state, _RENAMES)
    family = Description(
        settings={"activation": "gelu", "norm_eps": 1e-6, "pooling": "class"},
        picture={"interpolation": "bilinear", "rounding": "torchvision"},
        resampling={"align_corners": True},
    )
    shape = tensors.shape("cls_token")[-1], len(tensors.names(r"blocks\.\d+\.norm1\.weight"))
    if shape in _HEADS:
        family.settings["heads"] = _HEADS[shape]
    return tensors, family

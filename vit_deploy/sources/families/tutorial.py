"""The tensors of the common tutorial's TransformerImageClassifier."""

from vit_deploy.sources.checkpoint import State
from vit_deploy.sources.description import Description
from vit_deploy.sources.tensors import Tensors

NAME = "tutorial"

_RENAMES = [
    (r"^patch_embedding\.", "patch_embed."),
    (r"^positional_encoding\.pos_embedding$", "pos_embed"),
    (r"^encoder\.layers\.", "blocks."),
    (r"\.self_attn\.qkv_proj\.", ".attn.qkv."),
    (r"\.self_attn\.out_proj\.", ".attn.proj."),
    (r"\.feed_forward\.", ".mlp."),
    (r"^fc\.", "head."),
]


def recognizes(state: State) -> bool:
    return any(name.endswith(".self_attn.qkv_proj.weight") for name in state)


def adapt(state: State, known: Description) -> tuple[Tensors, Description]:
    tensors = Tensors(state, _RENAMES)
    heads, width = known.settings.get("heads"), tensors.shape("cls_token")[-1]
    if heads and width % heads == 0:  # otherwise the import is refused for its heads
        for name in tensors.names(r"blocks\.\d+\.attn\.qkv\."):
            shape = (3 * width, width) if name.endswith("weight") else (3 * width,)
            per_head = tensors.take(name, *shape).unflatten(0, (heads, 3, -1))
            tensors.put(name, per_head.transpose(0, 1).flatten(0, 2))
    return tensors, Description(
        settings={
            "norm": "post",
            "final_norm": None,
            "activation": "relu",
            "norm_eps": 1e-5,
            "pooling": "class",
        },
        picture={"interpolation": "bilinear", "crop": 1.0, "keep_aspect": False},
    )

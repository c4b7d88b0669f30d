"""The tensors of transformers' ViT, DeiT, DINOv2, CLIP and SigLIP, in versions 4 and 5."""

from vit_deploy.sources.checkpoint import State
from vit_deploy.sources.description import Description
from vit_deploy.sources.tensors import Tensors

NAME = "transformers"

_RENAMES = [
    (r"^(vit|deit|dinov2|dinov2_with_registers|vision_model)\.", ""),
    (r"^embeddings\.(patch_embeddings\.projection|patch_embedding)\.", "patch_embed.proj."),
    (r"^embeddings\.(position_embeddings|position_embedding\.weight)$", "pos_embed"),
    (r"^embeddings\.(cls_token|class_embedding)$", "cls_token"),
    (r"^embeddings\.distillation_token$", "dist_token"),
    (r"^embeddings\.register_tokens$", "reg_token"),
    (r"^pre_layrnorm\.", "norm_pre."),
    (r"^(encoder\.)?layers?\.", "blocks."),
    (r"\.attention\.attention\.(q|k|v)(uery|ey|alue)\.", r".attn.\1."),
    (r"\.(attention|self_attn)\.(q|k|v)_proj\.", r".attn.\2."),
    (r"\.(attention\.output\.dense|attention\.o_proj|self_attn\.out_proj)\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
    (r"\.(layernorm_before|layer_norm1)\.", ".norm1."),
    (r"\.(layernorm_after|layer_norm2)\.", ".norm2."),
    (r"\.layer_scale(\d)\.lambda1$", r".ls\1.gamma"),
    (r"^(post_)?layernorm\.", "norm."),
    (r"^head\.probe$", "attn_pool.latent"),
    (r"^head\.attention\.in_proj_", "attn_pool.qkv."),
    (r"^head\.attention\.out_proj\.", "attn_pool.proj."),
    (r"^head\.layernorm\.", "attn_pool.norm."),
    (r"^head\.mlp\.", "attn_pool.mlp."),
    (r"^pooler\.dense\.", "pre_logits.fc."),
    (r"^(classifier|cls_classifier|visual_projection)\.", "head."),
    (r"^distillation_classifier\.", "head_dist."),
]
_NOT_FOR_IMAGES = (
    r"text_model\.|text_projection\.|logit_(scale|bias)$|embeddings\.(mask_token|position_ids)$"
)


def recognizes(state: State) -> bool:
    return any(
        name.endswith(("patch_embeddings.projection.weight", "embeddings.patch_embedding.weight"))
        for name in state
    )


def adapt(state: State, known: Description) -> tuple[Tensors, Description]:
    tensors = Tensors(state, _RENAMES)
    tensors.discard(_NOT_FOR_IMAGES)
    classifies = any(name.endswith("classifier.weight") for name in state)
    family = Description(picture={"interpolation": "bicubic"})
    family.resampling = {"antialias": "reg_token" in tensors}
    if classifies:
        tensors.discard(r"pre_logits\.")  # classifiers read the tokens, not the pooler
    if "norm_pre.weight" in tensors:
        _adapt_clip(tensors, family, classifies)
    elif "cls_token" not in tensors:
        family.settings = {"activation": "gelu_tanh", "norm_eps": 1e-6, "pooling": "attention"}
        if classifies:
            family.settings["pooling"] = "mean"
            tensors.discard(r"attn_pool\.")
    elif "blocks.0.ls1.gamma" in tensors:
        pooling = "class+mean" if classifies else "class"
        family.settings = {"activation": "gelu", "norm_eps": 1e-6, "pooling": pooling}
    else:
        pooling = "distilled" if "head_dist.weight" in tensors else "class"
        family.settings = {"activation": "gelu", "norm_eps": 1e-12, "pooling": pooling}
        if "dist_token" not in tensors:
            family.picture["interpolation"] = "bilinear"
    return tensors, family


def _adapt_clip(tensors: Tensors, family: Description, classifies: bool) -> None:
    # No activation: OpenAI's towers use quick_gelu and OpenCLIP's use gelu.
    family.settings = {"norm_eps": 1e-5, "pooling": "class"}
    family.unbiased = [r"patch_embed\.proj"]
    if classifies:
        family.settings |= {"pooling": "mean", "final_norm": None}
        tensors.discard(r"norm\.")
    else:
        family.unbiased.append("head")
        family.output_kind = "embedding"

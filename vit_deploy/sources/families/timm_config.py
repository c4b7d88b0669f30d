"""What timm's config.json says about a model. It names an architecture, which implies the rest."""

import re
from typing import Any

from vit_deploy.errors import SourceError
from vit_deploy.sources.description import Description
from vit_deploy.sources.families.shared import ACTIVATIONS, pair, refuse_unknown, understood

_ARCHITECTURE = re.compile(
    r"(?:vit|deit3?)_(?P<size>[a-z0-9]+)(?:_distilled)?_patch\d+(?P<plus>_plus)?(?:_reg\d)?"
    r"(?P<clip>_clip(?P<quick>_quickgelu)?)?(?P<siglip>_siglip)?(?P<gap>_gap)?(?P<map>_map)?"
    r"(?:_\d+(?:_miil)?|_dinov2)"
)
_HEADS = {
    **{"tiny": 3, "xsmall": 4, "wee": 4, "little": 5, "small": 6, "medium": 8, "mediumd": 8},
    **{"betwixt": 10, "base": 12, "so150m2": 13, "so150m": 14, "large": 16, "so400m": 16},
    **{"huge": 16, "giant": 16, "giantopt": 16, "gigantic": 16},
}
_HEADS_APART = {"vit_base_patch16_gap_224": 16}
_TANH_GELU = re.compile(
    r"vit_(base_patch32|giantopt_patch16|so400m_patch16)_siglip.*|vit_large_patch16_siglip.*_512"
)
POOLINGS = {"token": "class", "avg": "mean", "map": "attention"}
_SHAPES = {"embed_dim": "width", "depth": "depth", "in_chans": "channels"}
_ARGUMENTS = """num_heads act_layer global_pool img_size patch_size mlp_ratio qkv_bias proj_bias
    init_values class_token no_embed_class reg_tokens pre_norm final_norm fc_norm num_classes
    dynamic_img_size .*drop.*_rate weight_init fix_init distilled"""


def describe(config: dict[str, Any]) -> Description:
    name = str(config["architecture"]).partition(".")[0]
    form = _ARCHITECTURE.fullmatch(name)
    if not form or form["size"] not in _HEADS or re.match(r"vit_giant_.*dinov2", name):
        raise SourceError(
            f"The timm architecture '{name}' is not a plain Vision Transformer with learned "
            "positions, LayerNorm and a two-layer MLP. docs/models.md lists what is supported."
        )
    arguments = config.get("model_args") or {}
    refuse_unknown(arguments, " ".join([*_SHAPES, _ARGUMENTS]), "model_args in config.json")
    activation = (
        "quick_gelu" if form["quick"] else "gelu_tanh" if _TANH_GELU.match(name) else "gelu"
    )
    pool = "avg" if form["gap"] else "map" if form["siglip"] or form["map"] else "token"
    pool = arguments.get("global_pool", config.get("global_pool", pool))
    heads = _HEADS_APART.get(name, 14 if form["plus"] else _HEADS[form["size"]])

    trained = config.get("pretrained_cfg", config)
    description = Description(
        settings={
            ours: arguments[theirs] for theirs, ours in _SHAPES.items() if theirs in arguments
        },
        picture=picture(trained),
        labels=_labels(config, trained),
        has_head=bool(config.get("num_classes")),
        claims_imagenet="in1k" in str(trained.get("tag")),
    )
    description.settings |= {
        "heads": arguments.get("num_heads", heads),
        "activation": understood(
            "act_layer", arguments.get("act_layer") or activation, ACTIVATIONS
        ),
        "norm_eps": 1e-5 if form["clip"] else 1e-6,
    }
    if size := arguments.get("img_size") or description.picture.get("size"):
        description.settings["image_size"] = description.picture["size"] = pair(size)
    if "_distilled" not in name:
        description.settings["pooling"] = understood("global_pool", pool, POOLINGS)
    if arguments.get("final_norm") is False:
        description.settings["final_norm"] = None
    if arguments.get("proj_bias") is False:
        description.unbiased.append(r"blocks\.\d+\.(attn\.proj|mlp\.fc[12])")
    return description


def picture(trained: dict[str, Any]) -> dict[str, Any]:
    """The evaluation transform of a `pretrained_cfg`."""
    modes = {"center": True, "squash": False}
    filters = {"bilinear": "bilinear", "bicubic": "bicubic"}
    known = {
        "crop": trained.get("crop_pct") or 0.875,
        "keep_aspect": understood("crop_mode", trained.get("crop_mode") or "center", modes),
        "interpolation": understood(
            "interpolation", trained.get("interpolation", "bicubic"), filters
        ),
    }
    known |= {key: tuple(trained[key]) for key in ("mean", "std") if key in trained}
    if "input_size" in trained:
        known["size"] = pair(trained["input_size"][1:])
    return known


def _labels(config: dict[str, Any], trained: dict[str, Any]) -> list[str] | None:
    both = trained | config
    names = both.get("label_names") or both.get("labels")
    if not names:
        return None
    if isinstance(names, dict):
        names = [names.get(str(index), index) for index in range(both["num_classes"])]
    descriptions = both.get("label_descriptions") or {}
    return [str(descriptions.get(name, name)) for name in names]

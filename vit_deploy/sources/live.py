"""What a live module says about itself beyond its state dict."""

from typing import Any

from torch import nn

from vit_deploy.errors import SourceError
from vit_deploy.sources.description import Description
from vit_deploy.sources.families import huggingface_config, timm_config
from vit_deploy.sources.families.shared import pair, understood

_ACTIVATIONS = {
    "GELU": "gelu",
    "GELUTanh": "gelu_tanh",
    "QuickGELU": "quick_gelu",
    "ReLU": "relu",
    "SiLU": "silu",
}


def describe(module: nn.Module) -> Description:
    config = _first(module, "config")
    if hasattr(config, "model_type"):
        return huggingface_config.describe(config.to_dict(), None)
    parts = list(module.modules())
    counts = (
        getattr(part, name, None) for part in parts for name in ("num_heads", "n_heads", "heads")
    )
    heads = {count for count in counts if isinstance(count, int)}
    activations = {
        "gelu_tanh" if getattr(part, "approximate", "") == "tanh" else _ACTIVATIONS[name]
        for part in parts
        if (name := type(part).__name__) in _ACTIVATIONS
    }
    epsilons = {part.eps for part in parts if isinstance(part, nn.LayerNorm)}
    found: dict[str, set[Any]] = {"heads": heads, "activation": activations, "norm_eps": epsilons}
    # Where the layers disagree the family decides, and the gate checks that against the module.
    description = Description(
        {key: min(values) for key, values in found.items() if len(values) == 1}
    )
    if size := _first(module, "img_size") or _first(module, "image_size"):
        description.settings["image_size"] = pair(size)
    if trained := _first(module, "pretrained_cfg"):
        description.picture = timm_config.picture(trained)
        description.picture.pop("size", None)  # the module may be built for another one
        description.claims_imagenet = "in1k" in str(trained.get("tag"))
    if (pool := _first(module, "global_pool")) and _first(module, "dist_token") is None:
        description.settings["pooling"] = understood("global_pool", pool, timm_config.POOLINGS)
    if all(isinstance(_first(module, name), nn.Identity) for name in ("norm", "fc_norm")):
        description.settings["final_norm"] = None
    if any(parameter.is_meta for parameter in module.parameters()):
        raise SourceError("The module is on the meta device and has no weights. Load them first.")
    return description


def _first(module: nn.Module, attribute: str) -> Any:
    """Looks through wrappers such as DataParallel."""
    return next((getattr(m, attribute) for m in module.modules() if hasattr(m, attribute)), None)

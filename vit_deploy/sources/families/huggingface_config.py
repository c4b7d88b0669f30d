"""What transformers' config.json and preprocessor_config.json say about a model."""

from typing import Any

from vit_deploy.bundle.parity import OutputKind
from vit_deploy.errors import SourceError
from vit_deploy.sources.description import Description
from vit_deploy.sources.families.shared import ACTIVATIONS, pair, refuse_unknown, understood

_CLIP_STATISTICS = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_CROPPING = {"size": 224, "do_center_crop": True, "resample": 3, "default_to_square": False}
# save_pretrained leaves out the values that equal its defaults.
_MODELS: dict[str, dict[str, Any]] = {
    "vit": {"layer_norm_eps": 1e-12},
    "deit": {"layer_norm_eps": 1e-12},
    "dinov2": {},
    "dinov2_with_registers": {},
    "clip": {"layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"},
    "siglip": {"hidden_act": "gelu_pytorch_tanh"},
}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {},
    "DeiT": {"size": 256, "do_center_crop": True, "resample": 3},
    "Bit": _CROPPING | _CLIP_STATISTICS,
    "CLIP": _CROPPING | _CLIP_STATISTICS,
    "Siglip": {"resample": 3},
}
_USUAL_PROCESSOR = {"vit": "ViT", "deit": "DeiT", "clip": "CLIP", "siglip": "Siglip"}
_SHAPES = {
    "hidden_size": "width",
    "num_hidden_layers": "depth",
    "intermediate_size": "mlp_width",
    "num_channels": "channels",
}
_OUTPUT_KINDS: dict[str | None, OutputKind | None] = {
    None: None,
    "single_label_classification": "classes",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_READ = """model_type num_attention_heads hidden_act layer_norm_eps image_size patch_size qkv_bias
    pooler_act id2label problem_type"""
_TOLD_BY_TENSORS = """mlp_ratio layerscale_value num_register_tokens pooler_output_size
    projection_dim use_mask_token vision_use_head num_labels"""
_NO_EFFECT = """_.* .*dropout.* drop_path_rate initializer_.* architectures transformers_version
    (torch_)?dtype label2id output_(attentions|hidden_states|scores) return_dict.* encoder_stride
    out_(features|indices) stage_names apply_layernorm reshape_hidden_states
    interpolate_(antialias|offset)
    chunk_size_feed_forward finetuning_task task_specific_params tie_word_embeddings torchscript
    use_cache gradient_checkpointing attn_implementation use_bfloat16 .*_token_id (max|min)_length
    num_(beams|beam_groups|return_sequences) top_[kp] typical_p temperature .*_penalty"""
_PROCESSOR_KEYS = """_.* do_(resize|rescale|normalize|center_crop|convert_rgb) (crop_)?size resample
    rescale_factor image_(mean|std) (image_processor|feature_extractor)_type processor_class
    data_format default_to_square"""


def describe(config: dict[str, Any], processor: dict[str, Any] | None) -> Description:
    kind = model_type(config)
    defaults = {"hidden_act": "gelu", "layer_norm_eps": 1e-6, "image_size": 224} | _MODELS[kind]
    vision = defaults | (config.get("vision_config") or config)
    refuse_unknown(vision, " ".join([*_SHAPES, _READ, _TOLD_BY_TENSORS, _NO_EFFECT]), "config.json")
    understood("pooler_act", vision.get("pooler_act", "tanh"), {"tanh": None})
    description = Description(
        settings={ours: vision[theirs] for theirs, ours in _SHAPES.items() if theirs in vision},
        picture={} if processor is None else _picture(processor, kind),
        unbiased=[] if vision.get("qkv_bias", True) else [r"blocks\.\d+\.attn\.[qkv]"],
        labels=_labels(config.get("id2label")),
        has_head="Classification" in str(config.get("architectures"))
        and config.get("id2label") != {},
        output_kind=understood("problem_type", config.get("problem_type"), _OUTPUT_KINDS),
    )
    if kind.startswith("dinov2"):  # older configs carry a width that the model never reads
        description.settings.pop("mlp_width", None)
    description.settings |= {
        "heads": vision.get("num_attention_heads", 12),
        "activation": understood("hidden_act", vision["hidden_act"], ACTIVATIONS),
        "norm_eps": vision["layer_norm_eps"],
        "image_size": pair(vision["image_size"]),
    }
    if "patch_size" in vision:
        description.settings["patch_size"] = pair(vision["patch_size"])[0]
    return description


def model_type(config: dict[str, Any]) -> str:
    kind = str(config.get("model_type")).removesuffix("_vision_model")
    if kind not in _MODELS:
        raise SourceError(
            f"The model_type '{kind}' is not a plain Vision Transformer. "
            f"The supported types are {', '.join(_MODELS)} and timm's ViTs."
        )
    return kind


def _labels(id2label: dict[Any, str] | None) -> list[str] | None:
    if not id2label:
        return None
    names = {str(index): str(name) for index, name in id2label.items()}
    return [names.get(str(index), str(index)) for index in range(len(names))]


def _picture(saved: dict[str, Any], kind: str) -> dict[str, Any]:
    refuse_unknown(saved, _PROCESSOR_KEYS, "preprocessor_config.json")
    name = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    name = name or _USUAL_PROCESSOR.get(kind, "Bit")
    stem = name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    defaults = understood("image_processor_type", stem, _PROCESSORS)
    given = defaults | {key: value for key, value in saved.items() if value is not None}
    understood("do_resize", given.get("do_resize", True), {True: None})

    size = given.get("size", 224)
    if isinstance(size, dict):
        size = {key: value for key, value in size.items() if value is not None}
        forms = {"height,width": False, "shortest_edge": True}
        keep_aspect = understood("size", ",".join(sorted(size)), forms)
    else:
        keep_aspect = isinstance(size, int) and not given.get("default_to_square", True)
    if keep_aspect:
        understood("do_center_crop", bool(given.get("do_center_crop")), {True: None})
    crop = given.get("crop_size", 224) if given.get("do_center_crop") else size

    # Any rescaling is the same as another mean and std for pixels in 0..1.
    unit = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
    statistics = {"mean": given.get("image_mean", 0.5), "std": given.get("image_std", 0.5)}
    if not given.get("do_normalize", True):
        statistics = {"mean": 0.0, "std": 1.0}
    return {
        "resize": _sides(size),
        "size": _sides(crop),
        "keep_aspect": keep_aspect,
        "interpolation": understood(
            "resample", given.get("resample", 2), {2: "bilinear", 3: "bicubic"}
        ),
    } | {
        key: tuple(v / unit for v in (values if isinstance(values, list | tuple) else [values]))
        for key, values in statistics.items()
    }


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return pair(size.get("shortest_edge") or (size["height"], size["width"]))
    return pair(size)

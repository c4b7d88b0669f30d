"""Each family against its own library, with every parameter randomized."""

import json

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as hf
from safetensors.torch import save_file
from timm.models._hub import save_for_hf
from torch import nn

from tests.helpers import (
    HF_SMALL,
    NAMES,
    TIMM_SMALL,
    TransformerImageClassifier,
    hf_vit,
    random_pixels,
    randomized,
    relative_error,
    save_hf,
)
from vit_deploy import SourceError
from vit_deploy.model.rewrite import rewrite
from vit_deploy.sources.families import timm_config
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.source import load_source

PICTURE = {"mean": 0.5, "std": 0.5, "crop": "none"}
MLP = {"intermediate_size": 48}
TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 8} | MLP
TOWERS = {"vision_config": HF_SMALL | MLP, "text_config": TEXT}


def assert_same(source, theirs):
    pixels = random_pixels(3, source.model.config)
    with torch.no_grad():
        expected = theirs(((pixels / 255 - 0.5) / 0.5).permute(0, 3, 1, 2))
    assert relative_error(source.model(pixels), expected) < 1e-4
    assert relative_error(rewrite(source.model)(pixels), expected) < 1e-4


def field(name, **arguments):
    return lambda model, x: getattr(model(pixel_values=x, **arguments), name)


def image_features(model, x):
    return model.get_image_features(pixel_values=x).pooler_output


HUGGING_FACE = {
    "vit": (hf.ViTForImageClassification, hf.ViTConfig(**HF_SMALL, **MLP), field("logits")),
    "vit, odd": (
        hf.ViTForImageClassification,
        hf.ViTConfig(**HF_SMALL, **MLP, qkv_bias=False, hidden_act="gelu_new", layer_norm_eps=0.01),
        field("logits"),
    ),
    "vit pooler": (hf.ViTModel, hf.ViTConfig(**HF_SMALL, **MLP), field("pooler_output")),
    "deit": (hf.DeiTForImageClassification, hf.DeiTConfig(**HF_SMALL, **MLP), field("logits")),
    "deit distilled": (
        hf.DeiTForImageClassificationWithTeacher,
        hf.DeiTConfig(**HF_SMALL, **MLP),
        field("logits"),
    ),
    "dinov2": (hf.Dinov2Model, hf.Dinov2Config(**HF_SMALL), field("pooler_output")),
    "dinov2 classifier": (
        hf.Dinov2ForImageClassification,
        hf.Dinov2Config(**HF_SMALL),
        field("logits"),
    ),
    "registers": (
        hf.Dinov2WithRegistersModel,
        hf.Dinov2WithRegistersConfig(**HF_SMALL),
        field("pooler_output"),
    ),
    "registers classifier": (
        hf.Dinov2WithRegistersForImageClassification,
        hf.Dinov2WithRegistersConfig(**HF_SMALL),
        field("logits"),
    ),
    "clip tower": (
        hf.CLIPVisionModel,
        hf.CLIPVisionConfig(**HF_SMALL, **MLP),
        field("pooler_output"),
    ),
    "clip projection": (
        hf.CLIPVisionModelWithProjection,
        hf.CLIPVisionConfig(**HF_SMALL, **MLP),
        field("image_embeds"),
    ),
    "clip": (hf.CLIPModel, hf.CLIPConfig(**TOWERS), image_features),
    "clip classifier": (hf.CLIPForImageClassification, hf.CLIPConfig(**TOWERS), field("logits")),
    "siglip tower": (
        hf.SiglipVisionModel,
        hf.SiglipVisionConfig(**HF_SMALL, **MLP),
        field("pooler_output"),
    ),
    "siglip": (hf.SiglipModel, hf.SiglipConfig(**TOWERS), image_features),
    "siglip classifier": (
        hf.SiglipForImageClassification,
        hf.SiglipConfig(**TOWERS),
        field("logits"),
    ),
}


@pytest.mark.parametrize("name", HUGGING_FACE)
def test_transformers_folders_and_live_modules(name, tmp_path):
    kind, config, output = HUGGING_FACE[name]
    model = randomized(kind(config))
    saved = load_source(save_hf(model, tmp_path))
    assert saved.output_kind == ("classes" if "Classification" in kind.__name__ else "embedding")
    for source in (saved, load_source(model, SourceOptions(**PICTURE))):
        assert_same(source, lambda x: output(model, x))


@pytest.mark.parametrize(
    "name", ["vit", "deit distilled", "dinov2", "registers", "clip tower", "siglip tower"]
)
def test_positions_are_resampled_as_transformers_does(name, tmp_path):
    kind, config, _ = HUGGING_FACE[name]
    model = randomized(kind(config))
    arguments = {} if "Dinov2" in kind.__name__ else {"interpolate_pos_encoding": True}
    output = field("logits" if "Classification" in kind.__name__ else "pooler_output", **arguments)
    source = load_source(save_hf(model, tmp_path), SourceOptions(image_size="24x56"))
    assert_same(source, lambda x: output(model, x))


def test_shards_labels_and_both_spellings_of_transformers_names(tmp_path):
    model = hf_vit()
    sharded = save_hf(model, tmp_path / "sharded", max_shard_size="30KB")
    assert (sharded / "model.safetensors.index.json").exists()
    current = save_hf(model, tmp_path / "current")
    save_file(model.state_dict(), current / "model.safetensors")
    for source in map(load_source, (sharded, current, current / "model.safetensors")):
        assert source.labels == NAMES
        assert_same(source, lambda x: model(x).logits)


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"problem_type": "multi_label_classification"}, "multilabel"),
        ({"problem_type": "regression"}, "regression"),
        ({"id2label": {0: "age"}}, "regression"),
    ],
)
def test_the_kind_of_output_follows_the_config(changes, kind, tmp_path):
    assert load_source(save_hf(hf_vit(**changes), tmp_path)).output_kind == kind


TIMM = [
    ("vit_tiny_patch16_224", {}),
    ("vit_tiny_patch16_224", {"num_classes": 0}),
    ("vit_tiny_patch16_224", {"global_pool": "avg"}),
    ("vit_tiny_patch16_224", {"global_pool": "avg", "fc_norm": False}),
    ("vit_tiny_patch16_224", {"fc_norm": True, "act_layer": "relu", "qkv_bias": False}),
    ("vit_tiny_patch16_224", {"img_size": (32, 64), "in_chans": 1, "patch_size": 16}),
    ("vit_tiny_patch16_224", {"img_size": 64, "patch_size": 32, "final_norm": False}),
    ("vit_small_patch14_reg4_dinov2", {"img_size": 42, "patch_size": 14}),
    ("vit_wee_patch16_reg1_gap_256", {}),
    ("vit_base_patch32_clip_quickgelu_224", {}),
    ("vit_base_patch32_siglip_256", {}),
    ("deit3_small_patch16_224", {}),
    ("deit_tiny_distilled_patch16_224", {}),
]


@pytest.mark.parametrize(("architecture", "changes"), TIMM)
def test_timm_folders_and_live_modules(architecture, changes, tmp_path):
    model = randomized(timm.create_model(architecture, **TIMM_SMALL | changes))
    save_for_hf(model, tmp_path, safe_serialization=True)
    for given in (tmp_path, model):
        assert_same(load_source(given, SourceOptions(mean=0.5, std=0.5)), model)


def test_positions_are_resampled_as_timm_does(tmp_path):
    model = randomized(timm.create_model("vit_tiny_patch16_224", **TIMM_SMALL))
    save_for_hf(model, tmp_path, safe_serialization=True)
    model.set_input_size((24, 56))
    assert_same(load_source(tmp_path, SourceOptions(image_size=(24, 56))), model)


def test_a_norm_after_the_patch_embedding():
    model = timm.models.VisionTransformer(**TIMM_SMALL, embed_norm_layer="layernorm")
    assert_same(load_source(randomized(model), SourceOptions(**PICTURE)), model)


def test_what_each_accepted_timm_name_implies_is_what_timm_builds(monkeypatch):
    """Shapes come from the tensors, so a wrong entry here would be the silent kind of fault."""
    from timm.models import deit, vision_transformer

    monkeypatch.setattr(vision_transformer, "_create_vision_transformer", lambda _, **given: given)
    monkeypatch.setattr(deit, "_create_deit", lambda _, **given: given)
    checked = 0
    for name in timm.list_models(["vit_*", "deit*"]):
        try:
            ours = timm_config.describe({"architecture": name}).settings
        except SourceError:
            continue
        theirs = timm.models.model_entrypoint(name)()
        assert not {"block_fn", "mlp_layer", "attn_layer", "qk_norm"} & theirs.keys(), name
        assert ours["heads"] == theirs["num_heads"], name
        assert ours["activation"] == theirs.get("act_layer", "gelu"), name
        assert ours["norm_eps"] == theirs.get("norm_layer", timm.layers.LayerNorm)(4).eps, name
        pooling = timm_config.POOLINGS[theirs.get("global_pool", "token")]
        assert ours.get("pooling", "class") == pooling, name
        checked += 1
    assert checked > 100


def test_timm_labels_come_from_the_config(tmp_path):
    save_for_hf(timm.create_model("vit_tiny_patch16_224", **TIMM_SMALL, num_classes=2), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"label_names": ["n1", "n2"], "label_descriptions": {"n2": "second"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load_source(tmp_path).labels == ["n1", "second"]


def small_torchvision(size=32, **changes):
    return randomized(torchvision.models.VisionTransformer(size, 8, 2, 4, 32, 48, **changes))


@pytest.mark.parametrize("head", ["own", "mlp", "bare linear"])
def test_torchvision(head, tmp_path):
    model = small_torchvision(representation_size=20 if head == "mlp" else None)
    if head == "bare linear":
        model.heads = nn.Linear(32, 3)
    torch.save(model.state_dict(), tmp_path / "model.pth")
    assert_same(load_source(tmp_path / "model.pth", SourceOptions(heads=4, **PICTURE)), model)
    assert_same(load_source(model, SourceOptions(**PICTURE)), model)


def test_positions_are_resampled_as_torchvision_does():
    model, larger = small_torchvision(), small_torchvision(48)
    resample = torchvision.models.vision_transformer.interpolate_embeddings
    larger.load_state_dict(resample(48, 8, model.state_dict()))
    assert_same(load_source(model, SourceOptions(image_size=48, **PICTURE)), larger)


@pytest.mark.parametrize(("size", "channels"), [((32, 32), 3), ((16, 48), 1)])
def test_the_tutorial_model(size, channels, tmp_path):
    model = randomized(TransformerImageClassifier(size, channels))
    torch.save(model.state_dict(), tmp_path / "model.pt")
    options = SourceOptions(heads=4, mean=0.5, std=0.5, image_size=None if channels == 3 else size)
    source = load_source(tmp_path / "model.pt", options)
    assert_same(source, model)
    assert "bilinear" in source.preprocessing.describe()
    assert "no crop" in source.preprocessing.describe()


def test_a_preset_is_random_only_on_request_and_says_so():
    with pytest.raises(SourceError, match="--random-weights"):
        load_source("tiny")
    source = load_source("tiny", SourceOptions(random_weights=True, image_size=64))
    assert "RANDOM WEIGHTS" in source.origin.describe()
    assert np.isfinite(source.model(random_pixels(1, source.model.config)).numpy()).all()

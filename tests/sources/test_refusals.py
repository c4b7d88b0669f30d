import json
import shutil
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub import errors as hub_errors
from safetensors.torch import load_file, save_file

from tests.helpers import edit_json
from vit_deploy import SourceError
from vit_deploy.sources import files
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.source import load_source


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("config.json", {"model_type": "swin"}, "swin"),
        ("config.json", {"hidden_act": "mish"}, "hidden_act"),
        ("config.json", {"rope_theta": 100}, "rope_theta"),
        ("config.json", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("config.json", {"use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ("config.json", {"num_hidden_layers": 3}, "depth"),
        ("config.json", {"qkv_bias": False}, "bias"),
        ("preprocessor_config.json", {"resample": 1}, "resample"),
        ("preprocessor_config.json", {"do_flip_channel_order": True}, "do_flip_channel_order"),
    ],
)
def test_a_config_that_is_not_understood_is_refused_by_name(
    hf_folder, tmp_path, file, change, named
):
    folder = shutil.copytree(hf_folder, tmp_path / "model")
    edit_json(folder / file, change)
    with pytest.raises(SourceError, match=named):
        load_source(folder)


def test_missing_preprocessing_is_not_guessed(hf_folder, tmp_path):
    folder = shutil.copytree(
        hf_folder, tmp_path / "model", ignore=shutil.ignore_patterns("prepro*")
    )
    with pytest.raises(SourceError, match="--mean, --std, --crop"):
        load_source(folder)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"architecture": "resnet18"}, "resnet18"),
        ({"architecture": "vit_base_patch16_rope_224"}, "rope"),
        ({"architecture": "vit_tiny_patch16_224", "model_args": {"qk_norm": True}}, "qk_norm"),
        ({"architecture": "vit_tiny_patch16_224", "global_pool": "max"}, "global_pool"),
    ],
)
def test_other_timm_architectures_are_refused(config, named, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(SourceError, match=named):
        load_source(tmp_path)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("resnet10t", {}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 24, "depths": (1, 1, 1, 1)}),
        ("vit_base_patch16_rope_224", {"embed_dim": 48, "depth": 1}),
    ],
)
def test_other_state_dicts_are_refused(name, changes, tmp_path):
    torch.save(timm.create_model(name, **changes).state_dict(), tmp_path / "other.pt")
    with pytest.raises(SourceError, match=r"not a plain Vision Transformer|no learned position"):
        load_source(tmp_path / "other.pt", SourceOptions(heads=12, mean=0.5, std=0.5, crop=0.9))


class NotFound(OSError):
    response = SimpleNamespace(status_code=404)


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (NotFound(), "Check the spelling"),
        (hub_errors.LocalEntryNotFoundError("offline"), "Check the network"),
    ],
)
def test_hub_failures_name_their_remedy(failure, remedy, monkeypatch):
    def download(*arguments, **options):
        raise failure

    monkeypatch.setattr(files, "hf_hub_download", download)
    with pytest.raises(SourceError, match=remedy):
        load_source("someone/some-vit")


def test_a_mistyped_path_is_not_looked_up_on_the_hub():
    with pytest.raises(SourceError, match="no file or folder"):
        load_source("runs/best.pt")


def test_a_classifier_without_its_head_does_not_become_an_embedding_model(hf_folder, tmp_path):
    folder = shutil.copytree(hf_folder, tmp_path / "model")
    state = load_file(hf_folder / "model.safetensors")
    save_file(
        {k: v for k, v in state.items() if "classifier" not in k}, folder / "model.safetensors"
    )
    with pytest.raises(SourceError, match="lacks the tensor"):
        load_source(folder)


@pytest.mark.parametrize("name", ["google", "google/vit-base-patch16-224/preprocessor_config.json"])
def test_an_unreachable_file_is_not_taken_for_a_missing_one(name, hf_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    link = tmp_path / name
    if link.suffix:
        shutil.copytree(hf_folder, link.parent, ignore=shutil.ignore_patterns(link.name))
    link.symlink_to(link)  # no permission would stop root
    with pytest.raises(SourceError, match="Cannot reach"):
        load_source("google/vit-base-patch16-224")

import argparse
import os
import pathlib

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from tests.helpers import TIMM_SMALL, randomized
from vit_deploy import SourceError, progress
from vit_deploy.sources.checkpoint import unwrap
from vit_deploy.sources.options import SourceOptions
from vit_deploy.sources.source import load_source

FLAGS = {"heads": 4, "mean": 0.5, "std": 0.5, "crop": 0.9}


def model(seed=0):
    return randomized(timm.create_model("vit_tiny_patch16_224", **TIMM_SMALL, num_classes=3), seed)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.fixture
def imported(tmp_path):
    def load(content, name="checkpoint.pt", **options):
        path = tmp_path / name
        save_file(content, path) if name.endswith("safetensors") else torch.save(content, path)
        return load_source(path, SourceOptions(**FLAGS | options)).origin.weights_sha256

    return load


def test_every_wrapping_gives_the_same_weights(imported):
    state = model().state_dict()
    clean = imported(state)
    beside = {
        "args": argparse.Namespace(lr=0.1, data=pathlib.Path("/data")),
        "best": np.float64(0.9),
        "confusion": np.eye(3, dtype=np.int64),
        "optimizer": torch.optim.Adam(model().parameters()).state_dict(),
    }
    assert imported(state, "model.safetensors") == clean
    assert imported({"model": prefixed("module.", state)} | beside, "last.pth") == clean
    assert (
        imported({"state_dict": prefixed("net._orig_mod.", state), "epoch": 3}, "a.ckpt") == clean
    )


@given(st.lists(st.sampled_from(["module.", "model.", "_orig_mod.", "backbone."]), max_size=5))
def test_prefixes_are_removed_in_any_order(prefixes):
    state = {"cls_token": torch.ones(1), "blocks.0.norm1.weight": torch.ones(1)}
    assert unwrap(prefixed("".join(prefixes), state)).keys() == state.keys()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights(imported, dtype):
    half = model().to(dtype)
    assert imported(half.state_dict()) == imported(half.float().state_dict())


def test_the_entry_that_was_taken_is_named_and_can_be_chosen(imported, capsys):
    plain, averaged = model().state_dict(), model(1).state_dict()
    both = {"state_dict": plain, "state_dict_ema": averaged}
    with progress.reporting():
        assert imported(both) == imported(plain)
    assert "Took the weights in 'state_dict'" in capsys.readouterr().err
    assert imported(both, entry="state_dict_ema") == imported(averaged)
    lightning = {"state_dict": prefixed("model.", plain) | prefixed("model_ema.module.", averaged)}
    assert imported(lightning) == imported(plain)
    assert imported(lightning, entry="state_dict.ema") == imported(averaged)
    with pytest.raises(SourceError, match=r"student, teacher.*--entry"):
        imported({"student": plain, "teacher": averaged})


def test_loading_runs_no_code(imported, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(SourceError, match=r"mkdir.*could run code"):
        imported({"model": model().state_dict(), "extra": Payload()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name", ["blocks.1.attn.qkv.bias", "blocks.0.mlp.fc2.weight", "norm.bias", "head.weight"]
)
def test_a_missing_tensor_is_named(imported, name):
    state = model().state_dict()
    del state[name]
    with pytest.raises(SourceError, match=f"lacks the tensor {name}"):
        imported(state)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("blocks.0.attn.q_norm.weight", torch.ones(8), "would not use"),
        ("blocks.1.mlp.fc2.weight", torch.ones(32, 7), "has shape"),
        ("head.bias", torch.full([3], torch.nan), "NaN"),
        ("head.weight", torch.ones(3, 32, dtype=torch.int8), "unquantized"),
    ],
)
def test_a_wrong_tensor_is_named(imported, name, tensor, message):
    with pytest.raises(SourceError, match=message) as refusal:
        imported(model().state_dict() | {name: tensor})
    assert name in str(refusal.value)


def test_nothing_is_guessed_and_like_answers_everything(tmp_path):
    torch.save(model().state_dict(), tmp_path / "bare.pt")
    with pytest.raises(SourceError, match=r"--heads, --mean, --std, --crop.*--like"):
        load_source(tmp_path / "bare.pt")
    save_for_hf(model(1), tmp_path / "base")
    source = load_source(tmp_path / "bare.pt", SourceOptions(like=str(tmp_path / "base")))
    assert source.model.config.heads == 4
    assert source.preprocessing == load_source(tmp_path / "base").preprocessing


@pytest.mark.parametrize("name", ["cut.pt", "cut.safetensors"])
def test_a_damaged_file_is_refused(name, tmp_path):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(SourceError, match="not a readable checkpoint"):
        load_source(tmp_path / name)


def test_like_never_overrides_the_pooling_that_the_tensors_show(tmp_path):
    averaging = timm.create_model("vit_tiny_patch16_224", **TIMM_SMALL, global_pool="avg")
    torch.save(averaging.state_dict(), tmp_path / "tuned.pt")
    save_for_hf(model(), tmp_path / "base")
    with pytest.raises(SourceError, match="--pooling"):
        load_source(tmp_path / "tuned.pt", SourceOptions(like=str(tmp_path / "base")))


def test_like_keeps_the_size_that_the_weights_were_tuned_at(tmp_path):
    larger = timm.create_model("vit_tiny_patch16_224", **TIMM_SMALL | {"img_size": 48})
    torch.save(larger.state_dict(), tmp_path / "tuned.pt")
    save_for_hf(model(), tmp_path / "base")
    source = load_source(tmp_path / "tuned.pt", SourceOptions(like=str(tmp_path / "base")))
    assert source.preprocessing.size == (48, 48)

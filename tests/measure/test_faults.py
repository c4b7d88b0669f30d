"""Faults planted in a trained bundle fail its verification, with the right place named."""

import shutil

import numpy as np
import pytest
import safetensors.torch
from huggingface_hub import snapshot_download

import vit_deploy
from tests import faults
from tests.helpers import TRAINED, edit_json, small_vit


@pytest.fixture
def plant(trained_bundle, tmp_path):
    def verify(fault, file="fp32.onnx", variants=("fp32", "int8"), **options):
        bundle = shutil.copytree(trained_bundle, tmp_path / "bundle")
        edit_json(
            bundle / "manifest.json",
            lambda m: m.update(variants=[v for v in m["variants"] if v["name"] in variants]),
        )
        fault(bundle / file)
        faults.rehash(bundle)
        result = vit_deploy.verify(bundle, **options)
        assert not result.passed
        return result

    return verify


def place(result):
    fault = result.failures[0].fault
    return fault.block, fault.layer


@pytest.mark.parametrize("layer", ["attn.k", "attn.proj", "mlp.fc1"])
def test_one_changed_weight(plant, layer):
    def fault(path):
        faults.change_weights(path, f"blocks.7.{layer}.weight", faults.one_weight(0.5))

    result = plant(fault, variants=["fp32"], against=TRAINED)
    assert place(result) == (7, layer)
    errors = result.failures[0].fault.block_errors
    assert len(errors) == 12
    assert max(errors[:7]) < 1e-5 < min(errors[7:])


@pytest.mark.parametrize("variant", ["fp32", "int8"])
def test_without_the_source_a_sound_variant_shows_the_place(plant, variant):
    def fault(path):
        faults.change_weights(path, "blocks.7.mlp.fc2", np.flipud)

    result = plant(fault, f"{variant}.onnx")
    assert {check.variant for check in result.failures} == {variant}
    assert place(result) == (7, "mlp.fc2")
    assert result.recommendation.startswith("Ship int8:" if variant == "fp32" else "Ship fp32:")


@pytest.mark.parametrize("variant", ["fp32", "int8"])
def test_a_quantized_residual_stream(plant, variant):
    result = plant(lambda path: faults.quantize_residual(path, 4, 2.0), f"{variant}.onnx")
    assert place(result) == (4, "residual stream after the MLP")
    assert "quantized there" in result.failures[0].fault.description


@pytest.mark.parametrize("against", [None, TRAINED])
def test_a_nan(plant, against):
    def fault(path):
        faults.change_weights(path, "blocks.3.attn.v.weight", faults.one_weight(np.nan))

    result = plant(fault, against=against)
    assert place(result) == (3, "attn.v")
    assert "NaN" in result.failures[0].fault.description
    assert np.isnan(result.failures[0].fault.block_errors).tolist() == [False] * 3 + [True] * 9


def test_swapped_channels_in_the_preprocessing(plant):
    result = plant(lambda path: faults.swap_channels(path, 2), "preprocess.onnx", ["int8"])
    assert result.explain() == ["preprocessing: it swaps the red and blue channels"]
    assert result.recommendation.startswith("Do not ship")


def test_swapped_channels_in_a_graph(plant):
    result = plant(lambda path: faults.swap_channels(path, 3), variants=["fp32"], against=TRAINED)
    assert "channels are swapped, BGR" in result.failures[0].fault.description


def test_a_wrong_mean_in_the_preprocessing(tmp_path):
    vit_deploy.export(small_vit(depth=1), tmp_path, input="float", variants="fp32")
    faults.insert_after(
        tmp_path / "preprocess.onnx",
        "image",
        *(("Cast", [], {"to": 1}), ("Add", [np.float32(12)], {}), ("Cast", [], {"to": 2})),
    )
    faults.rehash(tmp_path)
    assert "mean is wrong" in vit_deploy.verify(tmp_path).explain()[0]


def test_a_baked_in_batch(plant):
    [failure] = plant(lambda path: faults.bake_batch(path, 1), "int8.onnx", ["int8"]).failures
    assert failure.variant == "int8"
    assert "batch of 2" in failure.detail


def test_one_flipped_byte(bundle):
    content = bytearray((bundle / "int8.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (bundle / "int8.onnx").write_bytes(content)
    [failure] = vit_deploy.verify(bundle).failures
    assert "int8.onnx does not match its hash" in failure.detail


def test_a_checkpoint_that_was_retrained_from_block_9_on(plant, tmp_path):
    hub = snapshot_download(TRAINED, allow_patterns=["*.json", "*.safetensors"])
    folder = shutil.copytree(hub, tmp_path / "retrained")
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for name in weights:
        if name.startswith(("blocks.9.mlp", "blocks.10.", "blocks.11.", "head.")):
            weights[name] = weights[name] * 1.01
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    result = plant(lambda _: None, variants=["fp32"], against=folder)
    assert [check.name for check in result.failures] == ["source"]
    assert place(result) == (9, "mlp.fc1")

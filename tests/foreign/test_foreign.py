"""ONNX files from PyTorch's own exporter and ONNX Runtime's quantizer."""

import shutil

import numpy as np
import onnx
import pytest
import timm
import torch
from onnxruntime import quantization

import vit_deploy
from benchmarks.stock import stock_export
from tests import faults
from tests.helpers import TIMM_SMALL, hf_vit, randomized, save_hf, write_photos
from vit_deploy.sources.libraries import LibraryModel

EXAMPLE = np.zeros((2, 3, 32, 32), np.float32)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("foreign"), hf_vit(num_hidden_layers=9)
    model.classifier.weight.data *= 4  # KL sees little in logits as flat as random ones
    stock_export(LibraryModel(model).eval(), EXAMPLE, folder / "model.onnx")
    return save_hf(model, folder / "source"), folder / "model.onnx"


@pytest.fixture
def graph(exported, tmp_path):
    return shutil.copyfile(exported[1], tmp_path / "model.onnx")


@pytest.fixture
def failures(exported, graph):
    return lambda: {c.name: c for c in vit_deploy.verify(graph, against=exported[0]).failures}


def layer_weights(path, block, index):
    """The exporter names them val_1, val_2, …; a block has six."""
    graph = onnx.load(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [n.input[1] for n in graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    return names[6 * block + index]


def test_a_faithful_export_passes(exported, cli, tmp_path):
    photos = write_photos(tmp_path, 9)
    outcome = cli("verify", exported[1], "--against", exported[0], "--images", photos)
    assert outcome.code == 0
    assert outcome.out.count("passed") == 5


def test_a_changed_weight(graph, failures):
    faults.change_weights(graph, layer_weights(graph, 7, 5), faults.one_weight(0.5))
    fault = failures()["against PyTorch"].fault
    assert (fault.block, fault.layer) == (7, "mlp.fc2")


def test_swapped_channels(graph, failures):
    faults.swap_channels(graph, 1)
    assert "channels are swapped, BGR" in failures()["against PyTorch"].fault.description


def test_a_wrong_mean(graph, failures):
    shift = (0.5 - np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]) / 0.5
    faults.insert_after(graph, "pixel_values", ("Add", [shift], {}))
    description = failures()["against PyTorch"].fault.description
    assert "with mean 0.485 0.456 0.406 instead of 0.5." in description


def test_a_quantized_residual_stream(graph, failures):
    faults.quantize_residual(graph, 2, 4.0)
    fault = failures()["against PyTorch"].fault
    assert (fault.block, fault.layer) == (2, "residual stream after the MLP")


def test_a_nan(graph, failures):
    faults.change_weights(graph, layer_weights(graph, 5, 4), faults.one_weight(np.nan))
    fault = failures()["against PyTorch"].fault
    assert (fault.block, fault.layer) == (5, "mlp.fc1")
    assert "NaN" in fault.description


@pytest.mark.parametrize("size", [1, 4])
def test_a_batch_size_in_the_input(graph, failures, size):
    faults.bake_batch(graph, size)
    [(name, failure)] = failures().items()
    assert name == "dynamic batch"
    assert f"batch size of {size} is baked into its input" in failure.detail


def test_a_batch_size_hidden_in_a_reshape(graph, failures):
    faults.insert_after(graph, "pixel_values", ("Reshape", [[2, 3, 32, 32]], {}))
    [failure] = failures().values()
    assert "batch size of 2 is baked in" in failure.detail
    assert "planted Reshape" in failure.detail


def test_answers_that_depend_on_the_batch(graph, failures):
    model = onnx.load(graph)
    del model.graph.value_info[:]
    quantization.quantize_dynamic(model, graph, ["MatMul"], per_channel=True, reduce_range=True)
    assert "DynamicQuantizeLinear" in failures()["batch independence"].fault.description


def test_a_recipe_describes_a_bare_checkpoint_with_fused_qkv(tmp_path):
    model = randomized(timm.models.VisionTransformer(**TIMM_SMALL, num_classes=5, init_values=1))
    stock_export(model, EXAMPLE, tmp_path / "model.onnx")
    recipe = tmp_path / "model.toml"
    recipe.write_text('source = "a.pt"\nheads = 4\nmean = 0.5\nstd = 0.5\ncrop = 0.9')
    weights = model.state_dict()
    torch.save(weights, tmp_path / "a.pt")
    assert vit_deploy.verify(tmp_path / "model.onnx", against=recipe).passed
    weights["blocks.1.attn.qkv.weight"][-1] += 1
    weights["blocks.1.attn.qkv.bias"][-1] += 1
    torch.save(weights, tmp_path / "a.pt")
    fault = vit_deploy.verify(tmp_path / "model.onnx", against=recipe).failures[0].fault
    assert (fault.block, fault.layer) == (1, "attn.v")


def test_what_cannot_be_compared_never_passes(graph, exported, cli, tmp_path):
    assert "--against" in cli("verify", graph).err
    other = save_hf(hf_vit(id2label={0: "a", 1: "b"}), tmp_path / "other")
    assert "outputs [1, 5]" in vit_deploy.verify(graph, against=other).failures[0].detail
    graph.write_bytes(graph.read_bytes()[:1000])
    assert cli("verify", graph, "--against", exported[0]).code == 1

import copy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import skimage.data
import timm
import torch
import transformers

import vit_deploy
from tests.helpers import (
    TIMM_SMALL,
    TRAINED,
    TransformerImageClassifier,
    needs_openvino,
    random_pixels,
    randomized,
    relative_error,
    small_vit,
    write_photos,
)
from vit_deploy import graph
from vit_deploy.bundle.parity import Limit, compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.compiler import graphs, variants
from vit_deploy.compiler.imagenet import imagenet_labels


def normalized(pixels):
    return ((torch.as_tensor(pixels) / 255 - 0.5) / 0.5).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def new_pictures(trained_bundle, tmp_path_factory):
    model = vit_deploy.load(trained_bundle)
    files = sorted(write_photos(tmp_path_factory.mktemp("new"), 17, side=300, seed=5).iterdir())
    return np.stack([model.preprocess(file) for file in files])


@pytest.mark.parametrize("batch", [1, 2, 3, 17])
def test_fp32_equals_transformers_and_timm(
    small_bundle, hf_folder, trained_bundle, new_pictures, batch
):
    pixels = random_pixels(batch).numpy()
    with torch.no_grad():
        theirs = transformers.ViTForImageClassification.from_pretrained(hf_folder)
        expected = theirs(normalized(pixels)).logits
        trained = timm.create_model(f"hf-hub:{TRAINED}", pretrained=True).eval()
        expected_trained = trained(normalized(new_pictures[:batch]))
    assert relative_error(vit_deploy.load(small_bundle, "fp32").run(pixels), expected) < 1e-4
    found = vit_deploy.load(trained_bundle, "fp32").run(new_pictures[:batch])
    assert relative_error(found, expected_trained) < 1e-4


def test_int8_is_close_on_new_pictures(trained_bundle, new_pictures):
    exact, int8 = (vit_deploy.load(trained_bundle, v).run(new_pictures) for v in ("fp32", "int8"))
    assert 0 < compare(exact, int8, "classes").kl < 0.01


@pytest.mark.parametrize("variant", ["int8", "int8-fast"])
@pytest.mark.parametrize("backend", ["onnxruntime", pytest.param("openvino", marks=needs_openvino)])
def test_an_image_has_the_same_output_in_any_batch(trained_bundle, new_pictures, variant, backend):
    model = vit_deploy.load(trained_bundle, variant, backend=backend)
    neighbours = np.stack([np.zeros_like(new_pictures[0]), np.full_like(new_pictures[0], 255)])
    together = model.run(np.concatenate([neighbours, new_pictures]))
    alone = np.concatenate([model.run(picture[None]) for picture in new_pictures])
    assert np.isfinite(together).all()
    assert relative_error(together[2:], alone) < 1e-5


@pytest.mark.parametrize("variant", ["int8", "int8-fast"])
def test_no_pair_of_products_can_saturate(trained_bundle, variant):
    model = onnx.load(trained_bundle / f"{variant}.onnx")
    weights = [t for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert len(weights) >= 60
    largest = max(np.abs(onnx.numpy_helper.to_array(t).astype(int)).max() for t in weights)
    assert 2 * 255 * largest <= np.iinfo(np.int16).max


@pytest.mark.parametrize("variant", ["int8", "int8-fast"])
def test_attention_is_fused_for_the_cpu(trained_bundle, variant):
    operators = [node.op_type for node in onnx.load(trained_bundle / f"{variant}.onnx").graph.node]
    assert operators.count("MultiHeadAttention") >= 11


def test_every_graph_is_valid_and_has_a_dynamic_batch(trained_bundle):
    for variant in vit_deploy.inspect(trained_bundle).variants:
        model = onnx.load(trained_bundle / variant.graph)
        onnx.checker.check_model(model, full_check=True)
        for value in (*model.graph.input, *model.graph.output):
            assert value.type.tensor_type.shape.dim[0].dim_param == "batch"


def test_imagenet_names_need_a_model_that_knows_them(trained_bundle):
    [cat] = vit_deploy.load(trained_bundle, "int8").predict([skimage.data.chelsea()])
    assert "cat" in cat[0].label
    outputs = Bundle(trained_bundle).array("probes.pytorch.npy")
    info = timm.data.ImageNetInfo()
    ours = imagenet_labels(outputs)
    assert sum(ours[n] == info.index_to_description(n) for n in range(1000)) >= 998
    assert imagenet_labels(np.roll(outputs, 100, axis=1)) is None


def test_a_bundle_holds_no_path_and_none_of_the_users_images(small_bundle, trained_bundle, photos):
    for file in (*small_bundle.rglob("*.*"), *trained_bundle.rglob("*.*")):
        content = file.read_bytes()
        for private in (str(photos.parent), sys.prefix, vit_deploy.__path__[0], photos.name):
            assert private.encode() not in content, file
    model, probes = (
        vit_deploy.load(trained_bundle),
        Bundle(trained_bundle).array("probes.inputs.npy"),
    )
    for file in photos.iterdir():
        assert not (probes == model.preprocess(file)).all(axis=(1, 2, 3)).any()


def test_the_gates_say_which_images_they_ran_on(small_bundle, trained_bundle):
    assert {v.gate.images for v in vit_deploy.inspect(small_bundle).variants} == {"built-in probes"}
    assert {v.gate.images for v in vit_deploy.inspect(trained_bundle).variants} == {"user images"}


def test_a_sensitive_layer_is_kept_in_float_and_named(tmp_path, cli):
    model = small_vit()
    mlp = model.blocks[1].mlp  # one huge idle neuron leaves the others no precision
    mlp.fc1.bias[0], mlp.fc2.weight[0] = 3000, 0
    mlp.fc2.weight.mul_(3)
    model.readout.head[0].weight.mul_(4)
    [variant] = vit_deploy.export(model, tmp_path / "b", variants="int8").variants
    assert variant.float_layers == ["blocks.1.mlp.fc2"]
    assert "mlp.fc2 of blocks 1" in cli("inspect", tmp_path / "b").out


def test_a_gate_that_cannot_pass_fails_the_export_and_keeps_the_old_bundle(
    bundle, hf_folder, cli, monkeypatch
):
    before = (bundle / "manifest.json").read_bytes()
    monkeypatch.setattr(variants, "gate_limit", lambda *_, **__: Limit(metric="kl", value=1e-11))
    outcome = cli("export", hf_folder, "-o", bundle, "--variants", "int8")
    assert outcome.code == 1
    assert "layers kept in float" in outcome.err
    assert (bundle / "manifest.json").read_bytes() == before
    assert [path.name for path in bundle.parent.iterdir()] == [bundle.name]


def test_a_variant_that_was_not_asked_for_by_name_is_left_out_with_the_reason(tmp_path):
    model = randomized(TransformerImageClassifier()).train()
    before = copy.deepcopy(model.state_dict())
    manifest = vit_deploy.export(model, tmp_path / "b", mean=0.5, std=0.5, target="cpu,gpu")
    assert [variant.name for variant in manifest.variants] == ["int8", "fp32", "gpu-fp16"]
    assert "needs --images" in manifest.left_out["gpu-int8"]
    assert manifest.origin.equal_to == "the module itself"
    assert model.training
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_left_out_variant_is_named_whatever_the_cause(hf_folder, cli, tmp_path, monkeypatch):
    def fail(*_):
        raise vit_deploy.GateError("The exporter failed.")

    monkeypatch.setattr(graphs.gpu_qdq, "write_qdq", fail)
    monkeypatch.setattr(variants, "_MOST_FLOAT", 0)
    outcome = cli("export", hf_folder, "-o", tmp_path / "b", "--target", "cpu,gpu")
    assert "Left out: gpu-int8: The exporter failed." in outcome.out


def test_a_module_that_computes_something_else_is_caught(tmp_path):
    model = randomized(timm.create_model("vit_tiny_patch16_224", **TIMM_SMALL))
    model.blocks[1].attn.scale, model.blocks[1].attn.fused_attn = 1.0, False
    with pytest.raises(vit_deploy.GateError, match="differs from the module itself"):
        vit_deploy.export(model, tmp_path / "b")


def test_the_source_library_is_a_witness_but_is_never_imported(small_bundle, hf_folder):
    assert vit_deploy.inspect(small_bundle).origin.equal_to == "transformers"
    program = (
        "import sys; from vit_deploy.compiler import pipeline;"
        f"pipeline.load_source({str(hf_folder)!r}); pipeline.load_source({TRAINED!r});"
        "sys.exit(bool({'transformers', 'timm'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_embedding_model_with_float_input_and_external_weights(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(graph, "_PROTOBUF_LIMIT", 1000)
    source = small_vit(classes=0, pooling="attention", stem_norm=True, image_size=(24, 40))
    manifest = vit_deploy.export(source, tmp_path / "b", input="float", target="cpu,gpu")
    assert {variant.weights for variant in manifest.variants} == {
        f"{name}.weights" for name in ("fp32", "gpu-fp16", *graphs.GRIDS)
    }
    model = vit_deploy.load(tmp_path / "b", "fp32")
    picture = random_pixels(1, source.config)
    assert np.allclose(model.preprocess(picture[0].numpy()), normalized(picture)[0], atol=1e-6)
    assert relative_error(model.predict([picture[0].numpy()]), source(picture)) < 1e-4
    assert vit_deploy.verify(tmp_path / "b").passed
    file = next(write_photos(tmp_path / "photos", 1).iterdir())
    assert '"embedding": [' in cli("predict", tmp_path / "b", file, "--json", "-").out


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["large", "huge"])
def test_the_largest_models_fit_in_16_gb(preset, tmp_path):
    import resource

    command = [sys.executable, "-m", "vit_deploy"]
    subprocess.run(
        [*command, "export", preset, "--random-weights", "--target", "cpu", "-o", tmp_path],
        check=True,
    )
    subprocess.run([*command, "verify", tmp_path], check=True)
    subprocess.run([*command, "bench", tmp_path, "--rounds", "2"], check=True)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 16e6  # kilobytes

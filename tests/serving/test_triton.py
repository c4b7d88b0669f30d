import numpy as np
import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

import vit_deploy
from tests.helpers import NAMES, photo, small_vit

TYPES = {schema.TYPE_UINT8: "tensor(uint8)", schema.TYPE_FP32: "tensor(float)"}


def configs(repository):
    return {
        folder.name: text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())
        for folder in repository.iterdir()
    }


def run_ensemble(repository, name, image):
    """As Triton does: a tensor gains a batch axis where it enters a model that batches."""
    models = configs(repository)
    ensemble = models[name]
    tensors = {ensemble.input[0].name: image}
    for step in ensemble.ensemble_scheduling.step:
        config = models[step.model_name]
        assert (config.name, config.backend) == (step.model_name, "onnxruntime")
        session = onnxruntime.InferenceSession(repository / step.model_name / "1/model.onnx")
        batch = [-1] if config.max_batch_size else []
        declared = [*config.input, *config.output]
        for said, real in zip(declared, session.get_inputs() + session.get_outputs(), strict=True):
            shape = [side if isinstance(side, int) else -1 for side in real.shape]
            assert (said.name, TYPES[said.data_type]) == (real.name, real.type)
            assert [*batch, *said.dims] == shape
        feeds = {k: tensors[v][None] if batch else tensors[v] for k, v in step.input_map.items()}
        outputs = session.run(list(step.output_map), feeds)
        tensors |= zip(step.output_map.values(), outputs, strict=True)
    assert list(tensors[ensemble.output[0].name].shape) == ensemble.output[0].dims
    return tensors[ensemble.output[0].name]


def assert_serves(bundle, repository, name="vit"):
    model, image = vit_deploy.load(bundle), np.asarray(photo(70, 50))
    expected = model.run(model.preprocess(image)[None])
    np.testing.assert_allclose(run_ensemble(repository, name, image), expected, atol=1e-5)


def test_the_ensemble_gives_the_bundles_answers(small_bundle, cli, tmp_path):
    assert cli("triton", small_bundle, "-o", tmp_path).code == 0
    assert_serves(small_bundle, tmp_path)
    config = configs(tmp_path)["vit_model"]
    assert config.HasField("dynamic_batching")
    labels = tmp_path / "vit_model" / config.output[0].label_filename
    assert labels.read_text("utf-8").splitlines() == NAMES


def test_float_inputs_and_embeddings(tmp_path):
    vit_deploy.export(small_vit(depth=1, classes=0), tmp_path / "b", input="float", variants="fp32")
    vit_deploy.write_triton_repository(tmp_path / "b", tmp_path / "models", name="embed")
    assert_serves(tmp_path / "b", tmp_path / "models", "embed")


def test_other_models_are_never_overwritten(small_bundle, cli, tmp_path):
    (tmp_path / "vit_model").mkdir()
    assert "--name" in cli("triton", small_bundle, "-o", tmp_path).err
    assert cli("triton", small_bundle, "-o", tmp_path, "--name", "../x").code == 2
    assert cli("triton", small_bundle, "-o", tmp_path, "--name", "b").code == 0
    assert {p.name for p in tmp_path.iterdir()} == {"vit_model", "b", "b_model", "b_preprocess"}


def test_a_gpu_variant_gets_an_engine_that_passed_its_probes(bundle, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    from tests.runtime.doubles import install_doubles

    def write(name):
        vit_deploy.write_triton_repository(bundle, tmp_path / name, variant="gpu-fp16")

    with pytest.raises(vit_deploy.UnavailableError, match="tensorrt-rtx"):
        write("rtx")
    gpu = install_doubles(monkeypatch, "tensorrt")
    write("good")
    config = configs(tmp_path / "good")["vit_model"]
    assert (config.backend, config.max_batch_size) == ("tensorrt", 8)
    [engine] = bundle.glob("engines/*.engine")
    assert (tmp_path / "good/vit_model/1/model.plan").read_bytes() == engine.read_bytes()
    gpu.distort = np.negative
    with pytest.raises(vit_deploy.GateError):
        write("bad")
    assert not (tmp_path / "bad").exists()

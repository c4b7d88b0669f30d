import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vit_deploy
from tests.faults import change_weights, rehash
from tests.helpers import (
    edit_json,
    needs_openvino,
    photo,
    random_pixels,
    small_vit,
    write_photos,
)
from vit_deploy.bundle.parity import compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure import slowdown
from vit_deploy.measure.profile import profile_variant
from vit_deploy.runtime.backends import openvino
from vit_deploy.runtime.backends.openvino import OpenVino

pytestmark = needs_openvino


@pytest.fixture
def vnni(monkeypatch):
    monkeypatch.setattr(openvino, "has_vnni", lambda: True)


def backend_of(*arguments, **options):
    return vit_deploy.load(*arguments, **options).backend.name


def test_it_is_the_default_only_with_vnni_for_a_variant_that_passed_on_it(
    bundle, vnni, monkeypatch
):
    assert backend_of(bundle) == "openvino"
    assert backend_of(bundle, backend="onnxruntime") == "onnxruntime"
    assert backend_of(bundle, "fp32") == backend_of(bundle, "gpu-fp16") == "onnxruntime"
    assert backend_of(Path(__file__).parents[1] / "bundle/format-2") == "onnxruntime"
    monkeypatch.setattr(openvino, "has_vnni", lambda: False)
    assert backend_of(bundle) == "onnxruntime"
    assert backend_of(bundle, backend="openvino") == "openvino"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_vnni_is_found_as_the_kernel_finds_it():
    assert openvino.has_vnni() == ("avx512_vnni" in Path("/proc/cpuinfo").read_text().split())


def test_an_old_release_is_passed_over_unless_it_is_asked_for(bundle, vnni, monkeypatch):
    monkeypatch.setattr(openvino, "_OLDEST", (9999, 1))
    assert backend_of(bundle) == "onnxruntime"
    with pytest.raises(vit_deploy.UnavailableError, match=r"vit-deploy\[openvino\]|\.\[openvino\]"):
        vit_deploy.load(bundle, backend="openvino")
    assert vit_deploy.verify(bundle).passed
    assert not vit_deploy.verify(bundle, require=["openvino"]).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--backend openvino --variant fp32", "fp32 has not passed its gate on openvino"),
        ("--backend tensorrt", "is for the device cuda"),
        ("--backend vino", "Choose from onnxruntime, openvino"),
    ],
)
def test_a_backend_that_cannot_serve_is_refused(small_bundle, cli, options, message):
    outcome = cli("predict", small_bundle, "a.jpg", *options.split())
    assert (outcome.code, message in outcome.err) == (2, True)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_the_command_gives_the_answers_of_the_backend_that_it_names(small_bundle, backend):
    file = small_bundle / "probes.first.png"
    command = [sys.executable, "-m", "vit_deploy", "predict", small_bundle, file]
    line = subprocess.check_output([*command, "--backend", backend, "--json", "-"])
    [row] = vit_deploy.load(small_bundle, backend=backend).predict_files([file])
    assert json.loads(line) == row.as_json()


@pytest.mark.parametrize("variant", ["int8", "int8-fast"])
def test_it_is_about_as_close_to_fp32_as_onnx_runtime(trained_bundle, variant, tmp_path):
    exact = vit_deploy.load(trained_bundle, "fp32")
    files = sorted(write_photos(tmp_path, 48, side=256, seed=7).iterdir())
    pixels = np.stack(list(map(exact.preprocess, files)))
    reference = exact.run(pixels)
    ours, theirs = (
        (vit_deploy.load(trained_bundle, variant, backend=name).run(pixels) - reference).std()
        for name in ("openvino", "onnxruntime")
    )
    assert ours < 1.2 * theirs


def test_merging_tells_apart_more_tokens_than_bf16_can_count(tmp_path):
    model = small_vit(classes=0, pooling="mean", image_size=(96, 96))
    options = {"min_cosine": 0.9, "schedule": {"tokens": {0: 520}}, "variants": "int8-fast"}
    images = write_photos(tmp_path / "photos", 64)
    [variant] = vit_deploy.export(model, tmp_path / "b", images=images, **options).variants
    assert 1 - variant.openvino.parity.mean_cosine < 3 * (1 - variant.gate.parity.mean_cosine)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_any_batch_on_any_threads_gives_each_image_its_own_output(small_bundle, threads):
    model = vit_deploy.load(small_bundle, threads=threads, backend="openvino")
    pixels = random_pixels(19).numpy()
    alone = np.concatenate([model.run(image[None]) for image in pixels])
    for size in (2, 7, 8, 9, 16, 19):
        np.testing.assert_allclose(model.run(pixels[:size]), alone[:size], atol=1e-5)


def test_a_loaded_model_needs_its_files_no_more_and_a_closed_one_says_so(bundle):
    with vit_deploy.load(bundle, backend="openvino") as model:
        shutil.rmtree(bundle)
        assert len(model.predict([photo(40, 40)] * 8)) == 8
    with pytest.raises(vit_deploy.InputError, match="closed"):
        model.predict([photo(40, 40)])


FORKING = """
import multiprocessing, sys, numpy, vit_deploy
from vit_deploy.runtime.backends import openvino

openvino.has_vnni = lambda: True
model = vit_deploy.load(sys.argv[1], threads=2)
pixels = numpy.load(sys.argv[1] + "/probes.inputs.npy")
expected = model.run(pixels)

def work():
    numpy.testing.assert_allclose(model.run(pixels), expected, atol=1e-5)
    try:
        vit_deploy.load(sys.argv[1], backend="openvino")
    except vit_deploy.UnavailableError as error:
        return vit_deploy.load(sys.argv[1]).backend.name, str(error)

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(model.backend.name, *pool.apply_async(work).get(60))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_worker_gets_answers_and_never_hangs(small_bundle):
    line = subprocess.check_output([sys.executable, "-c", FORKING, small_bundle], text=True)
    assert line.startswith("openvino onnxruntime OpenVINO cannot load in a fork")


def test_what_was_gated_in_fp32_never_runs_in_bf16(bundle):
    edit_json(bundle / "manifest.json", lambda m: m["variants"][0]["openvino"].update(bf16=False))
    backend = vit_deploy.load(bundle, backend="openvino").backend
    nodes = backend.executed_graph(random_pixels(1).numpy()).get_ops()
    types = {value.element_type.get_type_name() for node in nodes for value in node.outputs()}
    assert "f32" in types
    assert "bf16" not in types


def test_wrong_answers_are_refused_on_load(bundle, vnni):
    change_weights(bundle / "int8.onnx", "readout.head.0.weight", np.negative)
    rehash(bundle)
    with pytest.raises(vit_deploy.GateError, match="refused on openvino"):
        vit_deploy.load(bundle)


def miscompile(monkeypatch):
    run = OpenVino.run
    monkeypatch.setattr(OpenVino, "run", lambda *arguments: -run(*arguments))


def test_verify_names_the_backend_that_is_wrong(small_bundle, monkeypatch):
    miscompile(monkeypatch)
    failures = vit_deploy.verify(small_bundle).failures
    assert {(check.variant, check.backend) for check in failures} == {("int8", "openvino")}


def test_a_variant_that_misses_its_gate_there_ships_for_onnx_runtime_alone(
    tmp_path, vnni, monkeypatch, capfd
):
    miscompile(monkeypatch)
    [variant] = vit_deploy.export(small_vit(), tmp_path, variants="int8").variants
    assert "will run only on ONNX Runtime" in capfd.readouterr().err
    assert variant.openvino is None
    assert backend_of(tmp_path) == "onnxruntime"


def test_the_recorded_gate_is_of_its_own_outputs(small_bundle):
    bundle = Bundle(small_bundle)
    outputs = vit_deploy.load(small_bundle, backend="openvino").run(bundle.probe_batch(16))
    found = compare(bundle.array("probes.pytorch.npy"), outputs, "classes")
    assert bundle.variant("int8").openvino.parity.kl == pytest.approx(found.kl, rel=1e-3)


def test_its_profile_has_the_stages_of_onnx_runtimes(trained_bundle):
    bundle = Bundle(trained_bundle)
    ours, theirs = (
        profile_variant(bundle, bundle.variant("int8-fast"), name, 1, 1)
        for name in ("openvino", "onnxruntime")
    )
    assert list(ours.stages) == [stage for stage in theirs.stages if stage != "readout"]
    assert "FullyConnected" in ours.operators


def test_the_latency_gate_sees_a_bundle_that_lost_the_backend(
    bundle, small_bundle, vnni, monkeypatch
):
    seconds = {"openvino": 1.0, "onnxruntime": 1.3}
    monkeypatch.setattr(slowdown, "model_timer", lambda m, *_: lambda: seconds[m.backend.name])
    edit_json(bundle / "manifest.json", lambda m: m["variants"][0].update(openvino=None))
    options = {"variants": ["int8"], "rounds": 1}
    assert not vit_deploy.compare_speed(bundle, small_bundle, **options).passed
    assert vit_deploy.compare_speed(bundle, small_bundle, backend="onnxruntime", **options).passed


@pytest.mark.parametrize(
    ("program", "reports"),
    [
        ("import openvino", True),
        ("import sys, vit_deploy; vit_deploy.load(sys.argv[1], backend='openvino')", False),
    ],
)
def test_it_never_reports_its_use(small_bundle, tmp_path, program, reports):
    """A stand-in for the telemetry package ends the program at its first import."""
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(77)")
    result = subprocess.run([sys.executable, "-c", program, small_bundle], cwd=tmp_path)
    assert result.returncode == (77 if reports else 0)

"""The TensorRT runtime: against strict doubles and, with `make test-gpu`, on a real GPU."""

import gc
import inspect
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vit_deploy
from tests.helpers import edit_json, random_pixels, relative_error
from vit_deploy.bundle.reader import fingerprint
from vit_deploy.runtime.gpu.cuda import Cuda

pytest.importorskip("tensorrt_rtx")
from tests.runtime import doubles
from tests.runtime.real_cuda import install_on_real_cuda

LIBRARIES = ["tensorrt", "tensorrt_rtx"]
REAL = ["real-cuda", "real-tensorrt"]


def has_gpu():
    try:
        return bool(Cuda())
    except vit_deploy.UnavailableError:
        return False


@pytest.fixture(params=LIBRARIES)
def double(request, monkeypatch):
    gpu = doubles.install_doubles(monkeypatch, request.param)
    yield gpu
    gc.collect()
    assert gpu.live == {}


@pytest.fixture(params=[*LIBRARIES, *(pytest.param(r, marks=pytest.mark.gpu) for r in REAL)])
def any_gpu(request, monkeypatch):
    if request.param in LIBRARIES:
        doubles.install_doubles(monkeypatch, request.param)
    elif not has_gpu():
        pytest.skip("there is no NVIDIA GPU")
    elif request.param == "real-cuda":
        install_on_real_cuda(monkeypatch, "tensorrt")


def load(bundle, variant="gpu-fp16"):
    return vit_deploy.load(bundle, variant, device="cuda")


@pytest.mark.usefixtures("any_gpu")
class TestOnAnyGpu:
    def test_batches_within_and_above_the_profile(self, bundle):
        exact = vit_deploy.load(bundle, "fp32")
        batches = [
            random_pixels(size, seed=seed).numpy() for seed, size in enumerate([8, 3, 1, 19, 8])
        ]
        with load(bundle) as model:
            assert model.backend.max_batch == 8
            results = [model.run(batch) for batch in batches]
        for batch, found in zip(batches, results, strict=True):
            assert relative_error(found, exact.run(batch)) < 0.01

    def test_threads_share_one_engine(self, bundle):
        batches = [random_pixels(1 + n % 11, seed=n).numpy() for n in range(32)]
        with load(bundle) as model, ThreadPoolExecutor(8) as pool:
            for batch, found in zip(batches, pool.map(model.run, batches), strict=True):
                assert np.array_equal(found, model.run(batch))

    def test_an_engine_of_another_graph_is_not_loaded(self, bundle):
        load(bundle).close()
        graph = bundle / "gpu-fp16.onnx"
        graph.write_bytes(graph.read_bytes() + b"\x32\x01x")  # a doc string
        edit_json(
            bundle / "manifest.json",
            lambda m: m["files"].update({graph.name: dict(fingerprint(graph))}),
        )
        load(bundle).close()
        assert len(list(bundle.glob("engines/gpu-fp16.*.engine"))) == 2

    def test_a_damaged_engine_is_an_error(self, bundle):
        [engine] = vit_deploy.build_engines(bundle, variants=["gpu-fp16"])
        engine.write_bytes(b"\xff" * 100)
        with pytest.raises(vit_deploy.DeviceError, match="vit-deploy engine"):
            load(bundle)

    def test_a_closed_model_refuses_to_run(self, bundle):
        with load(bundle) as model:
            pass
        with pytest.raises(vit_deploy.InputError, match="closed"):
            model.run(random_pixels(1).numpy())

    def test_verify_and_bench_cover_tensorrt(self, bundle):
        assert vit_deploy.verify(bundle, require=["tensorrt"]).passed
        result = vit_deploy.bench(bundle, batch=3, rounds=1, require=["tensorrt"])
        assert {"gpu-fp16", "gpu-int8"} <= {
            r.variant for r in result.results if r.backend == "tensorrt"
        }
        assert any("CUDA events without copies" in note for note in result.notes)


@pytest.mark.gpu
@pytest.mark.skipif(not has_gpu(), reason="there is no NVIDIA GPU")
def test_trained_engines_pass_their_gates(trained_bundle, photos):
    assert vit_deploy.verify(trained_bundle, images=photos, require=["tensorrt"]).passed


def test_an_engine_is_reused_until_anything_it_depends_on_changes(bundle, double):
    for change in (None, None, "architecture", "version"):
        if change == "architecture":
            double.architecture = 120
        if change == "version":
            (sys.modules["tensorrt"] or sys.modules["tensorrt_rtx"]).__version__ = "11.1.0"
        load(bundle).close()
    assert double.builds == [8, 8, 8]
    vit_deploy.build_engines(bundle, variants=["gpu-fp16"], max_batch=16)
    with load(bundle) as model:
        assert model.backend.max_batch == 16


def test_large_batches_are_split_and_timed_by_events(bundle, double):
    with load(bundle) as model:
        model.run(random_pixels(19).numpy())
        double.batches.clear()
        assert model.backend.device_seconds(random_pixels(19).numpy()) == pytest.approx(0.019)
    assert double.batches == [8, 8, 3]


@pytest.mark.parametrize(
    "distort", [lambda outputs: outputs * np.nan, lambda outputs: outputs[:, ::-1].copy()]
)
def test_a_miscompiled_engine_is_refused(bundle, double, distort):
    double.distort = distort
    with pytest.raises(vit_deploy.GateError, match="engine for gpu-fp16 is refused"):
        load(bundle)
    assert double.live == {}
    assert not vit_deploy.verify(bundle).passed


def test_each_failing_cuda_call_is_reported_and_leaks_nothing(bundle, double):
    with load(bundle) as model:
        model.backend.device_seconds(random_pixels(1).numpy())
    assert double.live == {}
    ending = re.compile("Free|Destroy|EndCapture|Synchronize")  # after these, nothing can be freed
    for name in sorted(name for name in double.calls if not ending.search(name)):
        double.failing = name
        with (
            pytest.raises(vit_deploy.VitDeployError, match=f"{name} failed"),
            load(bundle) as model,
        ):
            model.backend.device_seconds(random_pixels(1).numpy())
        assert double.live == {}, name


def test_the_default_is_the_fastest_variant_that_the_gpu_runs(bundle, double):
    for double.architecture, expected in ((89, "gpu-fp8"), (86, "gpu-int8")):
        with load(bundle, None) as model:
            assert model.variant == expected
    with pytest.raises(vit_deploy.UnavailableError, match="needs sm89"):
        load(bundle, "gpu-fp8")


def test_an_export_succeeds_on_a_gpu_that_tensorrt_rtx_refuses(
    hf_folder, tmp_path, monkeypatch, cli
):
    doubles.install_doubles(monkeypatch, "tensorrt_rtx")
    monkeypatch.setattr(doubles.IBuilderConfig, "set_compute_capability", lambda *_: False)
    outcome = cli("export", hf_folder, "-o", tmp_path / "bundle", "--variants", "gpu-fp16")
    assert outcome.code == 0
    assert re.search("No engines were built.*not this GPU", outcome.err)
    assert cli("verify", tmp_path / "bundle").code == 0
    assert cli("verify", tmp_path / "bundle", "--require", "tensorrt").code == 1


def test_the_timing_cache_is_kept_and_a_foreign_one_is_replaced(bundle, monkeypatch):
    doubles.install_doubles(monkeypatch, "tensorrt")
    vit_deploy.build_engines(bundle)
    [cache] = bundle.glob("engines/*.timing")
    assert cache.read_bytes() == b"+++"
    cache.write_bytes(b"another driver")
    vit_deploy.build_engines(bundle, variants=["gpu-fp16"])
    assert cache.read_bytes() == b"+"


def test_the_gpu_benchmark_runs_beside_the_stock_export(bundle, hf_folder, monkeypatch):
    from benchmarks import gpu_peers

    doubles.install_doubles(monkeypatch, "tensorrt")
    rows = [line.split(" | ") for line in gpu_peers.measure(bundle, hf_folder, 4, 1)[4:]]
    assert len(rows) == 4
    assert all(float(row[-1].strip(" |")) > 0.98 for row in rows)


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_without_a_gpu_nothing_runs_quietly_on_the_cpu(bundle, cli):
    outcome = cli("predict", bundle, "any.jpg", "--device", "cuda")
    assert outcome.code == 2
    assert "no usable NVIDIA GPU" in outcome.err
    skipped = cli("verify", bundle)
    assert skipped.code == 0
    assert re.search(r"tensorrt.*skipped.*no usable NVIDIA GPU", skipped.out)
    assert cli("verify", bundle, "--require", "tensorrt").code == 1
    assert cli("bench", bundle, "--require", "tensorrt").code == 1


def test_the_cuda_double_has_the_real_signatures():
    for name, method in vars(doubles.CudaRuntime).items():
        if name.startswith("cuda"):
            real = inspect.signature(getattr(doubles.real_cuda, name))
            assert list(real.parameters) == list(inspect.signature(method).parameters)[1:], name
    assert {"name", "major", "minor"} <= set(dir(doubles.real_cuda.cudaDeviceProp))


@pytest.mark.parametrize("kind", doubles.TENSORRT_CLASSES)
def test_the_tensorrt_double_has_the_real_signatures(kind):
    real_kind = getattr(doubles.real_trt, kind.__name__)
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        real = getattr(real_kind, name)
        if inspect.isfunction(member):  # pybind11 writes each overload's signature in the docstring
            overloads = re.findall(rf"{name}\((self.*)\) ->", real.__doc__)
            expected = list(inspect.signature(member).parameters)
            assert expected in [re.findall(r"(?:^|, )(\w+): ", each) for each in overloads], name

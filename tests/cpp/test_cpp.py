"""The C++ library against the Python runtime. `make test-cpp` builds it, plain and with ASan."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vit_deploy
from tests.faults import change_weights, rehash, swap_channels
from tests.helpers import edit_json, needs_openvino, small_vit, write_photos
from tests.pictures import readable_files, unreadable_files, write_files
from vit_deploy.bundle.manifest import FORMAT_VERSION
from vit_deploy.bundle.parity import compare
from vit_deploy.bundle.reader import Bundle

pytestmark = pytest.mark.cpp
ROOT = Path(__file__).parents[2]
PLAIN = ROOT / "build/cpp"
KNOWN_LEAKS = Path(__file__).with_name("known_leaks.txt")


def run(*command, code=0):
    leaks = {"LSAN_OPTIONS": f"suppressions='{KNOWN_LEAKS}':print_suppressions=0"}
    result = subprocess.run(list(map(str, command)), capture_output=True, env=os.environ | leaks)
    result.stderr = result.stderr.decode(errors="replace")
    assert result.returncode == code, result.stderr
    assert "Sanitizer" not in result.stderr
    return result


@pytest.fixture(params=["cpp", "cpp-asan"])
def build(request):
    return ROOT / "build" / request.param


@pytest.fixture
def predict(build):
    return lambda *arguments, code=0: run(build / "vit-predict", *arguments, code=code)


@pytest.fixture
def check(build):
    return lambda *arguments, code=0: run(build / "vit-checks", *arguments, code=code)


def assert_same_lines(found, expected):
    """The same text, but for the last digits of the numbers."""
    number = r"-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e[-+]\d+"
    assert re.sub(number, "#", found) == re.sub(number, "#", expected)
    ours, theirs = (np.array(re.findall(number, text), float) for text in (found, expected))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_folder_gives_the_lines_that_python_gives(predict, small_bundle, cli, tmp_path):
    folder = write_photos(tmp_path / 'a "folder"', 11)
    write_photos(folder / "0005 inside", 2)
    write_photos(folder / ".hidden", 1)
    write_files(folder / "bad", unreadable_files())
    (folder / "loop").symlink_to(folder)
    (folder / "gone.jpg").symlink_to("nowhere")
    (tmp_path / "empty").mkdir()
    shutil.copy(folder / "0001.jpg", folder / "fotó 写真 🐈.JPG")
    for litter in (".DS_Store", "._0001.jpg", "Thumbs.db"):
        (folder / litter).write_bytes(b"litter")
    arguments = [small_bundle, folder, "missing.jpg", tmp_path / "empty", "--variant", "fp32"]
    expected = cli("predict", *arguments, "--top-k", "3", "--json", "-")
    found = predict(*arguments, "--top-k", "3", code=expected.code)
    assert_same_lines(found.stdout.decode(), expected.out)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"classes": 0}, {"input": "float"}),
        ({"channels": 1}, {"output_kind": "multilabel"}),
        ({"image_size": (16, 32)}, {"output_kind": "regression"}),
    ],
)
def test_every_kind_of_input_and_output(model, options, cli, tmp_path):
    vit_deploy.export(small_vit(depth=1, **model), tmp_path / "b", variants="fp32", **options)
    arguments = [tmp_path / "b", write_photos(tmp_path / "photos", 2)]
    for build in ("cpp", "cpp-asan"):
        found = run(ROOT / "build" / build / "vit-predict", *arguments, "--self-test")
        assert_same_lines(found.stdout.decode(), cli("predict", *arguments, "--json", "-").out)


def parity_with_python(build, bundle, name, backend, photos, folder):
    model = vit_deploy.load(bundle, name, backend=backend)
    pixels = np.stack([model.preprocess(file) for file in sorted(photos.iterdir())[:11]])
    files = write_files(folder, {str(n): (each.tobytes(), None) for n, each in enumerate(pixels)})
    found = run(build / "vit-checks", "outputs", bundle, name, backend, *files).stdout
    return compare(model.run(pixels), np.frombuffer(found, np.float32).reshape(11, -1), "classes")


@pytest.mark.parametrize("name", ["fp32", "int8", "int8-fast"])
def test_identical_pixels_give_the_same_outputs(
    build, predict, trained_bundle, photos, name, tmp_path
):
    parity = parity_with_python(build, trained_bundle, name, "onnxruntime", photos, tmp_path)
    assert Bundle(trained_bundle).variant(name).tolerance.holds(parity)
    assert name != "fp32" or parity.largest_error < 1e-3
    assert "passed" in predict(trained_bundle, "--self-test", "--variant", name).stderr


@needs_openvino
@pytest.mark.parametrize("bf16", [True, False])
def test_openvino_gives_exactly_what_it_gives_in_python(trained_bundle, photos, bf16, tmp_path):
    bundle = shutil.copytree(trained_bundle, tmp_path / "bundle")
    edit_json(bundle / "manifest.json", lambda m: m["variants"][0]["openvino"].update(bf16=bf16))
    parity = parity_with_python(PLAIN, bundle, "int8-fast", "openvino", photos, tmp_path)
    assert parity.largest_error == 0


@needs_openvino
def test_openvino_is_chosen_as_in_python_and_only_where_it_is_proved(bundle):
    with_it, without = ([ROOT / "build" / b / "vit-predict", bundle] for b in ("cpp", "cpp-asan"))
    chosen = vit_deploy.load(bundle).backend.name
    assert f"on {chosen}." in run(*with_it, "--self-test").stderr
    assert "on onnxruntime." in run(*without, "--self-test").stderr
    wanted = [bundle / "probes.first.png", "--backend", "openvino"]
    assert "built without OpenVINO" in run(*without, *wanted, code=2).stderr
    assert "has not passed its gate" in run(*with_it, *wanted, "--variant", "fp32", code=2).stderr
    change_weights(bundle / "int8.onnx", "readout.head.0.weight", np.negative)
    rehash(bundle)
    refused = run(*with_it, *wanted, code=1)
    assert ("misses its self-test" in refused.stderr, refused.stdout) == (True, b"")


@needs_openvino
def test_a_fork_gets_answers_and_never_hangs(small_bundle):
    run(PLAIN / "vit-checks", "forked", small_bundle)


def test_every_format_gives_the_pixels_that_python_gives(check, trained_bundle, tmp_path):
    files, model = write_files(tmp_path, readable_files()), vit_deploy.load(trained_bundle)
    found = np.frombuffer(check("pixels", trained_bundle, *files).stdout, np.uint8)
    for file, pixels in zip(files, found.reshape(-1, 224, 224, 3), strict=True):
        assert np.abs(pixels.astype(int) - model.preprocess(file)).mean() <= 1, file.name


@pytest.mark.parametrize("name", ["kinds_of_input", "bad_input", "eight_threads"])
def test_the_api(check, name, small_bundle, tmp_path):
    [file] = write_photos(tmp_path, 1).iterdir()
    check(name, small_bundle, file)


def test_memory_is_flat_over_mixed_batches(small_bundle):
    resident = list(map(int, run(PLAIN / "vit-checks", "memory", small_bundle).stdout.split()))
    assert max(resident) - resident[0] < 2e6


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"fs/cgroup/cpu.max": "max 100000"}, None),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "90", "fs/cgroup/cpu/cpu.cfs_period_us": "100"}, 1),
        ({f"devices/system/cpu/cpu{n}/topology/thread_siblings_list": "0-1" for n in (0, 1)}, 1),
    ],
)
def test_the_default_thread_count(check, build, files, limit, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    cores = os.sched_getaffinity(0)
    assert int(check("threads", tmp_path).stdout) == (limit or len(cores))
    assert (
        run("taskset", "-c", min(cores), build / "vit-checks", "threads", tmp_path).stdout == b"1"
    )


def outside(manifest):
    manifest["files"]["../int8.onnx"] = manifest["files"]["int8.onnx"]
    manifest["variants"][0]["graph"] = "../int8.onnx"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "Upgrade vit-deploy"),
        ({"format": "other"}, "not a bundle"),
        ({"input": None}, "damaged"),
        (outside, "not a plain file name"),
        (lambda m: m["files"]["int8.onnx"].update(sha256="0"), "does not match its hash"),
        (lambda m: m["files"].pop("preprocess.onnx"), "no hash"),
        (lambda m: m["output"].update(size=4), "damaged"),
    ],
)
def test_a_bad_bundle_is_refused(predict, bundle, change, cause):
    shutil.copy(bundle / "int8.onnx", bundle.parent)
    edit_json(bundle / "manifest.json", change)
    assert cause in predict(bundle, "--self-test", code=2).stderr


@pytest.mark.parametrize("seed", range(6))
def test_damage_is_named_whatever_onnx_runtime_makes_of_it(predict, bundle, seed):
    content = bytearray((bundle / "int8.onnx").read_bytes())
    place = np.random.default_rng(seed).integers(len(content) // (1 + seed))
    content[place] ^= 0xFF
    (bundle / "int8.onnx").write_bytes(content if seed else content[:place])
    assert "does not match its hash" in predict(bundle, "--self-test", code=2).stderr


def test_bad_options_are_named(predict, small_bundle, tmp_path):
    assert "not a bundle" in predict(tmp_path, "a.jpg", code=2).stderr
    assert "choose from int8" in predict(small_bundle, "a.jpg", "--variant", "x", code=2).stderr
    assert "no backend 'x'" in predict(small_bundle, "a.jpg", "--backend", "x", code=2).stderr
    assert "--top-k takes" in predict(small_bundle, "a.jpg", "--top-k", "0", code=2).stderr


@pytest.mark.parametrize("change", [np.negative, lambda weight: weight * np.nan])
def test_wrong_answers_fail_the_self_test(predict, bundle, change):
    change_weights(bundle / "int8.onnx", "readout.head.0.weight", change)
    rehash(bundle)
    assert "misses its self-test" in predict(bundle, "--self-test", code=1).stderr


def test_wrong_pixels_fail_the_self_test(predict, bundle):
    swap_channels(bundle / "preprocess.onnx", axis=2)
    rehash(bundle)
    assert "preprocessing" in predict(bundle, "--self-test", code=1).stderr


def test_a_gpu_is_never_quietly_a_cpu(predict, small_bundle):
    result = predict(small_bundle, "--self-test", "--device", "cuda", code=2)
    assert "no TensorRT provider" in result.stderr


def test_the_engine_key_holds_all_that_an_engine_depends_on(check, bundle):
    def options(variant="gpu-fp16", architecture=89, version=101300):
        lines = check("provider", bundle, variant, architecture, version).stdout.decode()
        return dict(line.split("=", 1) for line in lines.splitlines())

    keys = [options(), options(architecture=86), options(version=110000), options("gpu-int8")]
    assert keys[0]["trt_profile_max_shapes"] == "pixels:8x32x32x3"
    edit_json(bundle / "manifest.json", {"max_batch": 4})
    keys.append(options())
    change_weights(bundle / "gpu-fp16.onnx", None, np.negative)
    rehash(bundle)
    keys.append(options())
    assert len({each["trt_engine_cache_path"] for each in keys}) == len(keys)
    assert "/gpu-int8." in options("", architecture=86)["trt_engine_cache_path"]
    assert "needs sm89" in check("provider", bundle, "gpu-fp8", 86, 1, code=1).stderr


def test_it_times_itself(predict, small_bundle, tmp_path):
    timings = json.loads(predict(small_bundle, write_photos(tmp_path, 2), "--time", 3).stderr)
    assert list(timings) == ["load_ms", "images_per_second", "model_ms", "file_to_answer_ms"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_bundle_of_each_format_opens(predict, version):
    assert "passed" in predict(ROOT / f"tests/bundle/format-{version}", "--self-test").stderr


@pytest.mark.parametrize("layout", ["as built", "Microsoft's tarball"])
def test_an_outside_project_builds_against_the_installed_package(layout, small_bundle, tmp_path):
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (PLAIN / "CMakeCache.txt").read_text(), re.M))
    run("cmake", "--install", PLAIN, "--prefix", tmp_path / "prefix")
    settings = [f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'};{cache.get('CMAKE_PREFIX_PATH', '')}"]
    root = tmp_path / "onnxruntime-linux-x64"
    if layout != "as built":
        shutil.copytree(cache["ONNXRUNTIME_INCLUDE_DIR"], root / "include")
        (root / "lib").symlink_to(Path(cache["ONNXRUNTIME_LIBRARY"]).parent)
        settings.append(f"-DONNXRUNTIME_ROOT={root}")
    project = shutil.copytree(ROOT / "runtimes/cpp/example", tmp_path / "project")
    run("cmake", "-S", project, "-B", project / "build", *settings)
    run("cmake", "--build", project / "build")
    found = f"ONNXRUNTIME_INCLUDE_DIR:PATH={root}/include\n"
    assert (found in (project / "build/CMakeCache.txt").read_text()) == root.exists()

    [file] = write_photos(tmp_path / "photos", 1).iterdir()
    best = run(project / "build/classify", small_bundle, file).stdout.decode().splitlines()[0]
    assert best.split(" ", 1)[1] == vit_deploy.load(small_bundle).predict([file])[0][0].label

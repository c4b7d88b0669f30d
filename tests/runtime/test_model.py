import itertools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

import vit_deploy
from tests.helpers import NAMES, photo, random_pixels, write_photos
from vit_deploy.runtime import threads
from vit_deploy.runtime.answers import interpret
from vit_deploy.runtime.backends.openvino import OpenVino


@pytest.fixture(scope="module")
def model(small_bundle):
    return vit_deploy.load(small_bundle)


def test_every_kind_of_input_gives_the_same_predictions(model, tmp_path):
    image, path = photo(50, 70), tmp_path / "fotó 写真.PNG"
    image.save(path)
    answers = model.predict([path, str(path), path.read_bytes(), image, np.asarray(image)], top_k=3)
    scores = torch.from_numpy(model.run(model.preprocess(path)[None])[0]).softmax(0).topk(3)
    for answer in (
        *answers,
        *model.predict(path, top_k=3),
        *model.predict(np.asarray(image), top_k=3),
    ):
        assert [each.label for each in answer] == [NAMES[index] for index in scores.indices]
        assert [each.score for each in answer] == pytest.approx(scores.values.tolist(), abs=1e-5)


def test_only_classes_get_a_softmax():
    outputs = np.array([0.0, 2.0], np.float32)
    assert [p.score for p in interpret(outputs, "multilabel", None, 5)] == pytest.approx(
        [0.880797, 0.5]
    )
    assert [p.score for p in interpret(outputs, "regression", None, 1)] == [0, 2]


@pytest.mark.parametrize(
    "batch",
    [
        np.zeros((1, 32, 32, 3), np.float32),
        np.zeros((32, 32, 3), np.uint8),
        np.zeros((1, 3, 32, 32), np.uint8),
        [1],
    ],
)
def test_run_names_the_array_that_it_takes(model, batch):
    with pytest.raises(vit_deploy.InputError, match=r"uint8 array \[N, 32, 32, 3\]"):
        model.run(batch)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((40, 40, 3), np.float32), "must be uint8"),
        (np.zeros((3, 40, 40), np.uint8), "channels-first"),
        (b"", "empty"),
        (b"not a picture", "cannot be decoded"),
        ("missing.jpg", "Cannot read"),
    ],
)
def test_a_bad_image_is_never_a_prediction(model, image, message):
    with pytest.raises(vit_deploy.ImageError, match=message):
        model.predict([image])


def test_a_folder_is_streamed_in_order_past_an_unreadable_file(model, tmp_path):
    files = sorted(write_photos(tmp_path, 19).iterdir())
    files[9].write_bytes(b"broken")
    for litter in (".DS_Store", "._0001.jpg", "Thumbs.db"):
        (tmp_path / litter).write_bytes(b"litter")
    rows = list(model.predict_files([tmp_path], top_k=1))
    assert [row.file for row in rows] == list(map(str, files))
    assert [index for index, row in enumerate(rows) if row.error] == [9]
    assert rows[10].answer[0].score == pytest.approx(model.predict(files[10])[0][0].score)


def test_threads_share_one_model(model):
    batches = [random_pixels(1 + n % 11, seed=n).numpy() for n in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for batch, found in zip(batches, pool.map(model.run, batches), strict=True):
            assert np.array_equal(found, model.run(batch))


def test_memory_is_flat_over_mixed_batches(small_bundle):
    program = """
import sys, numpy, psutil, vit_deploy
model, random = vit_deploy.load(sys.argv[1]), numpy.random.default_rng(0)
for batch in range(1, 2001):
    model.run(random.integers(0, 256, (random.integers(1, 21), 32, 32, 3), numpy.uint8))
    if batch % 200 == 0:
        print(psutil.Process().memory_info().rss)
"""
    output = subprocess.check_output([sys.executable, "-c", program, small_bundle])
    resident = list(map(int, output.split()))
    assert max(resident) - resident[0] < 2e6


def test_files_are_read_no_further_ahead_than_two_batches(model):
    taken = itertools.count()
    endless = ((str(n), np.zeros((4, 4), np.uint8)) for n in taken)
    assert len(list(itertools.islice(model.predict_named(endless), 100))) == 100
    assert next(taken) <= 100 + 16


@pytest.mark.parametrize(("quota", "expected"), [("150000 100000", 2), ("max 100000", 4)])
def test_the_default_thread_count_respects_a_containers_quota(
    tmp_path, monkeypatch, quota, expected
):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(threads.psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(threads.os, "process_cpu_count", lambda: 4)
    assert threads.thread_count() == expected


def test_a_damaged_graph_or_one_outside_the_bundle_is_never_opened(bundle, monkeypatch):
    opened = []
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda graph, *_, **__: opened.append(graph)
    )
    monkeypatch.setattr(OpenVino, "__init__", lambda _, graph, *__, **___: opened.append(graph))
    shutil.copy(bundle / "int8.onnx", bundle.parent)
    (bundle / "int8.onnx").write_bytes(b"damaged")
    with pytest.raises(vit_deploy.DamagedBundleError, match="hash"):
        vit_deploy.load(bundle)
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"int8.onnx"', '"../int8.onnx"'))
    with pytest.raises(vit_deploy.DamagedBundleError, match="pattern"):
        vit_deploy.load(bundle)
    assert opened == []


def test_the_runtime_imports_no_torch(small_bundle):
    program = (
        "import sys, vit_deploy; vit_deploy.load(sys.argv[1]);"
        "assert vit_deploy.verify(sys.argv[1]).passed;"
        "sys.exit(bool({'torch', 'onnx'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", program, small_bundle], check=True)

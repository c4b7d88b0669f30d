import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import vit_deploy
from tests.helpers import NAMES, photo, random_pixels, write_photos
from vit_deploy.runtime import threads
from vit_deploy.runtime.answers import interpret
from vit_deploy.runtime.images import read_rgb


@pytest.fixture(scope="module")
def model(small_bundle):
    return vit_deploy.load(small_bundle)


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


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


@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("PNG", {}),
        ("WEBP", {}),
        ("BMP", {}),
        ("TIFF", {}),
        ("GIF", {}),
    ],
)
def test_a_truncated_file_is_an_error(kind, options, share):
    whole = encoded(photo(200, 300), kind, **options)
    assert read_rgb(whole).shape == (200, 300, 3)
    with pytest.raises(vit_deploy.ImageError):
        read_rgb(whole[: int(len(whole) * share)])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_and_pil_images_are_turned_upright_alike(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(photo(40, 64), "JPEG", exif=exif)
    ours, pillows = read_rgb(data), read_rgb(Image.open(io.BytesIO(data)))
    assert ours.shape == ((40, 64, 3) if orientation < 5 else (64, 40, 3))
    assert np.abs(ours.astype(int) - pillows).mean() < 1


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG")]
)
def test_colour_modes_decode_as_in_pillow(mode, kind):
    data = encoded(photo(40, 64).convert(mode), kind)
    assert (
        np.abs(read_rgb(data).astype(int) - Image.open(io.BytesIO(data)).convert("RGB")).mean()
        < 1.5
    )


def test_sixteen_bits_are_scaled():
    image = Image.fromarray(np.full((4, 4), 0x8080, np.uint16))
    assert (read_rgb(image) == 128).all()
    assert (read_rgb(encoded(image, "PNG")) == 128).all()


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


@pytest.mark.parametrize(("quota", "expected"), [("150000 100000", 2), ("max 100000", 4)])
def test_the_default_thread_count_respects_a_containers_quota(
    tmp_path, monkeypatch, quota, expected
):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(threads.psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    assert threads.thread_count() == expected


def test_the_runtime_imports_no_torch(small_bundle):
    program = (
        "import sys, vit_deploy; vit_deploy.load(sys.argv[1]);"
        "assert vit_deploy.verify(sys.argv[1]).passed;"
        "sys.exit(bool({'torch', 'onnx'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", program, small_bundle], check=True)

import io

import numpy as np
import pytest
from PIL import Image

import vit_deploy
from tests.pictures import encoded, readable_files, unreadable_files
from vit_deploy.runtime.images import read_rgb

READABLE, UNREADABLE = readable_files(), unreadable_files()


@pytest.mark.parametrize("name", READABLE)
def test_files_and_pil_images_decode_as_in_pillow(name):
    data, expected = READABLE[name]
    for image in (data, Image.open(io.BytesIO(data))):
        found = read_rgb(image)
        assert found.shape == expected.shape
        assert np.abs(found.astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_bad_file_is_a_named_error(name, tmp_path):
    data, cause = UNREADABLE[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(vit_deploy.ImageError, match=f"{name}.* {cause}"):
        read_rgb(tmp_path / name)


def test_sixteen_bit_grey_is_scaled():
    image = Image.fromarray(np.full((4, 4), 0x8080, np.uint16))
    assert (read_rgb(image) == 128).all()
    assert (read_rgb(encoded(image, "PNG")) == 128).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 100_000), (100_000, 1), (10_000, 10_000)])
@pytest.mark.parametrize("fixture", ["small_bundle", "trained_bundle"])
def test_any_size_is_preprocessed(shape, fixture, request):
    model = vit_deploy.load(request.getfixturevalue(fixture))
    colour = np.array([200, 100, 50], np.uint8)
    assert np.abs(model.preprocess(np.tile(colour, (*shape, 1))).astype(int) - colour).max() <= 1

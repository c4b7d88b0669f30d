"""The preprocessing graph against the transforms that the models were trained with."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from torchvision import transforms

from tests.helpers import photo
from vit_deploy.compiler.preprocess_graph import graph_input, preprocess_graph
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.sources.families import huggingface_config, timm_config
from vit_deploy.sources.geometry import preprocessing_for

SIZES = [(333, 500), (501, 333), (225, 224), (100, 131)]


def preprocessor(picture, channels=3, as_float=True):
    spec = preprocessing_for(picture, picture["size"], channels)
    return Preprocessor(preprocess_graph(spec, graph_input(spec, as_float))), spec


def assert_close(picture, theirs, size, channels=3):
    ours, spec = preprocessor(picture, channels)
    image = photo(*size)
    found, expected = ours(image), np.asarray(theirs(image))
    assert found.shape == expected.shape
    levels = np.abs(found - expected) * np.reshape(spec.std, (-1, 1, 1)) * 255
    assert levels.mean() < 0.5  # a shift of one pixel gives about 8


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {}),
        ("ViT", {"size": {"height": 64, "width": 96}, "do_normalize": False}),
        ("DeiT", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("CLIP", {}),
        ("Siglip", {}),
    ],
)
def test_transformers(kind, options, size):
    processor = getattr(hf, f"{kind}ImageProcessor")(**options)
    # The second is what an old or hand-written file holds: only what differs from the defaults.
    for saved in (processor.to_dict(), {"image_processor_type": f"{kind}ImageProcessor"} | options):
        picture = huggingface_config.describe({"model_type": "vit"}, saved).picture
        assert_close(picture, lambda image: processor(image)["pixel_values"][0], size)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"crop_pct": 1.0},
        {"crop_mode": "squash"},
        {"input_size": (3, 96, 160)},
        {"interpolation": "bilinear"},
    ],
)
def test_timm(changes, size):
    trained = {"input_size": (3, 224, 224), "crop_pct": 0.9, "interpolation": "bicubic"}
    trained |= {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)} | changes
    picture = timm_config.picture(trained) | {"rounding": "torchvision"}
    assert_close(picture, timm.data.create_transform(**trained), size)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("channels", [1, 3])
def test_torchvision_and_the_tutorial(size, channels):
    first = transforms.Grayscale() if channels == 1 else torch.nn.Identity()
    common = {"size": (224, 224), "mean": (0.0,), "std": (1.0,), "rounding": "torchvision"}
    cropped = [first, transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    assert_close(
        common | {"crop": 0.875, "keep_aspect": True}, transforms.Compose(cropped), size, channels
    )
    plain = [first, transforms.Resize((224, 224)), transforms.ToTensor()]
    assert_close(common | {"crop": 1.0}, transforms.Compose(plain), size, channels)


@pytest.mark.parametrize("size", [(1, 1), (1, 60000), (60000, 2), (224, 224), (248, 248)])
def test_extreme_shapes_keep_their_centre(size):
    picture = {"size": (224, 224), "crop": 0.9, "keep_aspect": True, "mean": (0.5,), "std": (0.5,)}
    ours, _ = preprocessor(picture, as_float=False)
    pixels = np.asarray(Image.new("RGB", size, (10, 200, 90))).copy()
    if max(size) > 1000:
        (pixels[:100] if size[1] > 1000 else pixels[:, :100]).fill(255)
    assert np.array_equal(ours(pixels), np.full((224, 224, 3), (10, 200, 90)))

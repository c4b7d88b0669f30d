import pytest
import timm
import torch

from tests.helpers import SMALL, random_pixels, relative_error, small_vit
from vit_deploy import InputError
from vit_deploy.model import PRESETS, ViT, ViTConfig


@pytest.mark.parametrize("name", PRESETS)
def test_presets_have_the_parameters_of_timms_models(name):
    with torch.device("meta"):
        ours = ViT(PRESETS[name])
        theirs = timm.create_model(
            f"vit_{name}_patch{PRESETS[name].patch_size}_224", num_classes=1000
        )
    class_position = PRESETS[name].width  # added to the class token on import
    assert sum(p.numel() for p in ours.parameters()) + class_position == sum(
        p.numel() for p in theirs.parameters()
    )
    assert ours.blocks[0].attn.heads == theirs.blocks[0].attn.num_heads


def test_normalized_floats_give_the_same_answer_as_pixels():
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
    model, pixels = small_vit(mean=mean, std=std), random_pixels(3, SMALL)
    floats = ((pixels / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)
    assert relative_error(model(floats), model(pixels)) < 1e-5


@pytest.mark.parametrize(
    "fields", [{"heads": 5}, {"image_size": (8, 224)}, {"prefix_tokens": 0}, {"mean": (0.1, 0.2)}]
)
def test_an_impossible_config_is_refused(fields):
    with pytest.raises(InputError):
        ViTConfig(**fields)

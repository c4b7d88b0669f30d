import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import random_pixels, relative_error, small_vit
from vit_deploy.model.rewrite import rewrite

FORMS = st.fixed_dictionaries(
    {
        "norm": st.sampled_from(["pre", "post"]),
        "pooling": st.sampled_from(["class", "distilled", "mean", "class+mean", "attention"]),
        "final_norm": st.sampled_from(["tokens", None]),
        "activation": st.sampled_from(["gelu", "relu", "quick_gelu"]),
        "classes": st.sampled_from([0, 1, 7]),
        "head_width": st.sampled_from([0, 9]),
        "channels": st.sampled_from([1, 3]),
        "image_size": st.sampled_from([(32, 32), (14, 25)]),
        "prefix_tokens": st.integers(2, 4),
        "patch_norm": st.booleans(),
        "stem_norm": st.booleans(),
    }
)


@given(FORMS)
def test_rewrites_change_neither_the_outputs_nor_the_source(form):
    model = small_vit(**form)
    pixels = random_pixels(2, model.config)
    expected = model(pixels)
    assert relative_error(rewrite(model)(pixels), expected) < 1e-4
    assert torch.equal(model(pixels), expected)


def test_an_outlier_channel_is_spread_over_all_channels():
    model = small_vit(width=64, heads=4)
    model.stem.positions[:, 3] += 500
    model.blocks[0].norm1.reset_parameters()
    peaks = [
        m.blocks[0].norm1(m.stem(random_pixels(2))).abs().max() for m in (model, rewrite(model))
    ]
    assert peaks[0] > 5
    assert peaks[1] < 3.5

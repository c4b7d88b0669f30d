import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import layer_norm

from tests.helpers import SMALL, random_pixels, relative_error, small_vit
from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import DESCRIPTION_WIDTH, Damper, TokenMerger, round_counts


def describer():
    torch.manual_seed(0)
    return Linear.random(SMALL.width, DESCRIPTION_WIDTH)


@given(st.integers(2, 1400), st.data())
def test_rounds_shrink_to_exactly_the_wanted_count(start, data):
    end = data.draw(st.integers(1, start - 1))
    counts = round_counts(start, end)
    assert counts[-1] == end
    assert all(before > after for before, after in zip([start, *counts], counts, strict=False))


@given(st.integers(0, 3), st.integers(1, 39), st.booleans())
def test_every_patch_ends_in_one_token_and_the_prefix_is_untouched(prefix, kept, identical):
    config = dataclasses.replace(SMALL, prefix_tokens=prefix, pooling="mean")
    merge = TokenMerger(config, describer(), prefix + 40, prefix + kept)
    x = torch.randn(2, 1 if identical else prefix + 40, SMALL.width).expand(-1, prefix + 40, -1)
    merged, (size, coherence) = merge(x, None)
    assert merged.shape == (2, prefix + kept, SMALL.width)
    assert merged.isfinite().all()
    assert torch.equal(merged[:, :prefix], x[:, :prefix])
    assert size.min() >= 1
    assert coherence.max() < 1 + 1e-5
    assert (coherence[size == 1] > 1 - 1e-5).all()
    assert size.sum(1).tolist() == [prefix + 40] * 2


@pytest.mark.parametrize("pooling", ["class", "mean", "class+mean", "attention"])
@pytest.mark.parametrize("norm", ["pre", "post"])
def test_merging_copies_of_a_token_changes_nothing(pooling, norm):
    """Which holds only if attention and pooling weigh each token by its size."""
    model = small_vit(pooling=pooling, norm=norm)
    distinct = torch.randn(2, 9, SMALL.width, generator=torch.Generator().manual_seed(1))
    x = distinct.repeat_interleave(torch.tensor([1, 30, 2, 5, 1, 10, 8, 4, 4]), dim=1)
    merging = model.merging({0: 30, 1: 9}, {0: describer(), 1: describer()})
    assert relative_error(merging.tail(0, x, None), model.tail(0, x, None)) < 1e-4


@given(st.integers(2, 40), st.floats(0.1, 1000))
def test_full_damping_makes_a_norm_give_the_mean_of_the_members_norms(members, length):
    config = dataclasses.replace(SMALL, prefix_tokens=0, pooling="mean")
    equals = Linear(torch.zeros(SMALL.width, DESCRIPTION_WIDTH), torch.zeros(DESCRIPTION_WIDTH))
    normalized = layer_norm(torch.randn(1, members, SMALL.width) + torch.randn(SMALL.width), [32])
    merged, clusters = TokenMerger(config, equals, members, 1)(length * normalized, None)
    stretched, wanted = layer_norm(merged, [32], eps=0), normalized.mean(1, keepdim=True)
    assert relative_error(stretched, wanted) > 0.03
    assert relative_error(Damper(1.0)(stretched, clusters.coherence), wanted) < 1e-3


@pytest.mark.parametrize("first", [0.0, 1.0])
def test_tokens_that_are_zero_or_cancel_out_stay_finite(first):
    model = small_vit().merging({0: 2}, {0: describer()})
    x = first * torch.randn(SMALL.width) * (-1) ** torch.arange(SMALL.tokens)[None, :, None]
    merged, clusters = model.blocks[0].merge(x, None)
    assert model.blocks[0].feed_forward(merged, clusters).isfinite().all()


def test_a_merging_copy_leaves_the_model_alone():
    model, pixels = small_vit(), random_pixels(2)
    before = model(pixels)
    assert not torch.equal(model.merging({0: 5}, {0: describer()})(pixels), before)
    assert torch.equal(model(pixels), before)

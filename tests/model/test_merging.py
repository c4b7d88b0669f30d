import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SMALL, random_pixels, relative_error, small_vit
from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import DESCRIPTION_WIDTH, TokenMerger, round_counts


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
    merged, size = merge(x, None)
    assert merged.shape == (2, prefix + kept, SMALL.width)
    assert merged.isfinite().all()
    assert torch.equal(merged[:, :prefix], x[:, :prefix])
    assert size.min() >= 1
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


def test_a_merging_copy_leaves_the_model_alone():
    model, pixels = small_vit(), random_pixels(2)
    before = model(pixels)
    assert not torch.equal(model.merging({0: 5}, {0: describer()})(pixels), before)
    assert torch.equal(model(pixels), before)

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vit_deploy.compiler.rounding import FP8, INT7, INT8, Rounder


@pytest.mark.parametrize("grid", [INT7, INT8, FP8])
@given(seed=st.integers(0, 1000), inputs=st.integers(40, 150))
def test_weights_land_on_the_grid_and_beat_plain_rounding(grid, seed, inputs):
    torch.manual_seed(seed)
    rows = torch.randn(500, 10) @ torch.randn(10, inputs) + 0.3 * torch.randn(500, inputs)
    weight = torch.randn(inputs, 20)
    weight[:, 0] = 0
    codes, scale = Rounder(rows.T.cov(), 0.01).round(weight, grid)
    assert torch.equal(codes.to(grid.dtype).float(), codes)
    assert codes.abs().max() <= grid.limit
    plain = grid.nearest(weight / scale) * scale
    assert (rows @ (codes * scale - weight)).norm() < 0.7 * (rows @ (plain - weight)).norm()


def test_inputs_that_never_vary_are_no_obstacle():
    codes, scale = Rounder(torch.zeros(8, 8), 0.01).round(torch.eye(8), INT7)
    assert torch.allclose(codes * scale, torch.eye(8))

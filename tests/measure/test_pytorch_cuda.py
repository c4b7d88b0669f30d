"""PyTorch on a real GPU, as `bench` times it. It needs no TensorRT."""

import pytest
import torch

import vit_deploy
from tests.helpers import random_pixels, relative_error
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure.pytorch import PyTorchCuda, stand_in

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no NVIDIA GPU"),
]


def test_it_is_timed_with_and_without_merging(trained_bundle):
    results = vit_deploy.bench(trained_bundle, batch=[1, 8], rounds=2).results
    assert {r.variant for r in results if r.backend == "pytorch-cuda"} == {"fp16", "fp16-fast"}


def test_its_graphs_are_replayed_on_new_inputs(small_bundle):
    manifest = Bundle(small_bundle).manifest
    on_cuda, on_cpu = PyTorchCuda(manifest, {}), stand_in(manifest, {})
    for seed, size in enumerate([3, 1, 3]):
        pixels = random_pixels(size, seed=seed)
        assert relative_error(on_cuda.run(pixels.numpy()), on_cpu(pixels)) < 0.01

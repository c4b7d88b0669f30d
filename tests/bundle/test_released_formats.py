"""Every bundle that a release has written must open in every later one. Never regenerate these."""

from pathlib import Path

import pytest

import vit_deploy
from tests.helpers import photo
from vit_deploy.bundle.manifest import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_it_opens_whole(version):
    bundle = Path(__file__).with_name(f"format-{version}")
    assert vit_deploy.verify(bundle).passed
    variants = vit_deploy.inspect(bundle).variants
    assert [variant.name for variant in variants] == ["int8-fast", "int8", "fp32", "gpu-fp16"]
    [answer] = vit_deploy.load(bundle).predict([photo(30, 20)])
    assert sorted(each.label for each in answer) == ["a", "b", "c"]

import pytest

import vit_deploy
from tests.helpers import edit_json


@pytest.mark.parametrize("name", ["int8.onnx", "preprocess.onnx", "labels.json", "manifest.json"])
def test_a_damaged_file_is_named(bundle, name):
    content = bytearray((bundle / name).read_bytes())
    content[len(content) // 2] ^= 0x80
    (bundle / name).write_bytes(content)
    with pytest.raises(vit_deploy.DamagedBundleError, match=f"{name}.*again"):
        vit_deploy.load(bundle)


def test_a_newer_format_asks_for_an_upgrade(bundle):
    edit_json(bundle / "manifest.json", {"format_version": 99, "novelty": True})
    with pytest.raises(vit_deploy.BundleError, match=r"version 99.*Upgrade"):
        vit_deploy.load(bundle)


@pytest.mark.parametrize("name", ["../int8.onnx", "/tmp/int8.onnx", "..", "a\\b"])
def test_a_manifest_cannot_point_outside_its_bundle(bundle, name):
    def redirect(manifest):
        manifest["variants"][0]["graph"] = name
        manifest["files"][name] = manifest["files"]["int8.onnx"]

    edit_json(bundle / "manifest.json", redirect)
    with pytest.raises(vit_deploy.DamagedBundleError, match="pattern"):
        vit_deploy.load(bundle)

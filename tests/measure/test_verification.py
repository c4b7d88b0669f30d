import json

import numpy as np
import pytest

import vit_deploy
from tests.faults import change_weights, rehash
from tests.helpers import NAMES, edit_json, hf_vit, save_hf, write_photos


def failures(result):
    return {(check.variant, check.name) for check in result.checks if check.status == "failed"}


@pytest.mark.parametrize("change", [np.negative, lambda weight: weight * np.nan])
def test_wrong_answers_fail(bundle, cli, change):
    assert vit_deploy.verify(bundle).passed
    change_weights(bundle / "int8.onnx", "readout.head.0.weight", change)
    rehash(bundle)
    assert failures(vit_deploy.verify(bundle)) == {
        ("int8", "self-test"),
        ("int8", "against PyTorch"),
    }
    outcome = cli("verify", bundle, "--json", "-")
    assert outcome.code == 1
    assert json.loads(outcome.out)["passed"] is False


@pytest.mark.parametrize("name", ["fp32.onnx", "probes.inputs.npy", "manifest.json"])
def test_damage_fails(bundle, cli, name):
    (bundle / name).write_bytes((bundle / name).read_bytes()[:-20])
    outcome = cli("verify", bundle)
    assert outcome.code == 1
    assert "damaged" in outcome.out


def test_a_stale_bundle_fails_against_its_source(bundle, hf_folder, tmp_path):
    assert vit_deploy.verify(bundle, against=hf_folder).passed
    assert failures(vit_deploy.verify(bundle, against=save_hf(hf_vit(seed=1), tmp_path / "a"))) == {
        (None, "source")
    }
    edit_json(
        save_hf(hf_vit(), tmp_path / "b") / "preprocessor_config.json", {"image_mean": [0.4] * 3}
    )
    assert failures(vit_deploy.verify(bundle, against=tmp_path / "b")) == {(None, "source")}


def test_new_images_are_gated_and_their_top1_is_reported(bundle, tmp_path):
    files = sorted(write_photos(tmp_path / "photos", 10).iterdir())
    answers = [answer[0].index for answer in vit_deploy.load(bundle, "fp32").predict(files)]
    answers[0] = (answers[0] + 1) % len(NAMES)
    (tmp_path / "labels.csv").write_text(
        "".join(f"{f.name},{a}\n" for f, a in zip(files, answers, strict=True))
    )
    result = vit_deploy.verify(bundle, images=tmp_path / "photos", labels=tmp_path / "labels.csv")
    checks = [c for c in result.checks if (c.variant, c.name) == ("int8", "images")]
    assert {check.parity.images for check in checks} == {10}
    assert all("against 90.0% in FP32" in check.detail for check in checks)


def test_an_empty_folder_never_passes(bundle, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(vit_deploy.InputError, match="holds no image"):
        vit_deploy.verify(bundle, images=tmp_path / "empty")

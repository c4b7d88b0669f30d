import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

import vit_deploy
from tests import faults
from tests.helpers import TRAINED, edit_json, write_photos
from vit_deploy.bundle.reader import Bundle
from vit_deploy.compiler.pictures import drawing
from vit_deploy.reporting.insides import Insides

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
HOSTILE = "<script>alert(1)</script> a|b"


@pytest.fixture(scope="module")
def cpu_bundle(trained_bundle, tmp_path_factory):
    bundle = shutil.copytree(trained_bundle, tmp_path_factory.mktemp("report") / "bundle")
    edit_json(bundle / "manifest.json", lambda m: m.update(variants=m["variants"][:3]))
    (bundle / "labels.json").write_text(json.dumps([f"{HOSTILE} {n}" for n in range(1000)]))
    faults.rehash(bundle)
    return bundle


def test_the_attention_is_timms_and_the_merges_follow_the_schedule(cpu_bundle):
    bundle = Bundle(cpu_bundle)
    image = bundle.probe_batch(1)
    insides = Insides(bundle, list(image))

    model, maps = timm.create_model(f"hf-hub:{TRAINED}", pretrained=True).eval(), []
    for block in model.blocks[-4:]:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda *a: maps.append(a[2][0, :, 0, 1:]))
    with torch.no_grad():
        model(torch.from_numpy(image).permute(0, 3, 1, 2) / 127.5 - 1)
    np.testing.assert_allclose(insides.attention[0], torch.cat(maps).mean(0), atol=1e-5)

    kept = {block: len(set(owners)) + 1 for block, owners in insides.merges[0].items()}
    assert kept == bundle.variant("int8-fast").schedule.tokens
    assert 0 < insides.block_errors["int8"][-1] < insides.block_errors["int8-fast"][-1]


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_in_a_browser(cpu_bundle, tmp_path):
    photos, file = write_photos(tmp_path / "photos", 8, side=200, seed=1), tmp_path / "report.html"
    for seed in range(16):  # no class fits these, so answers are sure to change
        Image.fromarray(drawing(seed)).save(photos / f"drawing{seed}.png")
    for photo in list(photos.iterdir()):
        photo.rename(photos / f'<img src=x onerror="alert(1)"> {photo.name}')
    result = vit_deploy.report(cpu_bundle, file, images=photos, batch=[1, 2], rounds=1)
    shown = [
        check
        for check in result.checks
        if check.name == "images"
        and check.backend == vit_deploy.load(cpu_bundle, check.variant).backend.name
    ]
    changed = [each for check in shown for each in check.changed]
    assert changed

    with sync_playwright() as playwright:
        page, events = (
            playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True),
            [],
        )
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(file.as_uri())
        assert [event for event in events if not event.startswith("data:")] == [file.as_uri()]
        assert result.recommendation.startswith(f"{page.inner_text('h1')}: ")
        assert page.locator("script, [onerror]").count() == 0
        captions = page.locator("#changes figcaption").all_inner_texts()
        assert captions == [f"{each.reference} → {each.found}\n{each.image}" for each in changed]
        assert page.locator(".charts img").count() == 3
        assert "left after block" in page.inner_text("#photos")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_damaged_bundle_gets_a_page_that_says_so(bundle, cli, tmp_path):
    (bundle / "int8.onnx").write_bytes(b"")
    assert cli("report", bundle, "-o", tmp_path / "r.html").code == 1
    assert "<h1>Do not ship" in (tmp_path / "r.html").read_text()
    assert cli("report", bundle, "-o", bundle / "manifest.json").code == 2

import html
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import vit_deploy
from tests import faults
from tests.helpers import NAMES, write_photos
from vit_deploy.measure import summaries
from vit_deploy.measure.checks import Change, Check, Verification
from vit_deploy.testing import assert_parity


def cells(markdown):
    """As a CommonMark parser with GitHub's tables reads them, with any markup left in."""
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    found = re.findall(r"<td>(.*?)</td>", page, re.S)
    assert not any("<" in cell for cell in found)
    return list(map(html.unescape, found))


def with_text(text):
    change = Change(index=0, image=text, reference=text, found=text)
    check = Check.of("images", False, text, variant="int8", backend="onnxruntime", changed=[change])
    return Verification(source=text, checks=[check])


@given(st.text("ab <>|\\`*_[]()&;#!~:@$-.'\"é\n"))
@example("<script>alert(1)</script>")
@example("a|b\\|c")
def test_any_text_stays_text(text):
    assert cells(summaries.markdown(with_text(text)))[-3:] == [" ".join(text.split())] * 3
    suite = ElementTree.fromstring(summaries.junit(with_text(text))).find("testsuite")
    assert suite.get("name") == suite.find("testcase/failure").get("message") == text


def test_control_characters_leave_the_xml_valid():
    assert ElementTree.fromstring(summaries.junit(with_text("a\x01b"))).get("failures") == "1"


def test_a_run_that_checked_nothing_fails_in_every_format():
    skipped = Check(name="self-test", status="skipped", detail="no GPU", variant="gpu-fp16")
    result = Verification(source="x", checks=[Check.of("files", True, ""), skipped])
    assert not result.passed
    assert ElementTree.fromstring(summaries.junit(result)).get("failures") == "1"
    assert "FAILED" in summaries.markdown(result)


def test_each_format_has_the_figures_and_the_images_that_changed(bundle, cli, tmp_path):
    photos = write_photos(tmp_path / "photos", 4)
    (photos / "0000.jpg").rename(photos / "<b>a|b.jpg")
    files = sorted(photos.iterdir())
    best = [answer[0].index for answer in vit_deploy.load(bundle, "fp32").predict(files)]
    table = tmp_path / "labels.csv"
    table.write_text("".join(f"{f.name},{n}\n" for f, n in zip(files, best, strict=True)))
    assert_parity(bundle, images=photos)
    for part in ("weight", "bias"):
        faults.change_weights(bundle / "int8.onnx", f"readout.head.0.{part}", np.negative)
    faults.rehash(bundle)

    outputs = {name: tmp_path / name for name in ("json", "junit", "markdown")}
    options = [word for name, path in outputs.items() for word in (f"--{name}", path)]
    assert cli("verify", bundle, "--images", photos, "--labels", table, *options).code == 1
    checks = json.loads(outputs["json"].read_text())["checks"]
    wanted = "int8", "onnxruntime", "images"
    [check] = [c for c in checks if (c["variant"], c["backend"], c["name"]) == wanted]
    assert (check["top1"], check["reference_top1"]) == (0, 1)
    assert (check["parity"]["agreement"], check["parity"]["top5_agreement"]) == (0, 1)
    assert check["parity"]["worst_cosine"] < -0.99
    assert [(c["image"], c["reference"]) for c in check["changed"]] == [
        (file.name, NAMES[index]) for file, index in zip(files, best, strict=True)
    ]
    case = ElementTree.parse(outputs["junit"]).find(".//testcase[@name='images']")
    assert case.find("failure") is not None
    assert "<b>a|b.jpg" in case.find("system-out").text
    assert "<b>a|b.jpg" in cells(outputs["markdown"].read_text())
    with pytest.raises(AssertionError, match="first diverges at the head"):
        assert_parity(bundle)

from pathlib import Path

import pytest

from vit_deploy import InputError, progress
from vit_deploy.compiler import selection
from vit_deploy.compiler.options import ExportOptions, resolve

RECIPES = sorted((Path(__file__).parents[2] / "export").glob("*.toml"))


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.name)
def test_the_shipped_recipes_are_valid(recipe):
    source, _ = resolve(recipe, {"images": "pictures"})
    assert source.partition("/")[0] in ("google", "timm")


def test_a_recipe_as_windows_saves_it_with_paths_beside_it(tmp_path):
    (tmp_path / "model").mkdir()
    lines = [
        'source = "model"',
        'images = "val"',
        "min-agreement = 0.9",
        "seed = 1",
        "schedule.tokens = {",
        "  3 = 99,",
        "}",
    ]
    (tmp_path / "r.toml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    source, options = resolve(tmp_path / "r.toml", {"seed": "2"})
    assert (source, options.images) == (str(tmp_path / "model"), tmp_path / "val")
    assert (options.min_agreement, options.seed, options.schedule.tokens) == (0.9, 2, {3: 99})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"min_agreement": 0.9}, "need --images"),
        ({"min_agreement": 95, "images": "x"}, "less than 1"),
        ({"variants": "int4"}, "int8-fast"),
        ({"variants": "int8-fast"}, "needs --images and a budget"),
        ({"mean": "123.7,116.3,103.5"}, "divide by 255"),
        ({"crop": "224"}, "0.875"),
        ({"imagez": "x"}, "imagez"),
    ],
)
def test_bad_options_name_their_cause(given, message):
    with pytest.raises(InputError, match=message):
        resolve("model", given)


def test_gpu_variants_are_the_default_only_with_tensorrt(monkeypatch, capsys):
    monkeypatch.setattr(selection, "tensorrt_is_installed", lambda: True)
    assert "gpu-fp16" in selection.variant_names(ExportOptions())
    monkeypatch.setattr(selection, "tensorrt_is_installed", lambda: False)
    with progress.reporting():
        assert selection.variant_names(ExportOptions()) == ["int8", "fp32"]
    assert "[tensorrt]" in capsys.readouterr().err


def test_an_empty_path_is_not_the_current_folder(tmp_path):
    (tmp_path / "a.toml").write_text('source = "a/b"\nimages = ""')
    for source, given in ((tmp_path / "a.toml", {}), ("a/b", {"images": ""})):
        with pytest.raises(InputError, match="images: it is empty"):
            resolve(source, given)

"""The manual's examples run, with small stand-ins for its models and pictures."""

import inspect
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
import tomli
import typer

import vit_deploy
from tests.helpers import write_photos
from vit_deploy.cli.app import app
from vit_deploy.compiler.options import resolve
from vit_deploy.measure.latency import take_turns

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a GPU, a cluster, minutes or a quiet machine, and have tests of their own.
ONLY_PARSED = ("export", "engine", "--baseline", "cuda", "tensorrt", "--ray")


def examples(language):
    return [
        block
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


COMMANDS = list(dict.fromkeys(re.findall(r"^vit-deploy (.*)", "".join(examples("sh")), re.M)))


@pytest.fixture
def project(bundle, hf_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle.rename("bundle")
    shutil.copytree("bundle", "old-bundle")
    shutil.copy("bundle/fp32.onnx", "model.onnx")
    for name in ("model", "google/vit-base-patch16-224"):
        shutil.copytree(hf_folder, name)
    shutil.copy(next(write_photos(Path("photos"), 3).iterdir()), "cat.jpg")


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("code", examples("python"), ids=range(len(examples("python"))))
def test_the_python_examples_run(code, monkeypatch):
    monkeypatch.setattr("vit_deploy.measure.slowdown.model_timer", lambda *_: lambda: 1.0)
    monkeypatch.setattr(
        "vit_deploy.measure.slowdown.take_turns", partial(take_turns, turn=0, pause=0)
    )
    exec(code, defined := {})
    for name, test in defined.items():
        if name.startswith("test_"):
            test()


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("line", COMMANDS)
def test_the_commands_run(line, cli):
    name, *arguments = shlex.split(line, comments=True)
    if {name, *arguments} & set(ONLY_PARSED):
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    else:
        assert cli(name, *arguments).code == 0


def test_the_recipes_are_valid(tmp_path):
    for n, text in enumerate(examples("toml")):
        (tmp_path / f"{n}.toml").write_text(text)
    for recipe in tmp_path.iterdir():
        source, _ = resolve(recipe, {"images": "photos"})
        assert source == tomli.loads(recipe.read_text())["source"]


def test_the_cpp_examples_are_from_the_project_that_the_cpp_tests_build():
    built = "".join(path.read_text() for path in (ROOT / "runtimes/cpp/example").iterdir())
    assert [block in built for block in examples("cpp") + examples("cmake")] == [True, True]


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]


def test_every_public_function_shows_its_signature():
    for name in vit_deploy.__all__:
        if inspect.isfunction(function := getattr(vit_deploy, name)):
            assert inspect.signature(function).parameters, name

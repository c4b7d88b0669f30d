import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from tests.helpers import write_photos
from vit_deploy.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [
        block
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]


@pytest.mark.parametrize("code", examples("python"), ids=range(len(examples("python"))))
def test_the_python_examples_run(code, bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle.rename("bundle")
    shutil.copytree("bundle", "build/bundle")
    shutil.copy(next(write_photos(Path("photos"), 1).iterdir()), "cat.jpg")
    exec(code, {})


def test_the_commands_in_the_docs_parse():
    commands = typer.main.get_command(app).commands
    lines = re.findall(r"^(?:\S*/)?vit-deploy (.*)", "".join(examples("sh")), re.M)
    assert len(lines) > 5
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)

import json
import os
import subprocess
import sys

import pytest

import vit_deploy
from tests.helpers import NAMES, edit_json, write_photos


def python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_predict_writes_json_lines_and_labels_stay_text(small_bundle, cli, tmp_path):
    files = sorted(write_photos(tmp_path, 3).iterdir())
    outcome = cli("predict", small_bundle, tmp_path, "--top-k", "2", "--json", "-")
    rows = [json.loads(line) for line in outcome.out.splitlines()]
    assert (outcome.code, outcome.err) == (0, "")
    for file, row, answer in zip(
        files, rows, vit_deploy.load(small_bundle).predict(files, 2), strict=True
    ):
        assert row == {"file": str(file), "predictions": [vars(each) for each in answer]}
    text = cli("predict", small_bundle, files[0]).out
    assert all(name in text for name in NAMES)


def test_an_unreadable_file_has_its_own_row_and_sets_the_exit_code(small_bundle, cli, tmp_path):
    [file] = write_photos(tmp_path, 1).iterdir()
    outcome = cli("predict", small_bundle, "missing.jpg", file, "--json", "-")
    assert outcome.code == 2
    assert [list(json.loads(line)) for line in outcome.out.splitlines()] == [
        ["file", "error"],
        ["file", "predictions"],
    ]


@pytest.mark.parametrize(
    "line",
    [
        "B P",
        "B P --backend onnxruntime",
        "B --variant fp32 P --threads 1",
        "B P --variant=fp32",
        "--variant fp32 B P",
    ],
)
def test_a_process_opens_only_the_graph_that_it_is_asked_for(line, small_bundle, cli, tmp_path):
    places = {"B": small_bundle, "P": write_photos(tmp_path, 1)}
    arguments = ["predict", *(str(places.get(word, word)) for word in line.split())]
    program = (
        "import sys; from vit_deploy.runtime.backends import onnxruntime as ours;"
        "real = ours.open_session;"
        "ours.open_session = lambda g, o: sys.stderr.write(g.stem + ' ') and real(g, o);"
        "from vit_deploy.runtime.backends.openvino import OpenVino as O; init = O.__init__;"
        "O.__init__ = lambda s, g, *a, **k: sys.stderr.write(g.stem + ' ') and init(s, g, *a, **k);"
        "import vit_deploy.__main__"
    )
    result = python(program, *arguments)
    assert result.stderr.split() == ["fp32" if "fp32" in line else "int8", "preprocess"]
    assert result.stdout == cli(*arguments).out


def test_output_is_utf_8_in_any_locale(small_bundle, tmp_path):
    command = [
        sys.executable,
        "-m",
        "vit_deploy",
        "predict",
        small_bundle,
        write_photos(tmp_path, 1),
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "naïve" in subprocess.check_output(command, env=environment).decode()


def test_json_never_overwrites_a_picture(small_bundle, cli, tmp_path):
    files = sorted(write_photos(tmp_path, 2).iterdir())
    before = files[0].read_bytes()
    assert cli("predict", small_bundle, "--json", *files).code == 2
    assert files[0].read_bytes() == before


@pytest.mark.parametrize(
    "command", [["predict", "x.jpg"], ["verify"], ["bench"], ["inspect"], ["engine"]]
)
def test_a_bad_bundle_exits_with_2(bundle, cli, tmp_path, command):
    edit_json(bundle / "manifest.json", {"format_version": 99})
    for folder, remedy in ((bundle, "Upgrade"), (tmp_path / "nowhere", "vit-deploy export")):
        outcome = cli(command[0], folder, *command[1:])
        assert outcome.code == 2
        assert outcome.err.startswith("Error: ")
        assert remedy in outcome.err


@pytest.mark.parametrize("empty", [["--images", ""], ["--images="], ["--junit", ""]])
def test_an_empty_value_is_not_the_current_folder(small_bundle, cli, empty):
    outcome = cli("verify", small_bundle, *empty)
    assert outcome.code == 2
    assert f"after {empty[0].rstrip('=')} is empty" in outcome.err
    with pytest.raises(vit_deploy.InputError, match="is empty"):
        vit_deploy.verify(small_bundle, images="")


def test_export_prints_its_own_progress_and_no_chatter(tmp_path):
    options = ["--random-weights", "--image-size", "32", "--variants", "fp32", "-o", str(tmp_path)]
    result = python("import vit_deploy.__main__", "export", "tiny", *options)
    assert result.returncode == 0
    assert result.stdout.startswith("Ship nothing")
    assert "RANDOM WEIGHTS" in result.stdout
    ours = ("Importing", "Source:", "Preprocessing:", "No --images", "Exporting", "Gating", "  ")
    assert [line for line in result.stderr.splitlines() if not line.startswith(ours)] == []
    assert "built-in probe" in result.stderr


def test_a_missing_extra_prints_the_line_that_installs_it(tmp_path):
    program = "import sys; sys.modules['torch'] = None; import vit_deploy.__main__"
    result = python(program, "export", "tiny", "-o", str(tmp_path))
    assert result.returncode == 2
    assert "pip install" in result.stderr
    assert "[export]" in result.stderr
    assert "Traceback" not in result.stderr


def test_help_imports_nothing_heavy():
    program = (
        "import atexit, sys; from vit_deploy.cli.main import main;"
        "atexit.register(lambda: print({'numpy', 'pydantic', 'torch'} & {*sys.modules})); main()"
    )
    assert python(program, "--help").stdout.endswith("set()\n")

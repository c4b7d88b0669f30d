import shutil
import subprocess
import sys

import pytest

import vit_deploy
from vit_deploy.bundle import writer


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_bundle_is_replaced_whole(bundle, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(writer, "_exchange", lambda *_: False)
    with writer.staging(bundle) as folder:
        (folder / "new").write_bytes(b"new")
    assert contents(bundle) == {"new": b"new"}
    assert list(bundle.parent.iterdir()) == [bundle]


def test_a_killed_export_leaves_the_old_bundle_and_the_next_one_cleans_up(bundle):
    before = contents(bundle)
    program = (
        "import os, sys; from vit_deploy.bundle.writer import staging\n"
        "with staging(sys.argv[1]) as folder: (folder / 'half').touch(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", program, bundle]).returncode == 9
    assert len(list(bundle.parent.iterdir())) == 2
    with pytest.raises(KeyboardInterrupt), writer.staging(bundle):
        raise KeyboardInterrupt
    assert contents(bundle) == before
    assert list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_a_folder_that_is_no_bundle_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(vit_deploy.InputError, match="not a bundle"):
            vit_deploy.export("tiny", target)
    assert contents(tmp_path) == {name: b"{}"}


def test_the_users_files_inside_a_bundle_are_never_lost(bundle):
    with pytest.raises(vit_deploy.InputError, match=r"notes\.json"), writer.staging(bundle):
        shutil.copy(bundle / "manifest.json", bundle / "notes.json")
    assert (bundle / "notes.json").exists()

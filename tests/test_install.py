"""The package as users install it: outside the checkout, and with no torch on the device."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import tomli

from tests.helpers import TRAINED, write_photos

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_base_install_runs_a_moved_bundle_and_the_extra_exports(origin, small_bundle, tmp_path):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    url = next(tmp_path.glob("*.whl")).as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip, command = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/vit-deploy"
    run(pip, "install", url, cwd=tmp_path)
    assert "torch" not in run(pip, "list", cwd=tmp_path)

    shutil.copytree(small_bundle, tmp_path / "moved")
    [photo] = write_photos(tmp_path / "photos", 1).iterdir()
    assert json.loads(run(command, "predict", "moved", photo, "--json", "-", cwd=tmp_path))[
        "predictions"
    ]
    assert "Verification passed" in run(command, "verify", "moved", cwd=tmp_path)
    table = run(command, "bench", "moved", "--rounds", "1", cwd=tmp_path)

    run(pip, "install", re.search(r'pip install "(vit-deploy\[export.*?)"', table)[1], cwd=tmp_path)
    run(command, "export", TRAINED, "-o", "new", cwd=tmp_path)
    assert "cat" in run(command, "predict", "new", photo, cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")  # gigabytes


def test_an_old_onnx_runtime_runs_the_graphs(trained_bundle, tmp_path):
    """C++ programs and Triton bring their own. This is the oldest with a wheel for this Python."""
    oldest = ["--no-deps", "--target", tmp_path, "onnxruntime==1.24.1"]
    run(sys.executable, "-m", "pip", "install", *oldest, cwd=tmp_path)
    program = (
        "import sys, onnxruntime, vit_deploy; assert onnxruntime.__version__ == '1.24.1';"
        "[onnxruntime.InferenceSession(graph) for graph in sys.argv[2:]];"
        "checks = vit_deploy.verify(sys.argv[1], require=['onnxruntime']).checks;"
        "print(*{check.variant for check in checks if check.status == 'failed'})"
    )
    graphs = trained_bundle.glob("*.onnx")
    failed = run(sys.executable, "-c", program, trained_bundle, *graphs, cwd=tmp_path).split()
    # It truncates FP16 to INT8 where a GPU rounds.
    assert set(failed) <= {"gpu-int8", "gpu-int8-fast"}


def test_a_copy_that_pip_did_not_install_still_names_a_missing_extra(tmp_path):
    shutil.copytree(ROOT / "vit_deploy", tmp_path / "vit_deploy")
    program = "from vit_deploy.extras import install_line; print(install_line('export'))"
    without_site_packages = sys.executable, "-S", "-c", program
    assert run(*without_site_packages, cwd=tmp_path).startswith('pip install ".[export]"')


def test_the_base_install_has_wheels_for_arm_linux(tmp_path):
    needed = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    platforms = [
        f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_17", "_2_27", "_2_28")
    ]
    options = ["--dry-run", "--only-binary=:all:", "--target", tmp_path]
    run(sys.executable, "-m", "pip", "install", *options, *platforms, *needed, cwd=tmp_path)


def test_no_graph_needs_x86(trained_bundle):
    """ONNX Runtime builds these kernels for every processor: MLAS has u8×s8 GEMMs for Arm."""
    for path in trained_bundle.glob("*.onnx"):
        own = {node.op_type for node in onnx.load(path).graph.node if node.domain}
        assert own <= {"MatMulIntegerToFloat", "MultiHeadAttention"}, path.name

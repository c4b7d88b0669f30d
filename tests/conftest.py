import shutil
from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import settings
from numpy.polynomial import Polynomial

import vit_deploy
from tests.helpers import TRAINED, hf_vit, save_hf, write_photos
from vit_deploy.cli.main import main
from vit_deploy.compiler.fast import search, timing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """PyTorch starts every process with another seed."""
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def steady_search():
    """A search still profiles its model, but chooses by ViT-Ti's usual times, not by the clock."""
    terms = {"attn": [0.089, 0.0036], "merge": [0.13, 0.0027], "mlp": [0.14, 0.0033]}
    curves = {stage: Polynomial(each) for stage, each in terms.items()}

    def measure(*arguments):
        measured = timing.measure_timing(*arguments)
        return replace(measured, curves=curves, fixed=0.52, costs=timing.WITH_AVX2)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "measure_timing", measure)
        yield


@pytest.fixture(scope="session")
def hf_folder(tmp_path_factory):
    return save_hf(hf_vit(), tmp_path_factory.mktemp("private-model-folder"))


@pytest.fixture(scope="session")
def small_bundle(hf_folder, tmp_path_factory):
    """Random weights at 32 px, for both targets. Tests that change it take `bundle`."""
    folder = tmp_path_factory.mktemp("small") / "bundle"
    vit_deploy.export(hf_folder, folder, target="cpu,gpu", max_batch=8)
    return folder


@pytest.fixture
def bundle(small_bundle, tmp_path):
    return shutil.copytree(
        small_bundle, tmp_path / "moved bundle", ignore=shutil.ignore_patterns("engines")
    )


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("private-photos"), 140, side=256)


@pytest.fixture(scope="session")
def trained_bundle(photos, tmp_path_factory):
    """A trained ViT at 224 px with every variant: random weights hide quantization faults."""
    folder = tmp_path_factory.mktemp("trained") / "bundle"
    vit_deploy.export(
        TRAINED, folder, images=photos, min_agreement=0.7, target="cpu,gpu", max_batch=8
    )
    return folder


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capfd.readouterr())

    return run

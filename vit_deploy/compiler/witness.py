"""Check the imported model against the model that it came from."""

import copy
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from vit_deploy import progress
from vit_deploy.bundle.parity import compare
from vit_deploy.compiler.samples import Array, Samples
from vit_deploy.errors import GateError
from vit_deploy.measure.limits import EXACT
from vit_deploy.model import ViT
from vit_deploy.sources import libraries
from vit_deploy.sources.source import Source, SourceLike

_IMAGES = 4


def check_import(given: SourceLike, source: Source, probes: Samples) -> str | None:
    """Return what the import was found equal to, if there is anything to compare it with."""
    probes, family = probes[:_IMAGES], source.origin.family
    values = libraries.pixel_values(torch.from_numpy(probes.inputs), source.model.config)
    if isinstance(given, nn.Module) and not isinstance(given, ViT):
        witness, outputs = "the module itself", _from_module(given, values)
    elif source.folder and family in ("timm", "transformers") and find_spec(family):
        with progress.step(f"Comparing with the model that {family} builds"):
            witness, outputs = family, _from_library(source.folder, family, values)
    else:
        return None
    if isinstance(outputs, str):
        progress.say(f"Not compared with {witness}, which cannot run these inputs: {outputs}")
        return None
    if outputs.size != probes.reference.size:
        problem = (
            f"it gives {list(outputs.shape[1:])} values, the import {probes.reference.shape[1]}"
        )
    elif EXACT.holds(
        parity := compare(outputs.reshape(probes.reference.shape), probes.reference, "embedding")
    ):
        return witness
    else:
        problem = EXACT.describe(parity)
    raise GateError(
        f"The imported model differs from {witness}: {problem}. It computes something that the "
        "import does not know of; check --heads, --activation, --norm-eps and --pooling."
    )


def _from_module(module: nn.Module, values: Tensor) -> Array | str:
    own = copy.deepcopy(module.module if isinstance(module, nn.DataParallel) else module)
    own = getattr(own, "_orig_mod", own).cpu().float()
    try:
        with torch.no_grad():
            return libraries.LibraryModel(own).eval()(values).numpy()
    except (AssertionError, RuntimeError, NotImplementedError) as error:  # a resampled size, mostly
        return str(error)


def _from_library(folder: Path, family: str, values: Tensor) -> Array | str:
    """In a process of its own, which keeps the library and its memory out of this one."""
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch, "values.npy")
        np.save(exchange, values.numpy())
        command = [sys.executable, "-m", libraries.__name__, str(folder), family, str(exchange)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return result.stderr.strip().rpartition("\n")[2] if result.returncode else np.load(exchange)

"""`load`. The imports take as long as hashing and opening a graph, so a second thread does that."""

import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from vit_deploy.bundle.hashing import sha256_of

if TYPE_CHECKING:
    from vit_deploy.runtime.backends import Backend
    from vit_deploy.runtime.model import Model

OpenedEarly = Callable[[Path], "Backend | None"]
"""Gives the backend, if this is the graph that was opened."""

_anticipated: dict[tuple[Path, str | None, str, int | None], OpenedEarly] = {}


def load(
    bundle: str | os.PathLike[str],
    variant: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> "Model":
    """Open a bundle. Without `variant`, take the fastest one that `device` can run."""
    request = Path(bundle), variant, device, threads
    opened_early = _anticipated.pop(request, None) or _open_early(*request)
    from vit_deploy.runtime.loading import open_model

    return open_model(*request, opened_early)


def anticipate(folder: Path, variant: str | None, device: str, threads: int | None) -> None:
    """Begin a `load` that is about to be called with these arguments."""
    _anticipated[folder, variant, device, threads] = _open_early(folder, variant, device, threads)


def _open_early(folder: Path, variant: str | None, device: str, threads: int | None) -> OpenedEarly:
    if device != "cpu":
        return lambda _: None
    helper = ThreadPoolExecutor(1)
    sound = helper.submit(_sound_graph, folder, variant)
    from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime

    early = helper.submit(lambda: OnnxRuntime(sound.result(), threads))
    helper.shutdown(wait=False)
    return lambda graph: None if early.exception() or sound.result() != graph else early.result()


def _sound_graph(folder: Path, name: str | None) -> Path:
    """Only a guess. If it raises, the full reading of the bundle says what is wrong."""
    manifest = json.loads((folder / "manifest.json").read_bytes())
    variant = next(
        each
        for each in manifest["variants"]
        if (each["name"] == name if name else each["device"] == "cpu")
    )
    for file in filter(None, (variant["graph"], variant["weights"])):
        if Path(file).name != file or sha256_of(folder / file) != manifest["files"][file]["sha256"]:
            raise ValueError(file)
    return folder / variant["graph"]

"""`load`. The imports take as long as hashing and opening a graph, so a second thread does that."""

import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from vit_deploy.bundle.hashing import sha256_of

if TYPE_CHECKING:
    from vit_deploy.runtime.backends import Backend
    from vit_deploy.runtime.model import Model


class Request(NamedTuple):
    folder: Path
    variant: str | None
    device: str
    threads: int | None
    backend: str | None


OpenedEarly = Callable[[Path], "Backend | None"]
"""Gives the backend, if this is the graph that was opened."""

_anticipated: dict[Request, OpenedEarly] = {}


def load(
    bundle: str | os.PathLike[str],
    variant: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    backend: str | None = None,
) -> "Model":
    """Open a bundle. Without `variant` or `backend`, take the fastest that `device` can run."""
    request = Request(Path(bundle), variant, device, threads, backend)
    opened_early = _anticipated.pop(request, None) or _open_early(request)
    from vit_deploy.runtime.loading import open_model

    return open_model(request, opened_early)


def anticipate(request: Request) -> None:
    """Begin a `load` that is about to be called with these arguments."""
    _anticipated[request] = _open_early(request)


def _open_early(request: Request) -> OpenedEarly:
    """Only a guess. Where it fails, the full reading of the bundle says what is wrong."""
    try:
        manifest = json.loads((request.folder / "manifest.json").read_bytes())
        variant = next(
            each
            for each in manifest["variants"]
            if each["device"] == request.device == "cpu" and request.variant in (None, each["name"])
        )
    except OSError, ValueError, LookupError, TypeError, StopIteration:
        return lambda _: None
    helper = ThreadPoolExecutor(1)
    sound = helper.submit(_sound_graph, request.folder, variant, manifest)
    from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
    from vit_deploy.runtime.backends.openvino import OpenVino, openvino_is_faster

    gate = variant.get("openvino")
    opener: Callable[[Path, int | None], Backend] = OnnxRuntime
    if isinstance(gate, dict) and (
        request.backend == OpenVino.name if request.backend else openvino_is_faster()
    ):
        opener = partial(OpenVino, bf16=bool(gate.get("bf16")))
    early = helper.submit(lambda: opener(sound.result(), request.threads))
    helper.shutdown(wait=False)
    return lambda graph: None if early.exception() or sound.result() != graph else early.result()


def _sound_graph(folder: Path, variant: dict[str, Any], manifest: dict[str, Any]) -> Path:
    for file in filter(None, (variant["graph"], variant["weights"])):
        if Path(file).name != file or sha256_of(folder / file) != manifest["files"][file]["sha256"]:
            raise ValueError(file)
    return folder / variant["graph"]

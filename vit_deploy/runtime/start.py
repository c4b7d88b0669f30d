"""`load`. The imports take as long as hashing and opening a graph, so a second thread does that."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from vit_deploy.bundle.hashing import sha256_of

if TYPE_CHECKING:
    from vit_deploy.runtime.backends import Backend
    from vit_deploy.runtime.model import Model


def load(
    bundle: str | os.PathLike[str],
    variant: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> "Model":
    """Open a bundle. Without `variant`, take the fastest one that `device` can run."""
    with ThreadPoolExecutor(1) as helper:
        sound = helper.submit(_sound_graph, Path(bundle), variant, device)
        from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime

        early = helper.submit(lambda: OnnxRuntime(sound.result(), threads))
        from vit_deploy.runtime.loading import open_model

        def opened_early(graph: Path) -> "Backend | None":
            return early.result() if not early.exception() and sound.result() == graph else None

        return open_model(bundle, variant, device, threads, opened_early)


def _sound_graph(folder: Path, name: str | None, device: str) -> Path:
    """Only a guess. If it raises, the full reading of the bundle says what is wrong."""
    if device != "cpu":
        raise ValueError(device)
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

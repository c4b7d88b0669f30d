"""Decode an image and run the bundle's preprocessing graph on it."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from vit_deploy.runtime.backends.onnxruntime import open_session, session_options
from vit_deploy.runtime.images import ImageLike, read_rgb


class Preprocessor:
    def __init__(self, graph: Path | bytes, threads: int | None = None) -> None:
        options = session_options(threads)
        options.enable_cpu_mem_arena = False  # or one huge photo would hold its memory for ever
        options.enable_mem_pattern = False
        self._session = open_session(graph, options)

    def __call__(self, image: ImageLike) -> NDArray[Any]:
        return self._session.run(None, {"image": read_rgb(image)})[0]

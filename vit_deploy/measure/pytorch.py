"""PyTorch as a backend of `bench`.

It runs the bundle's architecture with random weights, which take as long as trained ones, so
timing needs neither the checkpoint nor a network.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from vit_deploy.bundle.manifest import Manifest
from vit_deploy.model import ViT, ViTConfig
from vit_deploy.runtime.threads import thread_count


class PyTorchEager:
    name = "pytorch"

    def __init__(self, manifest: Manifest, threads: int | None) -> None:
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(thread_count(threads))
        self._model = ViT(TypeAdapter(ViTConfig).validate_python(manifest.model))

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return self._model(torch.from_numpy(batch)).numpy()

    def close(self) -> None:
        torch.set_num_threads(self._threads_before)

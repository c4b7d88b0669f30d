"""PyTorch as a backend of `bench`.

It runs the bundle's architecture with random weights, which take as long as trained ones, so
timing needs neither the checkpoint nor a network.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter
from torch import Tensor

from vit_deploy.bundle.manifest import Manifest
from vit_deploy.errors import UnavailableError
from vit_deploy.model import ViT, ViTConfig
from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import DESCRIPTION_WIDTH
from vit_deploy.runtime.threads import thread_count

_WARM_UPS = 3


def stand_in(manifest: Manifest, schedule: dict[int, int]) -> ViT:
    config = TypeAdapter(ViTConfig).validate_python(manifest.model)
    with torch.random.fork_rng(devices=[]):
        describers = {block: Linear.random(config.width, DESCRIPTION_WIDTH) for block in schedule}
        return ViT(config).merging(schedule, describers)


class PyTorchEager:
    name = "pytorch"

    def __init__(self, manifest: Manifest, threads: int | None) -> None:
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(thread_count(threads))
        self._model = stand_in(manifest, {})

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return self._model(torch.from_numpy(batch)).numpy()

    def close(self) -> None:
        torch.set_num_threads(self._threads_before)


class PyTorchCuda:
    """In FP16, as one CUDA graph for each batch size."""

    name = "pytorch-cuda"

    def __init__(self, manifest: Manifest, schedule: dict[int, int]) -> None:
        if not torch.cuda.is_available():
            raise UnavailableError("PyTorch sees no NVIDIA GPU.")
        self.device_name = torch.cuda.get_device_name()
        self._model = stand_in(manifest, schedule).cuda().half()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        graph, outputs = self._uploaded(batch)
        graph.replay()
        return outputs.float().cpu().numpy()

    def device_seconds(self, batch: NDArray[Any]) -> float:
        graph, _ = self._uploaded(batch)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def close(self) -> None:
        self._graphs.clear()

    def _uploaded(self, batch: NDArray[Any]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        if len(batch) not in self._graphs:
            self._graphs[len(batch)] = self._capture(torch.from_numpy(batch).cuda())
        graph, inputs, outputs = self._graphs[len(batch)]
        inputs.copy_(torch.from_numpy(batch))
        return graph, outputs

    def _capture(self, inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                self._model(inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = self._model(inputs)
        return graph, inputs, outputs

"""One loaded engine, with its pinned buffers and its own stream."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Input, Output
from vit_deploy.errors import DeviceError
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.launchers import Binding, CapturingLauncher, RtxLauncher
from vit_deploy.runtime.gpu.library import is_rtx, logger


class Session:
    """`owner` frees everything. Not thread-safe, and takes at most `max_batch` images."""

    def __init__(
        self,
        trt: Any,
        cuda: Cuda,
        plan: bytes,
        graph_input: Input,
        output: Output,
        max_batch: int,
        owner: contextlib.ExitStack,
    ) -> None:
        self._cuda = cuda
        self._runtime = trt.Runtime(logger(trt))
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise DeviceError(
                f"TensorRT cannot load the engine ({logger(trt).last_error}). Build it again with "
                "`vit-deploy engine`."
            )
        self._inputs = cuda.pinned((max_batch, *graph_input.shape), graph_input.dtype, owner)
        self._outputs = cuda.pinned((max_batch, output.size), np.float32, owner)
        addresses = [cuda.on_device(each.nbytes, owner) for each in (self._inputs, self._outputs)]
        self._stream = cuda.StreamCreateWithFlags(cuda.api.cudaStreamNonBlocking)
        owner.callback(cuda.StreamDestroy, self._stream)
        self._events = []
        for _ in ("start", "end"):
            self._events.append(cuda.EventCreate())
            owner.callback(cuda.EventDestroy, self._events[-1])
        self._binding = Binding(
            trt, engine, graph_input, output, addresses[0], addresses[1], self._stream
        )
        self._launcher = (RtxLauncher if is_rtx(trt) else CapturingLauncher)(
            self._binding, cuda, owner
        )

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        outputs, kinds = self._outputs[: len(batch)], self._cuda.api.cudaMemcpyKind
        with self._uploaded(batch):
            self._launcher.launch(len(batch))
            source = self._binding.output_address
            self._cuda.MemcpyAsync(
                outputs.ctypes.data,
                source,
                outputs.nbytes,
                kinds.cudaMemcpyDeviceToHost,
                self._stream,
            )
        return outputs.copy()

    def time(self, batch: NDArray[Any]) -> float:
        start, end = self._events
        with self._uploaded(batch):
            self._cuda.EventRecord(start, self._stream)
            self._launcher.launch(len(batch))
            self._cuda.EventRecord(end, self._stream)
        return self._cuda.EventElapsedTime(start, end) / 1000

    @contextlib.contextmanager
    def _uploaded(self, batch: NDArray[Any]) -> Iterator[None]:
        """Waits for the stream even after an error, so that no buffer is reused while in flight."""
        cuda, inputs = self._cuda, self._inputs[: len(batch)]
        cuda.use_device()
        inputs[...] = batch
        kind = cuda.api.cudaMemcpyKind.cudaMemcpyHostToDevice
        try:
            cuda.MemcpyAsync(
                self._binding.input_address, inputs.ctypes.data, inputs.nbytes, kind, self._stream
            )
            yield
        finally:
            cuda.StreamSynchronize(self._stream)

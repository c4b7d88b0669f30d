"""Enqueue an engine as a CUDA graph, one for each batch size."""

import contextlib
from dataclasses import dataclass
from typing import Any

from vit_deploy.bundle.manifest import Input, Output
from vit_deploy.errors import DeviceError
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.library import logger


@dataclass(frozen=True)
class Binding:
    """An engine with its buffers on the device, and the stream that it runs on."""

    trt: Any
    engine: Any
    input: Input
    output: Output
    input_address: int
    output_address: int
    stream: Any

    def attach(self, context: Any) -> Any:
        self.require(context, "create an execution context")
        addresses = {
            self.input.name: self.input_address,
            self.output.name: self.output_address,
        }
        for name, address in addresses.items():
            self.require(context.set_tensor_address(name, address), f"bind '{name}'")
        return context

    def set_batch(self, context: Any, batch: int) -> None:
        accepted = context.set_input_shape(self.input.name, (batch, *self.input.shape))
        self.require(accepted, f"take a batch of {batch}")

    def enqueue(self, context: Any) -> None:
        self.require(context.execute_async_v3(int(self.stream)), "run the engine")

    def require(self, result: Any, action: str) -> None:
        if result is None or result is False:
            raise DeviceError(f"TensorRT cannot {action}: {logger(self.trt).last_error}")


class CapturingLauncher:
    """A captured graph is valid only while its context is unchanged, so each size has its own.

    They never run at once, and share one workspace.
    """

    def __init__(self, binding: Binding, cuda: Cuda, owner: contextlib.ExitStack) -> None:
        self._binding, self._cuda, self._owner = binding, cuda, owner
        size = binding.engine.device_memory_size_v2
        self._workspace = cuda.on_device(size, owner), size
        self._graphs: dict[int, tuple[Any, Any]] = {}
        owner.callback(self._graphs.clear)

    def launch(self, batch: int) -> None:
        if batch not in self._graphs:
            self._graphs[batch] = self._capture(batch)
        self._cuda.GraphLaunch(self._graphs[batch][0], self._binding.stream)

    def _capture(self, batch: int) -> tuple[Any, Any]:
        binding, cuda = self._binding, self._cuda
        strategy = binding.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = binding.attach(binding.engine.create_execution_context(strategy))
        context.set_device_memory(*self._workspace)
        binding.set_batch(context, batch)
        binding.enqueue(context)  # TensorRT finishes its set-up here, which must not be captured
        cuda.StreamSynchronize(binding.stream)

        mode = cuda.api.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        with contextlib.ExitStack() as temporary:
            cuda.StreamBeginCapture(binding.stream, mode)
            try:
                binding.enqueue(context)
            finally:
                graph = cuda.StreamEndCapture(binding.stream)
                temporary.callback(cuda.GraphDestroy, graph)
            executable = cuda.GraphInstantiate(graph, 0)
        self._owner.callback(cuda.GraphExecDestroy, executable)
        return executable, context


class RtxLauncher:
    """TensorRT-RTX swaps in tuned kernels as it runs, so it captures its own graphs."""

    def __init__(self, binding: Binding, cuda: Cuda, owner: contextlib.ExitStack) -> None:
        self._binding = binding
        self._config = binding.engine.create_runtime_config()
        self._config.cuda_graph_strategy = binding.trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        self._context = binding.attach(binding.engine.create_execution_context(self._config))
        owner.callback(delattr, self, "_context")

    def launch(self, batch: int) -> None:
        self._binding.set_batch(self._context, batch)
        self._binding.enqueue(self._context)

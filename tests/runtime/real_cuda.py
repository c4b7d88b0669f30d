"""The TensorRT double on real CUDA: real buffers, streams, events and captured graphs.

An engine copies its input from the device, runs ONNX Runtime as a host function in the stream,
and copies the result back. So this runs on a GPU that the installed TensorRT does not support.
"""

import ctypes

import numpy as np
import torch

from tests.runtime import doubles
from vit_deploy.runtime.gpu.cuda import Cuda

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class ContextOnCuda(doubles.IExecutionContext):
    def __init__(self, engine, workspace):
        super().__init__(engine, workspace)
        self._staged = {}

    def execute_async_v3(self, stream_handle):
        if self._shape not in self._staged:
            self._staged[self._shape] = self._stage()
        inputs, work, outputs = self._staged[self._shape]
        source, target = (
            self._addresses[end.name] for end in (self._engine._input, self._engine._output)
        )
        cuda = Cuda()
        kind = cuda.api.cudaMemcpyKind.cudaMemcpyDefault
        cuda.MemcpyAsync(inputs.ctypes.data, source, inputs.nbytes, kind, stream_handle)
        # The driver's own call: the bindings free their wrapper after one run; a graph replays it.
        launch = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
        assert launch(ctypes.c_void_p(stream_handle), work, None) == 0
        cuda.MemcpyAsync(target, outputs.ctypes.data, outputs.nbytes, kind, stream_handle)
        return True

    def _stage(self):
        run, blank = self._engine._run, np.zeros(self._shape, self._engine._dtype)
        inputs, outputs = (torch.from_numpy(a).pin_memory().numpy() for a in (blank, run(blank)))
        return inputs, HostFunction(lambda _: np.copyto(outputs, run(inputs))), outputs


def install_on_real_cuda(monkeypatch, library):
    doubles.install_tensorrt(monkeypatch, doubles.Gpu(), library)
    monkeypatch.setattr(doubles, "IExecutionContext", ContextOnCuda)

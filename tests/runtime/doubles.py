"""Strict stand-ins for CUDA and TensorRT, which run the graph with ONNX Runtime.

Work on a stream happens only when the stream is waited for, memory is checked on every access,
and the documented rules for contexts and captures are enforced. Names that are not defined here
do not exist, and test_tensorrt.py checks those that are against the real bindings.
"""

import ctypes
import itertools
import pickle
import sys
import threading
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import tensorrt_rtx as real_trt
from cuda.bindings import runtime as real_cuda

from vit_deploy.measure.contenders import Contender
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime

WORKSPACE = 4096


class Gpu:
    """The state of the pretended device, and the faults that a test plants in it."""

    def __init__(self):
        self.architecture = 89
        self.failing = None  # the name of a CUDA function
        self.distort = lambda outputs: outputs
        self.live = {}  # handle or address: (kind, contents)
        self.capturing = {}
        self.builds = []
        self.batches = []
        self.calls = set()
        self.threads = threading.local()
        self._handles = itertools.count(1)

    def create(self, kind, contents=None):
        handle = next(self._handles)
        self.live[handle] = kind, contents
        return handle

    def allocate(self, kind, size):
        memory = (ctypes.c_byte * size)()
        ctypes.memset(memory, 0xFF, size)
        self.live[ctypes.addressof(memory)] = kind, memory
        return ctypes.addressof(memory)

    def get(self, kind, handle):
        found, contents = self.live[handle]
        assert found == kind
        return contents

    def destroy(self, kind, handle):
        self.get(kind, handle)
        assert not any(work for found, work in self.live.values() if found == "stream")
        del self.live[handle]

    def memory(self, kind, address, size):
        memory = self.get(kind, address)
        assert size <= len(memory)
        return np.frombuffer(memory, np.uint8, size)

    def enqueue(self, stream, work):
        assert self.threads.device == 0
        self.capturing.get(stream, self.get("stream", stream)).append(work)


class CudaRuntime:
    def __init__(self, gpu):
        self._gpu = gpu

    def cudaSetDevice(self, device):
        self._gpu.threads.device = device

    def cudaGetDeviceProperties(self, device):
        major, minor = divmod(self._gpu.architecture, 10)
        return SimpleNamespace(name=b"Test Double\0\0", major=major, minor=minor)

    def cudaMalloc(self, size):
        return self._gpu.allocate("device", size)

    def cudaFree(self, devPtr):
        self._gpu.destroy("device", devPtr)

    def cudaMallocHost(self, size):
        return self._gpu.allocate("pinned", size)

    def cudaFreeHost(self, ptr):
        self._gpu.destroy("pinned", ptr)

    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        gpu, kinds = self._gpu, real_cuda.cudaMemcpyKind
        ends = {
            kinds.cudaMemcpyHostToDevice: ("device", "pinned"),
            kinds.cudaMemcpyDeviceToHost: ("pinned", "device"),
        }
        to, source = ends[kind]
        gpu.enqueue(
            stream, lambda: np.copyto(gpu.memory(to, dst, count), gpu.memory(source, src, count))
        )

    def cudaStreamCreateWithFlags(self, flags):
        assert flags == real_cuda.cudaStreamNonBlocking
        return self._gpu.create("stream", [])

    def cudaStreamSynchronize(self, stream):
        assert stream not in self._gpu.capturing
        queue = self._gpu.get("stream", stream)
        while queue:
            queue.pop(0)()

    def cudaStreamDestroy(self, stream):
        self._gpu.destroy("stream", stream)

    def cudaStreamBeginCapture(self, stream, mode):
        assert mode == real_cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._gpu.capturing[stream] = []

    def cudaStreamEndCapture(self, stream):
        return self._gpu.create("graph", self._gpu.capturing.pop(stream))

    def cudaGraphInstantiate(self, graph, flags):
        return self._gpu.create("executable", self._gpu.get("graph", graph))

    def cudaGraphDestroy(self, graph):
        assert self._gpu.live.pop(graph)[0] == "graph"

    def cudaGraphLaunch(self, graphExec, stream):
        for work in self._gpu.get("executable", graphExec):
            self._gpu.enqueue(stream, work)

    def cudaGraphExecDestroy(self, graphExec):
        self._gpu.destroy("executable", graphExec)

    def cudaEventCreate(self):
        return self._gpu.create("event", [])

    def cudaEventRecord(self, event, stream):
        record = self._gpu.get("event", event)
        record.clear()
        self._gpu.enqueue(stream, lambda: record.append(len(self._gpu.batches)))

    def cudaEventElapsedTime(self, start, end):
        """A millisecond for each image."""
        [first], [last] = self._gpu.get("event", start), self._gpu.get("event", end)
        return float(sum(self._gpu.batches[first:last]))

    def cudaEventDestroy(self, event):
        self._gpu.destroy("event", event)


def cuda_module(gpu):
    module, runtime = ModuleType("cuda.bindings.runtime"), CudaRuntime(gpu)
    for name in ("cudaError_t", "cudaMemcpyKind", "cudaStreamCaptureMode", "cudaStreamNonBlocking"):
        setattr(module, name, getattr(real_cuda, name))

    def with_status(name):
        def call(*arguments):
            gpu.calls.add(name)
            if gpu.failing == name:
                return real_cuda.cudaError_t.cudaErrorMemoryAllocation, None
            result = getattr(runtime, name)(*arguments)
            return real_cuda.cudaError_t.cudaSuccess, *([] if result is None else [result])

        return call

    for name in vars(CudaRuntime):
        if name.startswith("cuda"):
            setattr(module, name, with_status(name))
    return module


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        assert min[0] == 1 <= opt[0] <= max[0]
        self._largest = max[0]


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return self._content + b"+"


class IBuilderConfig:
    __slots__ = ("_largest", "num_compute_capabilities", "profiling_verbosity", "progress_monitor")

    def clear_flag(self, flag):
        assert isinstance(flag, real_trt.BuilderFlag)

    def add_optimization_profile(self, profile):
        self._largest = profile._largest
        return 0

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        return not cache._content.strip(b"+")

    def set_compute_capability(self, compute_capability, index):
        return index < self.num_compute_capabilities


class INetworkDefinition:
    def get_input(self, index):
        value = onnx.load_from_string(self._graph).graph.input[index]
        return SimpleNamespace(
            name=value.name, shape=[d.dim_value or -1 for d in value.type.tensor_type.shape.dim]
        )


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network._graph = Path(model).read_bytes()
        return True


class Builder:
    def __init__(self, logger):
        assert isinstance(logger, real_trt.ILogger)

    def create_network(self, flags):
        assert flags == 1 << int(real_trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        self._gpu.builds.append(config._largest)
        return pickle.dumps(
            (network._graph, config._largest, self._gpu.architecture, self._trt.__version__)
        )


class IRuntimeConfig:
    __slots__ = ("cuda_graph_strategy",)


class IExecutionContext:
    def __init__(self, engine, workspace):
        self._engine, self._gpu, self._workspace = engine, engine._gpu, workspace
        self._addresses, self._shape, self._ready = {}, None, False

    def set_device_memory(self, memory, size):
        assert size >= WORKSPACE
        self._workspace = memory

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in (self._engine._input.name, self._engine._output.name)

    def set_input_shape(self, name, shape):
        self._shape, self._ready = shape, False
        return name == self._engine._input.name and 1 <= shape[0] <= self._engine._largest

    def execute_async_v3(self, stream_handle):
        gpu, engine, shape = self._gpu, self._engine, self._shape
        assert self._ready or stream_handle not in gpu.capturing, "enqueue once before a capture"
        self._ready = True

        def work():
            assert shape == self._shape, "the context changed under a captured graph"
            if self._workspace != "own":
                gpu.memory("device", self._workspace, WORKSPACE)
            size = int(np.prod(shape)) * engine._dtype.itemsize
            inputs = gpu.memory("device", self._addresses[engine._input.name], size)
            outputs = gpu.distort(engine._run(inputs.view(engine._dtype).reshape(shape)))
            target = gpu.memory("device", self._addresses[engine._output.name], outputs.nbytes)
            target[:] = outputs.ravel().view(np.uint8)
            gpu.batches.append(shape[0])

        gpu.enqueue(stream_handle, work)
        return True


class ICudaEngine:
    device_memory_size_v2 = WORKSPACE

    def __init__(self, gpu, graph, largest):
        self._gpu, self._largest, self._run = gpu, largest, OnnxRuntime(graph).run
        parsed = onnx.load_from_string(graph).graph
        self._input, self._output = parsed.input[0], parsed.output[0]
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(self._input.type.tensor_type.elem_type)

    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, strategy):
        if isinstance(strategy, IRuntimeConfig):
            assert strategy.cuda_graph_strategy == real_trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            return IExecutionContext(self, "own")
        assert strategy == real_trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return IExecutionContext(self, None)


class Runtime:
    def __init__(self, logger):
        assert isinstance(logger, real_trt.ILogger)

    def deserialize_cuda_engine(self, serialized_engine):
        try:
            graph, largest, *made_for = pickle.loads(serialized_engine)
        except pickle.UnpicklingError:
            return None
        assert made_for == [self._gpu.architecture, self._trt.__version__], "a stale engine"
        return ICudaEngine(self._gpu, graph, largest)


TENSORRT_CLASSES = [
    *(Builder, IBuilderConfig, ICudaEngine, IExecutionContext, INetworkDefinition),
    *(IOptimizationProfile, IRuntimeConfig, ITimingCache, OnnxParser, Runtime),
]


def tensorrt_module(gpu, name):
    module = ModuleType(name)
    module.__spec__, module.__version__, module.OnnxParser = (
        ModuleSpec(name, None),
        "11.0.0",
        OnnxParser,
    )
    shared = ["ILogger", "IProgressMonitor", "NetworkDefinitionCreationFlag", "BuilderFlag"]
    shared += ["ProfilingVerbosity", "ExecutionContextAllocationStrategy"]
    for each in shared + (
        ["ComputeCapability", "CudaGraphStrategy"] if name.endswith("rtx") else []
    ):
        setattr(module, each, getattr(real_trt, each))
    for kind in (Builder, Runtime):
        setattr(module, kind.__name__, type(kind.__name__, (kind,), {"_gpu": gpu, "_trt": module}))
    return module


def install_tensorrt(monkeypatch, gpu, library):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, library, tensorrt_module(gpu, library))
    # A second process would have no doubles.
    monkeypatch.setattr(Contender, "footprint", lambda *_: (0.0, 0))


def install_doubles(monkeypatch, library):
    gpu = Gpu()
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", cuda_module(gpu))
    install_tensorrt(monkeypatch, gpu, library)
    return gpu

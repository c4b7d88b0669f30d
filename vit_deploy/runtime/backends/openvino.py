"""OpenVINO on the CPU. It folds the work between the integer matmuls into them."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy.errors import DeviceError, InputError, UnavailableError
from vit_deploy.extras import install_line
from vit_deploy.runtime.threads import thread_count

# A dynamic batch is a third slower, so graphs are compiled for one image and for a group.
_GROUP = 8
_OLDEST = (2026, 5)
_TELEMETRY = "openvino_telemetry"
_AVX512_VNNI = 23  # OpenCV's number for it
_started_in: set[int] = set()


def openvino_is_installed() -> bool:
    """An older one, which an app may have for its own use, does not count."""
    try:
        return tuple(map(int, metadata.version("openvino").split(".")[:2])) >= _OLDEST
    except metadata.PackageNotFoundError:
        return False


def openvino_is_faster() -> bool:
    """Than ONNX Runtime, on 8-bit graphs."""
    return openvino_is_installed() and has_vnni() and not _lost_its_threads()


def _lost_its_threads() -> bool:
    """A fork leaves them behind, and whatever waits for one never returns."""
    return bool(_started_in - {os.getpid()})


def has_vnni() -> bool:
    import cv2

    return cv2.checkHardwareSupport(_AVX512_VNNI)


def openvino() -> ModuleType:
    """A plain import would report itself to Google Analytics; without that package, it cannot."""
    if not openvino_is_installed():
        raise UnavailableError(
            f"OpenVINO {_OLDEST[0]}.{_OLDEST[1]} or newer is not installed. "
            f"On x86-64, install it: {install_line('openvino')}"
        )
    sys.modules.setdefault(_TELEMETRY, None)  # type: ignore[arg-type]
    try:
        import openvino as library
    finally:
        if sys.modules.get(_TELEMETRY) is None:
            sys.modules.pop(_TELEMETRY, None)
    return library


class _Compiled:
    """The graph for one count of images, which its streams share equally."""

    def __init__(self, model: Any, streams: int) -> None:
        self.model, self._streams = model, streams
        self._idle: list[list[Any]] = []  # threads cannot share requests, and new ones cost 2%

    def infer(self, images: NDArray[Any]) -> NDArray[np.float32]:
        try:
            requests = self._idle.pop()
        except IndexError:
            requests = [self.model.create_infer_request() for _ in range(self._streams)]
        if self._streams == 1:
            outputs = requests[0].infer(images)[0]
        else:
            for request, share in zip(requests, np.split(images, self._streams), strict=True):
                request.start_async(share)
            for request in requests:
                request.wait()
            outputs = np.concatenate([request.get_output_tensor().data for request in requests])
        self._idle.append(requests)
        return outputs


class OpenVino:
    name = "openvino"

    def __init__(
        self, graph: Path, threads: int | None = None, bf16: bool = True, profiled: bool = False
    ) -> None:
        """`bf16` lets the float operators use it, where the processor has it."""
        if _lost_its_threads():
            raise UnavailableError(
                "OpenVINO cannot load in a fork of a process that has used it. Start this process "
                "with 'spawn', or choose the backend onnxruntime."
            )
        _started_in.add(os.getpid())
        self._core, threads = openvino().Core(), thread_count(threads)
        # Half a group on each half of the threads is faster: they seldom wait for others.
        self._streams = 1 if threads % 2 else 2
        self.bf16 = bf16 and "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._settings = {
            "PERF_COUNT": profiled,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # or two processes would take the same cores
            "INFERENCE_PRECISION_HINT": "bf16" if self.bf16 else "f32",
        }
        self._lock = threading.Lock()
        self._compiled: dict[int, _Compiled] = {}
        with _explained("cannot load the graph"):
            self._model = self._core.read_model(graph)
        self._compiled_for(1)

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        return np.concatenate([self._infer(part) for part in _parts(batch)])

    def executed_graph(self, batch: NDArray[Any]) -> Any:
        """The fused graph that runs the first part of `batch`, with times if it is profiled."""
        return self._compiled_for(len(_parts(batch)[0])).model.get_runtime_model()

    def close(self) -> None:
        with self._lock:
            self._model = None
            self._compiled.clear()

    def _compiled_for(self, images: int) -> _Compiled:
        """Each takes about a second and a copy of the weights, so only on first need."""
        with self._lock:
            if self._model is None:
                raise InputError("This model is closed. Load it again.")
            if images not in self._compiled:
                streams = min(self._streams, images)
                with _explained("cannot compile the graph"):
                    shape = self._model.input().get_partial_shape()[1:].to_shape()
                    self._model.reshape([images // streams, *shape])
                    settings = self._settings | {"NUM_STREAMS": streams}
                    model = self._core.compile_model(self._model, "CPU", settings)
                self._compiled[images] = _Compiled(model, streams)
            return self._compiled[images]

    def _infer(self, part: NDArray[Any]) -> NDArray[np.float32]:
        compiled = self._compiled_for(len(part))
        with _explained(f"fails on a batch of {len(part)}"):
            return compiled.infer(part)


def _parts(batch: NDArray[Any]) -> list[NDArray[Any]]:
    """Whole groups, then the rest one by one, which needs only the caller's thread."""
    grouped = 0 if _lost_its_threads() else len(batch) - len(batch) % _GROUP
    starts = [*range(0, grouped, _GROUP), *range(grouped, len(batch))]
    return np.split(batch, starts[1:])


@contextlib.contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no narrower base
        raise DeviceError(
            f"OpenVINO {openvino().__version__} {failure} ({' '.join(str(error).split())}). "
            "Upgrade openvino, or choose the backend onnxruntime."
        ) from error

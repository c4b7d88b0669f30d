"""The CUDA runtime, with every status checked."""

import contextlib
import ctypes
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vit_deploy.errors import DeviceError, UnavailableError
from vit_deploy.extras import needs

_DEVICE = 0  # CUDA_VISIBLE_DEVICES chooses which GPU that is


class Cuda:
    """`cuda.Malloc(size)` calls `cudaMalloc`, and returns its result or raises."""

    def __init__(self) -> None:
        with needs("tensorrt", "Running on a GPU"):
            self.api = import_module("cuda.bindings.runtime")
        try:
            self.use_device()
            properties = self.GetDeviceProperties(_DEVICE)
        except (DeviceError, RuntimeError) as error:
            raise UnavailableError(
                f"There is no usable NVIDIA GPU ({error}). "
                "Check `nvidia-smi`, or use the device 'cpu'."
            ) from error
        self.device_name = bytes(properties.name).partition(b"\0")[0].decode()
        self.architecture = 10 * properties.major + properties.minor

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.api, f"cuda{name}")

        def checked(*arguments: Any) -> Any:
            status, *results = function(*arguments)
            if status != self.api.cudaError_t.cudaSuccess:
                raise DeviceError(f"cuda{name} failed with {status.name}")
            return results[0] if results else None

        return checked

    def use_device(self) -> None:
        """The current device belongs to the calling thread."""
        self.SetDevice(_DEVICE)

    def on_device(self, size: int, owner: contextlib.ExitStack) -> int:
        address = self.Malloc(max(size, 1))
        owner.callback(self.Free, address)
        return address

    def pinned(
        self, shape: tuple[int, ...], dtype: DTypeLike, owner: contextlib.ExitStack
    ) -> NDArray[Any]:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        address = self.MallocHost(size)
        owner.callback(self.FreeHost, address)
        memory = memoryview((ctypes.c_byte * size).from_address(address))
        return np.frombuffer(memory, dtype).reshape(shape)

"""What runs a graph, behind one small protocol."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray


class Backend(Protocol):
    name: str

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """Take one or more images and return a new array. May be called from many threads."""

    def close(self) -> None: ...


@runtime_checkable
class GpuBackend(Backend, Protocol):
    device_name: str

    def device_seconds(self, batch: NDArray[Any]) -> float:
        """The model's time by CUDA events, without the copies to and from the device."""

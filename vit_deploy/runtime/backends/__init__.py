"""What runs a graph, behind one small protocol."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Backend(Protocol):
    name: str

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """Take one or more images and return a new array. May be called from many threads."""

    def close(self) -> None: ...

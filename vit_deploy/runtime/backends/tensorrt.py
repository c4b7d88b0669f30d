"""A TensorRT engine on cuda-bindings."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import ENGINES, Variant
from vit_deploy.bundle.reader import Bundle
from vit_deploy.errors import GateError, InputError
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.engines import Engines
from vit_deploy.runtime.gpu.library import tensorrt
from vit_deploy.runtime.gpu.session import Session
from vit_deploy.runtime.self_test import self_test_fault


class TensorRt:
    name = "tensorrt"

    def __init__(self, bundle: Bundle, variant: Variant) -> None:
        trt, cuda, manifest = tensorrt(), Cuda(), bundle.manifest
        self.engines = Engines(bundle, trt, cuda.architecture)
        engine, self.max_batch = self.engines.obtain(variant)
        self.device_name = cuda.device_name
        self._lock = threading.Lock()
        owner = contextlib.ExitStack()
        self._release = weakref.finalize(self, owner.close)
        try:
            self._session = Session(
                trt, cuda, engine, manifest.input, manifest.output, self.max_batch, owner
            )
            self._prove(bundle, variant)
        except BaseException:
            self.close()
            raise

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        with self._exclusive() as session:
            return np.concatenate([session.run(part) for part in self._parts(batch)])

    def device_seconds(self, batch: NDArray[Any]) -> float:
        with self._exclusive() as session:
            return sum(session.time(part) for part in self._parts(batch))

    def close(self) -> None:
        with self._lock:
            self._release()
            self.__dict__.pop("_session", None)

    def _parts(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(batch, range(self.max_batch, len(batch), self.max_batch))

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[Session]:
        with self._lock:
            if not self._release.alive:
                raise InputError("This model is closed. Load it again.")
            yield self._session

    def _prove(self, bundle: Bundle, variant: Variant) -> None:
        """Miscompiled ViT engines are reported even in FP32, so none answers before its probes."""
        if fault := self_test_fault(bundle, variant, self):
            raise GateError(
                f"The engine for {variant.name} is refused ({fault}). Use another variant, or "
                f"delete {bundle.folder / ENGINES} and build with another TensorRT version."
            )

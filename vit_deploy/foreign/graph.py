"""Feed another tool's graph, whatever its layout, types and batch size."""

from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from vit_deploy.compiler.samples import Array
from vit_deploy.errors import DeviceError, InputError
from vit_deploy.graph import precision_of
from vit_deploy.measure.faults.trace import Tracer, Values
from vit_deploy.runtime.backends.onnxruntime import open_session, session_options

_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_DYNAMIC_SIZES = (1, 2, 3)
_USUAL_SIZES = (4, 8, 16, 32)


class ForeignGraph:
    """Float inputs are normalized, and uint8 inputs are RGB pixels."""

    def __init__(self, path: Path, threads: int | None) -> None:
        self.path, self._session = path, open_session(path, session_options(threads))
        first, *others = self._session.get_inputs()
        if others or len(first.shape) != 4 or first.type not in _TYPES:
            found = ", ".join(f"{each.name} {each.type} {each.shape}" for each in (first, *others))
            raise InputError(f"{path} takes {found}. Give a graph that takes one batch of images.")
        self._input, self._dtype = first.name, _TYPES[first.type]
        self.takes_floats = self._dtype != np.uint8
        batch, *sides = first.shape
        self._channels_last = sides[2] in (1, 3) and sides[0] not in (1, 3)
        size = tuple(sides[:2] if self._channels_last else sides[1:])
        self.size = size if all(isinstance(side, int) for side in size) else None
        self.batch: int | None = batch if isinstance(batch, int) else None
        """The only size that it takes, if there is one."""
        self._output = 0
        described = ir.load(path).graph
        self.precision = precision_of(described)
        self.is_ours = any(name.startswith("stem.patch_embed") for name in described.initializers)

    def try_batches(self, images: Array, width: int) -> str | None:
        """Find the output of this width, and say how the batch size is baked in if it is."""
        if self.batch is not None:
            self._run_once(images, self.batch, width)
            return f"a batch size of {self.batch} is baked into its input '{self._input}'"
        errors = {}
        for size in (*_DYNAMIC_SIZES, *_USUAL_SIZES):
            try:
                self._run_once(images, size, width)
                self.batch = size
            except DeviceError as error:
                errors[size] = error
            if size >= _DYNAMIC_SIZES[-1] and self.batch:
                break
        if not errors:
            self.batch = None
            return None
        if self.batch is None:
            raise errors[1]
        return f"a batch size of {self.batch} is baked in. {errors[min(errors)]}"

    def run(self, images: Array) -> Array:
        """A batch that is too short is filled up with copies."""
        size = self.batch or 8
        parts = np.split(images, range(size, len(images), size))
        filled = (np.resize(part, (self.batch or len(part), *part.shape[1:])) for part in parts)
        outputs = np.concatenate([self._outputs(batch)[self._output] for batch in filled])
        return outputs.reshape(len(outputs), -1)[: len(images)].astype(np.float32)

    def feed(self, images: Array) -> Array:
        if self.takes_floats == self._channels_last:
            images = images.transpose((0, 2, 3, 1) if self._channels_last else (0, 3, 1, 2))
        return np.ascontiguousarray(images, self._dtype)

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(self.path)

    def trace(self, image: Array) -> Values:
        size = self.batch or 1
        values = self.tracer(self.feed(np.stack([image] * size)))
        return {v: a[:1] if a.ndim > 1 and len(a) == size else a for v, a in values.items()}

    def _run_once(self, images: Array, size: int, width: int) -> None:
        shapes = [
            each.shape for each in self._outputs(np.resize(images, (size, *images.shape[1:])))
        ]
        fitting = [n for n, s in enumerate(shapes) if s[:1] == (size,) and np.prod(s[1:]) == width]
        if not fitting:
            found = " and ".join(str(list(shape)) for shape in shapes)
            raise DeviceError(f"It outputs {found} where the source outputs [{size}, {width}].")
        self._output = fitting[0]

    def _outputs(self, images: Array) -> list[Array]:
        try:
            return self._session.run(None, {self._input: self.feed(images)})
        except Exception as error:  # its errors share no narrower base
            raise DeviceError(f"A batch of {len(images)} fails: {error}") from error

"""Run any ONNX graph with everything that it computes from its input exposed."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vit_deploy.graph import temporary_file
from vit_deploy.runtime.backends.onnxruntime import open_session, session_options

Values = dict[ir.Value, NDArray[np.float32]]
"""The float tensors, in running order."""


class Tracer:
    def __init__(self, path: Path) -> None:
        model = ir.load(path)
        self.graph = model.graph
        self.graph.sort()
        (self._input,) = (value for value in self.graph.inputs if value.const_value is None)
        derived = {self._input}
        self._values: list[ir.Value] = []
        for node in self.graph:
            if derived.intersection(node.inputs):
                derived.update(node.outputs)
                if node.op_type != "QuantizeLinear":  # NumPy has no FP8
                    self._values += [value for value in node.outputs if value.name]
        self.graph.outputs.extend([v for v in self._values if not v.is_graph_output()])
        with temporary_file(model) as exposed:
            self._session = open_session(exposed, session_options(None))

    def __call__(self, batch: NDArray[Any]) -> Values:
        names = [value.name for value in self._values]
        arrays = self._session.run(names, {self._input.name: batch})
        return {
            value: array.astype(np.float32, copy=False)
            for value, array in zip(self._values, arrays, strict=True)
            if isinstance(array, np.ndarray) and array.dtype.kind == "f"
        }

    def one(self, image: NDArray[Any]) -> Values:
        return self(image[None])


def node_name(value: ir.Value) -> str:
    node = value.producer()
    return f"{node.op_type} node '{node.name or value.name}'" if node else f"'{value.name}'"

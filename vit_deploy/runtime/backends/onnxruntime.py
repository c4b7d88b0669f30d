"""ONNX Runtime on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from vit_deploy.errors import DeviceError, InputError
from vit_deploy.runtime.threads import thread_count

# Larger batches are no faster on a CPU, and the memory arena never shrinks.
LARGEST_BATCH = 8


def session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    options.log_severity_level = 4  # errors are raised anyway
    # Idle workers would otherwise spin on, and take the cores from decoding or another model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Run a GPU graph's Q/DQ as written: the CPU kernels that it would fuse into can saturate.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def open_session(
    graph: Path | bytes, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise DeviceError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load the graph ({error}). "
            "Upgrade onnxruntime, or export it again."
        ) from error


class OnnxRuntime:
    name = "onnxruntime"

    def __init__(self, graph: Path | bytes, threads: int | None = None) -> None:
        self._session: onnxruntime.InferenceSession | None = open_session(
            graph, session_options(threads)
        )
        self._input = self._session.get_inputs()[0].name

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        session = self._session
        if session is None:
            raise InputError("This model is closed. Load it again.")
        parts = np.split(batch, range(LARGEST_BATCH, len(batch), LARGEST_BATCH))
        try:
            return np.concatenate([session.run(None, {self._input: part})[0] for part in parts])
        except Exception as error:
            raise DeviceError(f"ONNX Runtime fails on a batch of {len(batch)}: {error}") from error

    def close(self) -> None:
        self._session = None

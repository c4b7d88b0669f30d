"""The CPU peers, each with the best settings that we know. Their graphs are kept between runs."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization

from benchmarks.stock import stock_export
from vit_deploy.measure.latency import interleave, wall_clock
from vit_deploy.runtime.backends.onnxruntime import open_session
from vit_deploy.runtime.backends.openvino import openvino

Run = Callable[[np.ndarray], np.ndarray]
# Without reduce_range, these kernels saturate on x86 that lacks VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
# SmoothQuant's alpha. At NNCF's default of 0.95, ViT-B has twenty times the KL and is no peer.
_SMOOTHING = 0.3
_TRIAL_ROUNDS = 7


@dataclass
class Peers:
    model: torch.nn.Module
    calibration: np.ndarray
    calibration_name: str
    folder: Path
    threads: int

    def pytorch_eager(self) -> Run:
        return _torch_run(self.model)

    def torch_compile(self) -> Run:
        return _torch_run(torch.compile(self.model, dynamic=False, options={"freezing": True}))

    def onnxruntime_fp32(self) -> Run:
        return self._onnxruntime(self._export("stock"))

    def onnxruntime_dynamic_int8(self) -> Run:
        return self._dynamic("stock")

    def onnxruntime_tuned_dynamic_int8(self) -> Run:
        """Exported with plain attention, whose graph has no guard against NaN to run.

        ONNX Runtime's transformer optimizer made it slower, and is not used.
        """
        return self._dynamic("plain")

    def onnxruntime_static_int8(self) -> Run:
        """Only the inputs of linear layers: quantizing more ruins a ViT."""
        feeds = iter({"pixel_values": image[None]} for image in self.calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict | None:
                return next(feeds, None)

        def make(path: Path) -> None:
            stock = self._unshaped("plain")
            weights = {tensor.name for tensor in stock.graph.initializer}
            nodes = [n for n in stock.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
            quantization.quantize_static(
                stock,
                path,
                Reader(),
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=[node.name for node in nodes],
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
                **_WEIGHTS,
            )

        return self._onnxruntime(self._cached(f"static-{self.calibration_name}.onnx", make))

    def openvino_fp32(self) -> Run:
        return self._openvino(self._export("stock"), INFERENCE_PRECISION_HINT="f32")

    def openvino_default(self) -> Run:
        """BF16 where the processor has it, and FP32 elsewhere."""
        return self._openvino(self._export("stock"))

    def openvino_nncf_int8(self) -> Run:
        import nncf

        def make(path: Path) -> None:
            alphas = nncf.AdvancedSmoothQuantParameters(matmul=_SMOOTHING)
            quantized = nncf.quantize(
                openvino().Core().read_model(self._export("stock")),
                nncf.Dataset([image[None] for image in self.calibration]),
                model_type=nncf.ModelType.TRANSFORMER,
                advanced_parameters=nncf.AdvancedQuantizationParameters(smooth_quant_alphas=alphas),
            )
            openvino().save_model(quantized, path, compress_to_fp16=False)

        return self._openvino(self._cached(f"nncf-{_SMOOTHING}-{self.calibration_name}.xml", make))

    def _dynamic(self, attention: str) -> Run:
        def make(path: Path) -> None:
            quantization.quantize_dynamic(self._unshaped(attention), path, ["MatMul"], **_WEIGHTS)

        return self._onnxruntime(self._cached(f"{attention}-dynamic.onnx", make))

    def _export(self, attention: str) -> Path:
        def make(path: Path) -> None:
            model = _with_plain_attention(self.model) if attention == "plain" else self.model
            stock_export(model, self.calibration, path)

        return self._cached(f"{attention}.onnx", make)

    def _unshaped(self, attention: str) -> onnx.ModelProto:
        """The quantizer's shape inference trips over the exporter's own annotations."""
        exported = onnx.load(self._export(attention))
        del exported.graph.value_info[:]
        return exported

    def _cached(self, name: str, make: Callable[[Path], None]) -> Path:
        path = self.folder / name
        if not path.exists():
            make(path)
        return path

    def _onnxruntime(self, path: Path) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # fair to the next one
        session = open_session(path, options)
        return lambda batch: session.run(None, {"pixel_values": batch})[0]

    def _openvino(self, path: Path, **settings: object) -> Run:
        settings |= {"INFERENCE_NUM_THREADS": self.threads}

        def in_streams(shape: tuple[int, ...], streams: int) -> Run:
            core = openvino().Core()
            model = core.read_model(path)
            model.reshape([shape[0] // streams, *shape[1:]])  # a fixed shape is its fastest
            compiled = core.compile_model(model, "CPU", settings | {"NUM_STREAMS": streams})
            requests = [compiled.create_infer_request() for _ in range(streams)]

            def run(batch: np.ndarray) -> np.ndarray:
                if streams == 1:
                    return requests[0].infer(batch, share_inputs=True)[0]
                for request, share in zip(requests, np.split(batch, streams), strict=True):
                    request.start_async(share, share_inputs=True)
                for request in requests:
                    request.wait()
                return np.concatenate([request.get_output_tensor().data for request in requests])

            return run

        @cache
        def fastest(shape: tuple[int, ...]) -> Run:
            """Splitting a batch among the threads, as our own backend does, often pays."""
            counts = {1, math.gcd(shape[0], self.threads)}
            runs = [in_streams(shape, streams) for streams in counts]
            timers = {run: wall_clock(run, np.resize(self.calibration, shape)) for run in runs}
            times = interleave(timers, _TRIAL_ROUNDS)
            return min(runs, key=lambda run: times[run].p50_ms)

        return lambda batch: fastest(batch.shape)(batch)


def _with_plain_attention(model: torch.nn.Module) -> torch.nn.Module:
    plain = copy.deepcopy(model)
    for part in plain.modules():
        if hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("eager")
        if hasattr(part, "fused_attn"):
            part.fused_attn = False
    return plain


def _torch_run(model: Callable) -> Run:
    def run(batch: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return model(torch.from_numpy(batch)).numpy()

    return run


NAMES = [name for name in vars(Peers) if not name.startswith("_")]

"""The CPU peers, each with the best settings that we know. Their graphs are kept between runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.stock import stock_export
from vit_deploy.runtime.backends.onnxruntime import open_session, session_options

Run = Callable[[np.ndarray], np.ndarray]
# Without reduce_range, these kernels saturate on x86 that lacks VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}


@dataclass
class Peers:
    model: torch.nn.Module
    calibration: np.ndarray
    folder: Path
    threads: int

    def pytorch_eager(self) -> Run:
        return _torch_run(self.model)

    def torch_compile(self) -> Run:
        return _torch_run(torch.compile(self.model, dynamic=False, options={"freezing": True}))

    def onnxruntime_fp32(self) -> Run:
        return self._onnxruntime(self._stock())

    def onnxruntime_dynamic_int8(self) -> Run:
        def make(path: Path) -> None:
            quantization.quantize_dynamic(self._unshaped(), path, ["MatMul"], **_WEIGHTS)

        return self._onnxruntime(self._cached("dynamic.onnx", make))

    def onnxruntime_fused_dynamic_int8(self) -> Run:
        """After ONNX Runtime's own transformer optimizer, as its documentation advises."""

        def make(path: Path) -> None:
            fused = optimize_model(self._unshaped(), model_type="vit", opt_level=0).model
            floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            kinds = ["MatMul", "Attention"]
            quantization.quantize_dynamic(fused, path, kinds, extra_options=floats, **_WEIGHTS)

        return self._onnxruntime(self._cached("fused-dynamic.onnx", make))

    def onnxruntime_static_int8(self) -> Run:
        """Only the inputs of linear layers: quantizing more ruins a ViT."""
        feeds = iter({"pixel_values": image[None]} for image in self.calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict | None:
                return next(feeds, None)

        def make(path: Path) -> None:
            stock = self._unshaped()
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

        return self._onnxruntime(self._cached("static.onnx", make))

    def openvino_fp32(self) -> Run:
        return self._openvino(self._stock())

    def openvino_nncf_int8(self) -> Run:
        import nncf
        import openvino

        def make(path: Path) -> None:
            quantized = nncf.quantize(
                openvino.Core().read_model(self._stock()),
                nncf.Dataset([image[None] for image in self.calibration]),
                model_type=nncf.ModelType.TRANSFORMER,
            )
            openvino.save_model(quantized, path, compress_to_fp16=False)

        return self._openvino(self._cached("nncf.xml", make))

    def _stock(self) -> Path:
        return self._cached("stock.onnx", lambda p: stock_export(self.model, self.calibration, p))

    def _unshaped(self) -> onnx.ModelProto:
        """The quantizer's shape inference trips over the exporter's own annotations."""
        stock = onnx.load(self._stock())
        del stock.graph.value_info[:]
        return stock

    def _cached(self, name: str, make: Callable[[Path], None]) -> Path:
        path = self.folder / name
        if not path.exists():
            make(path)
        return path

    def _onnxruntime(self, path: Path) -> Run:
        options = session_options(self.threads)
        options.add_session_config_entry("session.disable_quant_qdq", "0")
        session = open_session(path, options)
        return lambda batch: session.run(None, {"pixel_values": batch})[0]

    def _openvino(self, path: Path) -> Run:
        import openvino

        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": self.threads}
        compiled = {}

        def run(batch: np.ndarray) -> np.ndarray:
            if batch.shape not in compiled:  # a fixed shape is its fastest
                model = openvino.Core().read_model(path)
                model.reshape(list(batch.shape))
                compiled[batch.shape] = openvino.compile_model(model, "CPU", settings)
            return compiled[batch.shape](batch)[0]

        return run


def _torch_run(model: Callable) -> Run:
    def run(batch: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return model(torch.from_numpy(batch)).numpy()

    return run


NAMES = [name for name in vars(Peers) if not name.startswith("_")]

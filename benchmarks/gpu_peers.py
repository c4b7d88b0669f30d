"""Time a bundle's GPU variants beside TensorRT's FP16 engine of the stock export.

Times are by CUDA events, without copies, in interleaved rounds.
"""

import argparse
import contextlib
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import vit_deploy
from benchmarks.stock import stock_export, stock_inputs, stock_model
from vit_deploy import progress
from vit_deploy.bundle.manifest import PROBE_INPUTS, PYTORCH_OUTPUTS, Input
from vit_deploy.bundle.parity import compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure.latency import interleave
from vit_deploy.runtime.gpu.builder import build
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.engines import runs_on
from vit_deploy.runtime.gpu.library import tensorrt
from vit_deploy.runtime.gpu.session import Session

PEER = "TensorRT FP16, stock export"


class InHalf(torch.nn.Module):
    """TensorRT 11 takes its precision from the graph."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.half()

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values.half()).float()


def peer_session(
    bundle: Bundle, source: Path | None, batch: int, owner: contextlib.ExitStack
) -> Session:
    manifest, trt = bundle.manifest, tensorrt()
    example = stock_inputs(manifest, bundle.array(PROBE_INPUTS))
    with tempfile.TemporaryDirectory() as folder, progress.step(f"Building {PEER}"):
        path = Path(folder, "stock.onnx")
        stock_export(InHalf(stock_model(manifest, source)).eval(), example, path)
        engine = build(trt, path, batch).engine
    graph_input = Input(name="pixel_values", dtype="float32", shape=example.shape[1:])
    output = manifest.output.model_copy(update={"name": "outputs"})
    return Session(trt, Cuda(), engine, graph_input, output, batch, owner)


def measure(folder: Path, source: Path | None, batch: int, rounds: int) -> list[str]:
    bundle, cuda = Bundle(folder), Cuda()
    chosen = np.arange(batch) % len(bundle.array(PROBE_INPUTS))
    inputs, reference = (bundle.array(name)[chosen] for name in (PROBE_INPUTS, PYTORCH_OUTPUTS))
    with contextlib.ExitStack() as owner:
        peer, theirs = (
            peer_session(bundle, source, batch, owner),
            stock_inputs(bundle.manifest, inputs),
        )
        timers, outputs = {PEER: partial(peer.time, theirs)}, {PEER: peer.run(theirs)}
        for variant in bundle.variants("cuda"):
            if runs_on(variant, cuda.architecture):
                vit_deploy.build_engines(folder, variants=[variant.name], max_batch=batch)
                model = owner.enter_context(vit_deploy.load(folder, variant.name, "cuda"))
                timers[variant.name] = partial(model.backend.device_seconds, inputs)
                outputs[variant.name] = model.run(inputs)
        latencies = interleave(timers, rounds)
    lines = [
        f"{bundle.manifest.origin.name}; {cuda.device_name}; "
        f"TensorRT {tensorrt().__version__}; batch {batch}",
        "",
        "| System | ms | × peer | Worst cosine on the probes |",
        "| --- | --- | --- | --- |",
    ]
    for name, latency in latencies.items():
        ratio = latencies[PEER].p50_ms / latency.p50_ms
        cosine = compare(reference, outputs[name], "embedding").worst_cosine
        lines.append(f"| {name} | {latency.p50_ms:.3f} | {ratio:.2f} | {cosine:.4f} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--source", type=Path, help="the model's folder, if it is not on the hub")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=50)
    arguments = parser.parse_args()
    try:
        with progress.reporting(), progress.hushed():
            lines = measure(arguments.bundle, arguments.source, arguments.batch, arguments.rounds)
    except vit_deploy.VitDeployError as error:
        parser.exit(error.exit_code, f"Error: {error}\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

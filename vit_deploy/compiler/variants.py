"""Write a variant into the bundle, if it passes its gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vit_deploy import progress
from vit_deploy.bundle.manifest import Gate, OpenVinoGate, Schedule, Variant
from vit_deploy.bundle.parity import Limit, OutputKind, compare
from vit_deploy.compiler.graphs import Graphs, is_for_gpu
from vit_deploy.compiler.samples import Array, Samples, run_in_chunks
from vit_deploy.errors import DeviceError, GateError
from vit_deploy.graph import save
from vit_deploy.measure.gates import judge
from vit_deploy.measure.limits import gate_limit, widened
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
from vit_deploy.runtime.backends.openvino import OpenVino, openvino_is_installed

# With more than this share of its weights in float, a model no longer deserves its name.
_MOST_FLOAT = 0.5


@dataclass(frozen=True)
class VariantWriter:
    folder: Path
    kind: OutputKind
    probes: Samples

    def write(self, precision: str, graphs: Graphs, samples: Samples) -> Variant:
        """Keep more and more of the most sensitive layers in float, until the gate passes."""
        limit = gate_limit(precision, self.kind, on_probes=samples is self.probes)
        for float_layers in _fallbacks(precision, graphs, samples):
            try:
                return self.write_once(precision, graphs, samples, limit, float_layers)
            except GateError as error:
                miss = error
                progress.say(str(miss))
        if not graphs.plan(precision):
            raise miss
        raise GateError(
            f"{miss} That is with {len(float_layers)} layers kept in float. Calibrate on your own "
            "pictures with --images, or choose other --variants."
        )

    def write_once(
        self,
        name: str,
        graphs: Graphs,
        samples: Samples,
        limit: Limit,
        float_layers: Sequence[str],
        schedule: Schedule | None = None,
    ) -> Variant:
        precision, path = name.removesuffix("-fast"), self.folder / f"{name}.onnx"
        weights = save(graphs.graph(precision, float_layers), path)
        with progress.step(f"Gating {name} on {len(samples)} {samples.origin}"):
            gate, on_probes = self._gate(OnnxRuntime(path), samples, limit)
        if not gate.passed or not np.isfinite(on_probes).all():
            for file in filter(None, (path.name, weights)):
                (self.folder / file).unlink()
            cause = "its outputs for the probes hold NaN" if gate.passed else gate.describe()
            raise GateError(f"{name} missed its gate: {cause}.")
        np.save(self.folder / f"probes.{name}.npy", on_probes)

        # Other kernels round differently, which moves a variant about as far as quantizing did.
        usual = gate_limit(precision, self.kind, on_probes=True)
        distance = usual.measured(compare(self.probes.reference, on_probes, self.kind))
        tolerance, on_openvino = widened(usual, distance, 2), None
        if precision == "int8" and openvino_is_installed():  # it runs fp32 no faster
            try:
                with progress.step(f"Gating {name} on OpenVINO too"):
                    on_openvino = self._openvino_gate(path, samples, limit, tolerance, on_probes)
            except (GateError, DeviceError) as error:
                progress.say(f"{name} will run only on ONNX Runtime. {error}")
        return Variant(
            name=name,
            device="cuda" if is_for_gpu(name) else "cpu",
            graph=path.name,
            weights=weights,
            probe_outputs=f"probes.{name}.npy",
            gate=gate,
            openvino=on_openvino,
            tolerance=tolerance,
            float_layers=list(float_layers),
            schedule=schedule,
        )

    def _openvino_gate(
        self, path: Path, samples: Samples, limit: Limit, tolerance: Limit, recorded: Array
    ) -> OpenVinoGate:
        backend = OpenVino(path)
        gate, on_probes = self._gate(backend, samples, limit)
        if not gate.passed:
            raise GateError(f"It missed its gate on OpenVINO: {gate.describe()}.")
        for reference in (recorded, self.probes.reference):  # as every load will
            if not tolerance.holds(parity := compare(reference, on_probes, self.kind)):
                raise GateError(f"It missed its self-test there: {tolerance.describe(parity)}.")
        return OpenVinoGate(**dict(gate), bf16=backend.bf16)

    def _gate(self, backend: Backend, samples: Samples, limit: Limit) -> tuple[Gate, Array]:
        run = backend.run
        on_probes = run_in_chunks(run, self.probes.inputs, "probes")
        outputs = (
            on_probes if samples is self.probes else run_in_chunks(run, samples.inputs, "gate")
        )
        gate = judge(samples.reference, outputs, self.kind, limit, samples.origin, samples.labels)
        return gate, on_probes


def _fallbacks(precision: str, graphs: Graphs, samples: Samples) -> Iterator[list[str]]:
    always = graphs.always_float(precision)
    plan = {name: layer for name, layer in graphs.plan(precision).items() if name not in always}
    if always and not plan:
        raise GateError(f"{precision} needs --images: no layer of this model has a known range.")
    yield always
    if not plan:
        return
    ranked = list(graphs.harm(precision, plan, samples.inputs))
    sizes = np.cumsum([plan[name].weight.numel() for name in ranked])
    most = int((sizes <= _MOST_FLOAT * sizes[-1]).sum())
    count = 0
    while count < most:
        count = min(max(count + 1, count * 8 // 5), most)
        progress.say(f"Keeping the {count} most sensitive of {len(plan)} layers in float.")
        yield always + ranked[:count]

"""Choose a variant and a backend, and open them."""

from collections.abc import Collection

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.reader import Bundle
from vit_deploy.errors import GateError, InputError
from vit_deploy.extras import install_line
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
from vit_deploy.runtime.backends.openvino import OpenVino, openvino_is_faster
from vit_deploy.runtime.backends.tensorrt import TensorRt
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.engines import runs_on
from vit_deploy.runtime.model import Model
from vit_deploy.runtime.self_test import self_test_fault
from vit_deploy.runtime.start import OpenedEarly, Request

BACKENDS = {OnnxRuntime.name: "cpu", OpenVino.name: "cpu", TensorRt.name: "cuda"}
"""With their devices."""


def open_model(request: Request, opened_early: OpenedEarly) -> Model:
    opened = Bundle(request.folder)
    choices = candidates(opened, request.variant, request.device)
    chosen = _fastest_for_gpu(choices) if len(choices) > 1 else choices[0]
    name = choose_backend(chosen, request.device, request.backend)
    backend = opened_early(opened.folder / chosen.graph)
    if backend is None or backend.name != name:
        backend = open_backend(name, opened, chosen, request.threads)
    if fault := fault_on_load(opened, chosen, backend):
        backend.close()
        raise GateError(
            f"{chosen.name} is refused on {name} ({fault}). Choose the backend onnxruntime, and "
            "run `vit-deploy verify`."
        )
    return Model(opened, chosen.name, backend, request.threads)


def candidates(bundle: Bundle, variant: str | None, device: str) -> list[Variant]:
    """Several only where the choice depends on the GPU."""
    if device == "cpu":
        return [bundle.variant(variant)] if variant else bundle.variants("cpu")[:1]
    if device == "cuda":
        return [bundle.variant(variant, "cuda")] if variant else bundle.variants("cuda")
    raise InputError(f"There is no device '{device}'. Choose cpu or cuda.")


def backends_for(variant: Variant) -> tuple[str, ...]:
    """ONNX Runtime runs the GPU graphs too, slowly, which is how they are gated."""
    if variant.device == "cuda":
        return OnnxRuntime.name, TensorRt.name
    return (OnnxRuntime.name, OpenVino.name) if variant.openvino else (OnnxRuntime.name,)


def choose_backend(variant: Variant, device: str, wanted: str | None = None) -> str:
    """`wanted`, if it may run the variant, or else the fastest on this machine."""
    if wanted is None:
        if device == "cuda":
            return TensorRt.name
        return OpenVino.name if variant.openvino and openvino_is_faster() else OnnxRuntime.name
    check_backend_names([wanted])
    if BACKENDS[wanted] != device:
        raise InputError(
            f"The backend {wanted} is for the device {BACKENDS[wanted]}, not {device}."
        )
    if wanted not in backends_for(variant):
        raise InputError(
            f"{variant.name} has not passed its gate on {wanted}. Choose the backend onnxruntime, "
            f"or export int8 or int8-fast again after: {install_line(wanted)}"
        )
    return wanted


def open_backend(name: str, bundle: Bundle, variant: Variant, threads: int | None) -> Backend:
    if name == TensorRt.name:
        return TensorRt(bundle, variant)
    if name == OpenVino.name:
        assert variant.openvino
        return OpenVino(bundle.graph(variant), threads, variant.openvino.bf16)
    return OnnxRuntime(bundle.graph(variant), threads)


def fault_on_load(bundle: Bundle, variant: Variant, backend: Backend) -> str | None:
    """OpenVINO rewrites a graph for each processor, so it answers only after its probes."""
    if backend.name != OpenVino.name:
        return None
    return self_test_fault(bundle, variant, backend, singly=True)  # groups are compiled on need


def _fastest_for_gpu(variants: list[Variant]) -> Variant:
    architecture = Cuda().architecture
    return next((variant for variant in variants if runs_on(variant, architecture)), variants[0])


def check_backend_names(names: Collection[str]) -> None:
    if unknown := set(names) - set(BACKENDS):
        raise InputError(
            f"There is no backend '{min(unknown)}'. Choose from {', '.join(BACKENDS)}."
        )

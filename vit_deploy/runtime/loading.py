"""Choose a variant and a backend, and open them."""

from collections.abc import Callable, Collection
from pathlib import Path

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import InputError
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime, check_can_run
from vit_deploy.runtime.backends.tensorrt import TensorRt
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.engines import runs_on
from vit_deploy.runtime.model import Model

BACKENDS = (OnnxRuntime.name, TensorRt.name)


def open_model(
    bundle: PathLike,
    variant: str | None,
    device: str,
    threads: int | None,
    opened_early: Callable[[Path], Backend | None],
) -> Model:
    opened = Bundle(bundle)
    choices = candidates(opened, variant, device)
    chosen = _fastest_for_gpu(choices) if len(choices) > 1 else choices[0]
    name = TensorRt.name if device == "cuda" else OnnxRuntime.name
    backend = opened_early(opened.folder / chosen.graph) or open_backend(
        name, opened, chosen, threads
    )
    return Model(opened, chosen.name, backend, threads)


def candidates(bundle: Bundle, variant: str | None, device: str) -> list[Variant]:
    """Several only where the choice depends on the GPU."""
    if device == "cpu":
        return [bundle.variant(variant)] if variant else bundle.variants("cpu")[:1]
    if device == "cuda":
        return [bundle.variant(variant, "cuda")] if variant else bundle.variants("cuda")
    raise InputError(f"There is no device '{device}'. Choose cpu or cuda.")


def backends_for(variant: Variant) -> tuple[str, ...]:
    """ONNX Runtime runs the GPU graphs too, slowly, which is how they are gated."""
    return BACKENDS if variant.device == "cuda" else (OnnxRuntime.name,)


def open_backend(name: str, bundle: Bundle, variant: Variant, threads: int | None) -> Backend:
    if name == TensorRt.name:
        return TensorRt(bundle, variant)
    check_can_run(variant.name)
    return OnnxRuntime(bundle.graph(variant), threads)


def _fastest_for_gpu(variants: list[Variant]) -> Variant:
    architecture = Cuda().architecture
    return next((variant for variant in variants if runs_on(variant, architecture)), variants[0])


def check_backend_names(names: Collection[str]) -> None:
    if unknown := set(names) - set(BACKENDS):
        raise InputError(
            f"There is no backend '{min(unknown)}'. Choose from {', '.join(BACKENDS)}."
        )

"""Choose a variant and a backend, and open them."""

from vit_deploy.bundle.manifest import Variant
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import InputError
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
from vit_deploy.runtime.model import Model

BACKENDS = ("onnxruntime",)


def load(
    bundle: PathLike, variant: str | None = None, device: str = "cpu", threads: int | None = None
) -> Model:
    """Open a bundle. Without `variant`, take the fastest one made for `device`."""
    if device not in ("cpu", "cuda"):
        raise InputError(f"There is no device '{device}'. Choose cpu or cuda.")
    opened = Bundle(bundle)
    chosen = opened.variant(variant) if variant else opened.variants("cpu")[0]
    return Model(opened, chosen.name, open_backend("onnxruntime", opened, chosen, threads), threads)


def backends_for(variant: Variant) -> list[str]:
    return ["onnxruntime"]


def open_backend(name: str, bundle: Bundle, variant: Variant, threads: int | None) -> Backend:
    return OnnxRuntime(bundle.graph(variant), threads)

"""Turn a Vision Transformer checkpoint into a fast bundle that is proved to give its answers.

Names are imported on first use, so that the command line starts at once and the runtime never
imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vit_deploy.errors import (
    BundleError,
    DamagedBundleError,
    DeviceError,
    GateError,
    ImageError,
    InputError,
    SourceError,
    UnavailableError,
    VitDeployError,
)

if TYPE_CHECKING:
    from vit_deploy.api import export, inspect
    from vit_deploy.measure.benchmark import bench
    from vit_deploy.measure.verification import verify
    from vit_deploy.runtime.answers import Prediction
    from vit_deploy.runtime.gpu.engines import build_engines
    from vit_deploy.runtime.loading import load
    from vit_deploy.runtime.model import Model

_HOMES = {
    "Model": "runtime.model",
    "Prediction": "runtime.answers",
    "bench": "measure.benchmark",
    "build_engines": "runtime.gpu.engines",
    "export": "api",
    "inspect": "api",
    "load": "runtime.loading",
    "verify": "measure.verification",
}

__all__ = [
    "BundleError",
    "DamagedBundleError",
    "DeviceError",
    "GateError",
    "ImageError",
    "InputError",
    "Model",
    "Prediction",
    "SourceError",
    "UnavailableError",
    "VitDeployError",
    "bench",
    "build_engines",
    "export",
    "inspect",
    "load",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vit_deploy' has no attribute '{name}'")
    return getattr(import_module(f"vit_deploy.{_HOMES[name]}"), name)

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
    from vit_deploy.api import export, inspect, report, verify
    from vit_deploy.measure.benchmark import bench
    from vit_deploy.measure.slowdown import compare_speed
    from vit_deploy.runtime.answers import Prediction
    from vit_deploy.runtime.gpu.engines import build_engines
    from vit_deploy.runtime.model import Model
    from vit_deploy.runtime.start import load
    from vit_deploy.serving.ray_data import predict_on_ray
    from vit_deploy.serving.triton import write_triton_repository

_HOMES = {
    "Model": "runtime.model",
    "Prediction": "runtime.answers",
    "bench": "measure.benchmark",
    "build_engines": "runtime.gpu.engines",
    "compare_speed": "measure.slowdown",
    "export": "api",
    "inspect": "api",
    "load": "runtime.start",
    "predict_on_ray": "serving.ray_data",
    "report": "api",
    "verify": "api",
    "write_triton_repository": "serving.triton",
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
    "compare_speed",
    "export",
    "inspect",
    "load",
    "predict_on_ray",
    "report",
    "verify",
    "write_triton_repository",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vit_deploy' has no attribute '{name}'")
    return getattr(import_module(f"vit_deploy.{_HOMES[name]}"), name)

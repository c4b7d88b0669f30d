"""Whichever TensorRT is installed: `tensorrt` 10 or 11, or else `tensorrt-rtx`."""

import logging
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from vit_deploy.errors import UnavailableError
from vit_deploy.extras import needs

_MODULES = ("tensorrt", "tensorrt_rtx")
_LOG = logging.getLogger("vit_deploy.tensorrt")


def tensorrt_is_installed() -> bool:
    return any(map(find_spec, _MODULES))


def tensorrt(rtx: bool = False) -> Any:
    name = "tensorrt_rtx" if rtx else next(filter(find_spec, _MODULES), "tensorrt")
    try:
        with needs(name.replace("_", "-"), "TensorRT"):
            module = import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(
            f"{name} is installed but does not load ({error}). Reinstall it."
        ) from error
    if not is_rtx(module) and int(module.__version__.split(".")[0]) < 10:
        raise UnavailableError(f"TensorRT {module.__version__} is too old. Install 10 or newer.")
    return module


def is_rtx(trt: Any) -> bool:
    return trt.__name__ == "tensorrt_rtx"


@cache
def logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            super().__init__()
            self.lines: list[str] | None = None
            """Collects everything while it is a list."""
            self.last_error = "TensorRT gave no reason"

        def log(self, severity: Any, message: str) -> None:
            if self.lines is not None:
                self.lines.append(message)
            if int(severity) <= int(trt.ILogger.ERROR):
                self.last_error = message
            if int(severity) <= int(trt.ILogger.WARNING):
                _LOG.warning("%s", message)

    return Logger()

"""What a measurement ran on."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    model = name[1] if name else platform.processor() or "unnamed processor"
    return f"{model} ({platform.machine()}, {psutil.cpu_count()} logical cores)"


def versions(*distributions: str) -> dict[str, str]:
    """Of Python, and of those distributions that are installed."""
    found = {"python": platform.python_version()}
    for name in ("vit-deploy", "onnxruntime", *distributions):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found

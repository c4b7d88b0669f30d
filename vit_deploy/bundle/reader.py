"""Open a bundle. Every file is checked against its hash before it is used."""

import json
import os
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from vit_deploy.bundle.hashing import sha256_of
from vit_deploy.bundle.manifest import (
    FORMAT,
    FORMAT_VERSION,
    LABELS,
    MANIFEST,
    PROBE_INPUTS,
    Device,
    File,
    Manifest,
    Variant,
)
from vit_deploy.bundle.schema import explain
from vit_deploy.errors import BundleError, DamagedBundleError, InputError

PathLike = str | os.PathLike[str]

_REMEDY = "Copy the bundle again, or export it again."


def fingerprint(path: Path) -> File:
    return File(bytes=path.stat().st_size, sha256=sha256_of(path))


class Bundle:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.manifest = _read_manifest(self.folder)
        self._checked: set[str] = set()

    def path(self, name: str) -> Path:
        path = self.folder / name
        if name not in self._checked:
            try:
                found = fingerprint(path)
            except OSError as error:
                raise DamagedBundleError(
                    f"Cannot read {path}: {error.strerror}. {_REMEDY}"
                ) from error
            if found != self.manifest.files[name]:
                raise DamagedBundleError(
                    f"{path} does not match its hash: it is damaged. {_REMEDY}"
                )
            self._checked.add(name)
        return path

    def graph(self, variant: Variant) -> Path:
        graph, *_ = [self.path(name) for name in variant.graph_files]
        return graph

    def size(self, variant: Variant) -> int:
        return sum(self.manifest.files[name].bytes for name in variant.graph_files)

    def array(self, name: str) -> NDArray[Any]:
        return np.load(self.path(name))

    def probe_batch(self, size: int) -> NDArray[Any]:
        probes = self.array(PROBE_INPUTS)
        return probes[np.arange(size) % len(probes)]

    def labels(self) -> list[str] | None:
        return json.loads(self.path(LABELS).read_bytes()) if LABELS in self.manifest.files else None

    def variant(self, name: str, device: Device | None = None) -> Variant:
        choices = {v.name: v for v in (self.variants(device) if device else self.manifest.variants)}
        if name not in choices:
            where = f" for the device '{device}'" if device else ""
            raise InputError(
                f"{self.folder} has no variant '{name}'{where}; choose from {', '.join(choices)}. "
                f"{self.manifest.left_out.get(name, '')}".strip()
            )
        return choices[name]

    def variants(self, device: Device) -> list[Variant]:
        """The variants made for a device, fastest first."""
        found = [variant for variant in self.manifest.variants if variant.device == device]
        if not found:
            target = "gpu" if device == "cuda" else "cpu"
            raise InputError(
                f"{self.folder} has no variant for the device '{device}'. "
                f"Export it again with --target {target}."
            )
        return found

    def most_exact(self, but: Container[str] = ()) -> Variant | None:
        """Of the variants with all their tokens."""
        whole = [v for v in self.manifest.variants if not v.schedule and v.name not in but]
        return min(whole, key=lambda variant: variant.gate.parity.largest_error, default=None)


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise BundleError(
            f"{folder} is not a bundle (cannot read {MANIFEST}: {error.strerror}). "
            "Give the folder that `vit-deploy export` wrote."
        ) from error
    except ValueError as error:
        raise DamagedBundleError(f"{path} is damaged ({error}). {_REMEDY}") from error
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise BundleError(f"{folder} is not a bundle: its {MANIFEST} belongs to something else.")
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BundleError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade vit-deploy."
        )
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise DamagedBundleError(f"{path} is damaged ({explain(error)}). {_REMEDY}") from error

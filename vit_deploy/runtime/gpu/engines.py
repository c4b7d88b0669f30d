"""The engine cache of a bundle. An engine's file name holds everything that it depends on."""

import contextlib
import hashlib
import os
import platform
import re
import sys
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vit_deploy import progress
from vit_deploy.bundle.manifest import ENGINES, Variant
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import DeviceError, InputError, UnavailableError
from vit_deploy.runtime.gpu.builder import build
from vit_deploy.runtime.gpu.cuda import Cuda
from vit_deploy.runtime.gpu.library import tensorrt

LARGEST_BATCH = 1024
_FIRST_WITH_FP8 = 89


def runs_on(variant: Variant, architecture: int) -> bool:
    return "fp8" not in variant.name or architecture >= _FIRST_WITH_FP8


@dataclass(frozen=True)
class Engines:
    """The engines of one bundle, for one TensorRT and one GPU architecture."""

    bundle: Bundle
    trt: Any
    architecture: int
    ahead_of_time: bool = False

    def path(self, variant: Variant, max_batch: int) -> Path:
        return self._folder / f"{self._stem(variant)}.batch{max_batch}.engine"

    def obtain(self, variant: Variant) -> tuple[bytes, int]:
        """The roomiest engine that fits this machine, or a new one; and its largest batch."""
        pattern = re.compile(rf"{re.escape(self._stem(variant))}\.batch(\d+)\.engine")
        matches = (pattern.fullmatch(path.name) for path in self._folder.glob("*.engine"))
        if sizes := [int(match[1]) for match in matches if match]:
            return self.path(variant, max(sizes)).read_bytes(), max(sizes)
        max_batch = self.bundle.manifest.max_batch
        files = self.build(variant, max_batch)
        with contextlib.suppress(OSError):  # a read-only bundle is built again on every load
            _store(files)
        return files[self.path(variant, max_batch)], max_batch

    def build(self, variant: Variant, max_batch: int) -> dict[Path, bytes]:
        """The engine, its log and the timing cache, by where they belong."""
        if not runs_on(variant, self.architecture):
            raise UnavailableError(
                f"{variant.name} needs sm{_FIRST_WITH_FP8} or newer, and this GPU is "
                f"sm{self.architecture}. Use gpu-int8 or gpu-fp16."
            )
        path, cache = self.path(variant, max_batch), self._folder / f"{self._target}.timing"
        with progress.step(f"Building {variant.name} for sm{self.architecture}"):
            built = build(
                self.trt,
                self.bundle.graph(variant),
                max_batch,
                self.architecture if self.ahead_of_time else None,
                cache.read_bytes() if cache.exists() else b"",
            )
        files = {path: built.engine, path.with_suffix(".log"): self._without_paths(built.log)}
        return files | ({cache: built.timing_cache} if built.timing_cache else {})

    @property
    def _folder(self) -> Path:
        return self.bundle.folder / ENGINES

    @property
    def _target(self) -> str:
        library = f"{self.trt.__name__}-{self.trt.__version__}"
        return f"{library}.sm{self.architecture}.{sys.platform}-{platform.machine()}"

    def _stem(self, variant: Variant) -> str:
        hashes = "".join(self.bundle.manifest.files[name].sha256 for name in variant.graph_files)
        return f"{variant.name}.{hashlib.sha256(hashes.encode()).hexdigest()[:16]}.{self._target}"

    def _without_paths(self, log: list[str]) -> bytes:
        return "\n".join(
            line for line in log if not re.search(r"(^|[\s:'\"=])(/|[A-Z]:\\)\w", line)
        ).encode()


def build_engines(
    bundle: PathLike,
    *,
    variants: Collection[str] = (),
    max_batch: int | None = None,
    arch: str | None = None,
) -> list[Path]:
    """Build for this machine's GPU or, with tensorrt-rtx, for `arch`, such as "sm89"."""
    opened = Bundle(bundle)
    max_batch = opened.manifest.max_batch if max_batch is None else max_batch
    if not 1 <= max_batch <= LARGEST_BATCH:
        raise InputError(f"--max-batch must be from 1 to {LARGEST_BATCH}, not {max_batch}.")
    chosen = [opened.variant(name, "cuda") for name in variants] or opened.variants("cuda")
    if arch is None:
        engines = Engines(opened, tensorrt(), Cuda().architecture)
    elif number := re.fullmatch(r"(?:sm_?)?(\d+)", arch.lower().replace(".", "")):
        engines = Engines(opened, tensorrt(rtx=True), int(number[1]), ahead_of_time=True)
    else:
        raise InputError(f"--arch takes a compute capability such as sm89, not '{arch}'.")
    paths = []
    for variant in chosen:
        if variants or runs_on(variant, engines.architecture):
            _store(engines.build(variant, max_batch))
            paths.append(engines.path(variant, max_batch))
        else:
            progress.say(f"Skipped {variant.name}: sm{engines.architecture} has no FP8.")
    return paths


def build_where_possible(bundle: PathLike) -> None:
    """After an export. The bundle is whole without engines, so a failure here is only reported."""
    if any(variant.device == "cuda" for variant in Bundle(bundle).manifest.variants):
        try:
            build_engines(bundle)
        except (UnavailableError, DeviceError) as error:
            progress.say(f"No engines were built; run `vit-deploy engine` on the target. {error}")


def _store(files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

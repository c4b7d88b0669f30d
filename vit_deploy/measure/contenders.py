"""What `bench` times. Run as a script, this loads one of them in a fresh process."""

import json
import subprocess
import sys
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from vit_deploy.bundle.reader import Bundle
from vit_deploy.errors import UnavailableError
from vit_deploy.extras import needs
from vit_deploy.measure.latency import Timer, wall_clock
from vit_deploy.runtime.backends import Backend, GpuBackend
from vit_deploy.runtime.loading import (
    BACKENDS,
    backends_for,
    choose_backend,
    fault_on_load,
    open_backend,
)
from vit_deploy.runtime.model import Model


class Contender(NamedTuple):
    variant: str
    backend: str

    def load(self, bundle: Bundle, threads: int) -> Model:
        return Model(bundle, self.variant, self._open(bundle, threads), threads)

    @property
    def in_bundle(self) -> bool:
        return self.backend in BACKENDS

    @property
    def on_cpu(self) -> bool:
        """Of the bundle's own variants."""
        return BACKENDS.get(self.backend) == "cpu"

    def _open(self, bundle: Bundle, threads: int) -> Backend:
        if self.in_bundle:
            return open_backend(self.backend, bundle, bundle.variant(self.variant), threads)
        with needs("export", "Timing PyTorch"):
            from vit_deploy.measure.pytorch import PyTorchCuda, PyTorchEager
        if self.backend == PyTorchEager.name:
            return PyTorchEager(bundle.manifest, threads)
        return PyTorchCuda(
            bundle.manifest, _schedule(bundle) if self.variant.endswith("-fast") else {}
        )

    def footprint(self, bundle: Bundle, threads: int) -> tuple[float, float]:
        """The seconds to load, and the peak bytes of a process that loads and runs one image."""
        command = [sys.executable, "-m", __name__, str(bundle.folder), *self, str(threads)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            cause = result.stderr.strip().rpartition("\n")[2] or "it was killed"
            raise UnavailableError(f"A second process could not load it: {cause}")
        seconds, peak = json.loads(result.stdout.splitlines()[-1])
        return seconds, peak


def contenders(
    bundle: Bundle, names: Collection[str] = (), backend: str | None = None
) -> list[Contender]:
    """These variants, or else all and PyTorch. `backend` is for those that can take it."""
    chosen = [bundle.variant(name) for name in dict.fromkeys(names)] or bundle.manifest.variants
    able = [v for v in chosen if backend in backends_for(v) and BACKENDS[backend] == v.device]
    if backend and not able:
        choose_backend(chosen[0], chosen[0].device, backend)  # says why not
    variants = [
        Contender(v.name, choose_backend(v, v.device, backend if v in able else None))
        for v in chosen
    ]
    if names:
        return variants
    on_cuda = ["fp16", "fp16-fast"] if _schedule(bundle) else ["fp16"]
    return [
        *variants,
        Contender("fp32", "pytorch"),
        *(Contender(v, "pytorch-cuda") for v in on_cuda),
    ]


def model_timer(model: Model, bundle: Bundle, batch: int) -> Timer:
    if isinstance(model.backend, GpuBackend):
        return partial(model.backend.device_seconds, bundle.probe_batch(batch))
    return wall_clock(model.run, bundle.probe_batch(batch))


def _schedule(bundle: Bundle) -> dict[int, int]:
    return next((v.schedule.tokens for v in bundle.manifest.variants if v.schedule), {})


def _peak_bytes() -> int:
    if sys.platform == "linux":  # here getrusage would include the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _report_footprint(folder: str, variant: str, backend: str, threads: str) -> None:
    start = time.perf_counter()
    bundle, contender = Bundle(folder), Contender(variant, backend)
    with contender.load(bundle, int(threads)) as model:
        if contender.in_bundle:
            fault_on_load(bundle, bundle.variant(variant), model.backend)  # part of a `load`
        seconds = time.perf_counter() - start
        model.run(bundle.probe_batch(1))
    print(json.dumps([seconds, _peak_bytes()]))


if __name__ == "__main__":
    _report_footprint(*sys.argv[1:])

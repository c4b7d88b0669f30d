"""Latency, throughput, load time, memory and size of each variant, beside PyTorch."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from vit_deploy import progress
from vit_deploy.bundle.manifest import PROBE_INPUTS
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.bundle.schema import Record
from vit_deploy.errors import InputError, UnavailableError
from vit_deploy.measure import machine
from vit_deploy.measure.contenders import Contender, contenders
from vit_deploy.measure.latency import Latency, Timer, interleave, wall_clock
from vit_deploy.runtime.model import Model
from vit_deploy.runtime.threads import thread_count

LARGEST_BATCH = 1024
_PHOTO_SIZE = (640, 480)


class Result(Record):
    variant: str
    backend: str
    batch: int
    model: Latency
    """From preprocessed pixels to outputs."""
    file_to_answer: Latency
    """From a batch of files to their predictions."""
    images_per_second: float
    load_seconds: float
    peak_memory_bytes: int
    size_bytes: int | None


class Benchmark(Record):
    source: str
    hardware: str
    threads: int
    image: str
    versions: dict[str, str]
    results: list[Result]
    notes: list[str]


def bench(
    bundle: PathLike,
    *,
    batch: int | Sequence[int] = 1,
    threads: int | None = None,
    rounds: int = 15,
    image: PathLike | None = None,
) -> Benchmark:
    sizes = [batch] if isinstance(batch, int) else list(batch)
    if not sizes or not all(1 <= size <= LARGEST_BATCH for size in sizes) or rounds < 1:
        raise InputError(f"Give batch sizes from 1 to {LARGEST_BATCH}, and at least one round.")
    opened, threads, notes = Bundle(bundle), thread_count(threads), []
    models: dict[Contender, Model] = {}
    footprints = {}
    with contextlib.ExitStack() as stack:
        for contender in progress.track(contenders(opened), "loading"):
            try:
                model = stack.enter_context(contender.load(opened, threads))
                footprints[contender] = contender.footprint(opened, threads)
                models[contender] = model
            except UnavailableError as error:
                notes.append(f"Skipped {contender.variant} on {contender.backend}: {error}")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        photo = image or _write_photo(opened, folder / "photo.jpg")
        probes = opened.array(PROBE_INPUTS)
        timers: dict[tuple[Contender, int, bool], Timer] = {}
        for size in sizes:
            inputs = probes[np.arange(size) % len(probes)]
            for contender, model in models.items():
                timers[contender, size, False] = wall_clock(model.run, inputs)
                timers[contender, size, True] = wall_clock(model.predict, [photo] * size)
        latencies = interleave(timers, rounds)
    return Benchmark(
        source=opened.manifest.origin.describe(),
        hardware=machine.processor(),
        threads=threads,
        image=Path(image).name if image else "a {}×{} JPEG".format(*_PHOTO_SIZE),
        versions=machine.versions("torch"),
        notes=notes,
        results=[
            Result(
                variant=contender.variant,
                backend=contender.backend,
                batch=size,
                model=latencies[contender, size, False],
                file_to_answer=latencies[contender, size, True],
                images_per_second=1000 * size / latencies[contender, size, False].p50_ms,
                load_seconds=footprints[contender][0],
                peak_memory_bytes=int(footprints[contender][1]),
                size_bytes=_size(opened, contender),
            )
            for size in sizes
            for contender in models
        ],
    )


def _size(bundle: Bundle, contender: Contender) -> int | None:
    in_bundle = not contender.backend.startswith("pytorch")
    return bundle.size(bundle.variant(contender.variant)) if in_bundle else None


def _write_photo(bundle: Bundle, path: Path) -> Path:
    probe = bundle.array(PROBE_INPUTS)[0]
    if probe.dtype != np.uint8:
        probe = ((probe - probe.min()) * 255 / np.ptp(probe)).astype(np.uint8).transpose(1, 2, 0)
    path.write_bytes(cv2.imencode(".jpg", cv2.resize(probe, _PHOTO_SIZE))[1].tobytes())
    return path

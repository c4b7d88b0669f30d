"""Latency, throughput, load time, memory and size of each variant, beside PyTorch."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vit_deploy import progress
from vit_deploy.bundle.manifest import PROBE_INPUTS
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.bundle.schema import Record
from vit_deploy.errors import GateError, InputError, UnavailableError
from vit_deploy.measure import machine
from vit_deploy.measure.contenders import Contender, contenders
from vit_deploy.measure.latency import Latency, Timer, interleave, wall_clock
from vit_deploy.runtime.backends import GpuBackend
from vit_deploy.runtime.gpu.engines import LARGEST_BATCH
from vit_deploy.runtime.loading import check_backend_names
from vit_deploy.runtime.model import Model
from vit_deploy.runtime.threads import thread_count

_PHOTO_SIZE = (640, 480)


class Result(Record):
    variant: str
    backend: str
    batch: int
    model: Latency
    """From preprocessed pixels to outputs; on a GPU by CUDA events, without the copies."""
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
    require: Collection[str] = (),
) -> Benchmark:
    sizes = [batch] if isinstance(batch, int) else list(batch)
    if not sizes or not all(1 <= size <= LARGEST_BATCH for size in sizes) or rounds < 1:
        raise InputError(f"Give batch sizes from 1 to {LARGEST_BATCH}, and at least one round.")
    check_backend_names(require)
    opened, threads = Bundle(bundle), thread_count(threads)
    with contextlib.ExitStack() as stack:
        models, notes = _load(opened, threads, stack)
        if missing := set(require) - {contender.backend for contender in models}:
            raise GateError(" ".join([f"Nothing could be timed on {min(missing)}.", *notes]))
        footprints = {
            each: each.footprint(opened, threads) for each in progress.track(models, "loading")
        }
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        photo = image or _write_photo(opened, folder / "photo.jpg")
        probes = opened.array(PROBE_INPUTS)
        timers: dict[tuple[Contender, int, str], Timer] = {}
        for size in sizes:
            for contender, model in models.items():
                timers[contender, size, "model"] = _model_timer(
                    model, probes[np.arange(size) % len(probes)]
                )
                timers[contender, size, "file"] = wall_clock(model.predict, [photo] * size)
        latencies = interleave(timers, rounds)
    results = [
        Result(
            variant=each.variant,
            backend=each.backend,
            batch=size,
            model=latencies[each, size, "model"],
            file_to_answer=latencies[each, size, "file"],
            images_per_second=1000 * size / latencies[each, size, "model"].p50_ms,
            load_seconds=footprints[each][0],
            peak_memory_bytes=int(footprints[each][1]),
            size_bytes=opened.size(opened.variant(each.variant)) if each.in_bundle else None,
        )
        for size in sizes
        for each in models
    ]
    gpus = {m.backend.device_name for m in models.values() if isinstance(m.backend, GpuBackend)}
    if gpus:
        notes.append(
            "On the GPU, the model alone is timed by CUDA events without copies; "
            "file to answer includes them."
        )
    return Benchmark(
        source=opened.manifest.origin.describe(),
        hardware=", ".join([machine.processor(), *gpus]),
        threads=threads,
        image=Path(image).name if image else "a {}×{} JPEG".format(*_PHOTO_SIZE),
        versions=machine.versions("torch", "tensorrt", "tensorrt-rtx"),
        results=results,
        notes=[*notes, *slower_than_fp16(results)],
    )


def slower_than_fp16(results: list[Result]) -> Iterator[str]:
    medians = {(row.variant, row.batch): row.model.p50_ms for row in results}
    for (variant, batch), ms in medians.items():
        half = variant.replace("int8", "fp16").replace("fp8", "fp16")
        if variant.startswith("gpu-") and ms > medians.get((half, batch), ms):
            yield f"{variant} is SLOWER than {half} at batch {batch}: choose {half} by name."


def _load(
    bundle: Bundle, threads: int, stack: contextlib.ExitStack
) -> tuple[dict[Contender, Model], list[str]]:
    models, skipped = {}, dict[tuple[str, str], list[str]]()
    for contender in contenders(bundle):
        try:
            models[contender] = stack.enter_context(contender.load(bundle, threads))
        except UnavailableError as error:
            skipped.setdefault((contender.backend, str(error)), []).append(contender.variant)
    return models, [
        f"Skipped {', '.join(variants)} on {backend}: {reason}"
        for (backend, reason), variants in skipped.items()
    ]


def _model_timer(model: Model, inputs: NDArray[Any]) -> Timer:
    if isinstance(model.backend, GpuBackend):
        return partial(model.backend.device_seconds, inputs)
    return wall_clock(model.run, inputs)


def _write_photo(bundle: Bundle, path: Path) -> Path:
    probe = bundle.array(PROBE_INPUTS)[0]
    if probe.dtype != np.uint8:
        probe = ((probe - probe.min()) * 255 / np.ptp(probe)).astype(np.uint8).transpose(1, 2, 0)
    path.write_bytes(cv2.imencode(".jpg", cv2.resize(probe, _PHOTO_SIZE))[1].tobytes())
    return path

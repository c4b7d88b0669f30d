"""Latency, throughput, load time, memory and size of each variant, beside PyTorch."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2

from vit_deploy import progress
from vit_deploy.bundle.manifest import PROBE_IMAGE
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.bundle.schema import Record
from vit_deploy.errors import GateError, InputError, UnavailableError
from vit_deploy.measure import machine
from vit_deploy.measure.contenders import Contender, contenders, model_timer
from vit_deploy.measure.latency import Latency, Timer, interleave, wall_clock
from vit_deploy.measure.profile import Profile, profile_variant
from vit_deploy.measure.recommendation import recommend
from vit_deploy.measure.sweep import Sweep, batch_sizes, thread_counts
from vit_deploy.runtime.backends import GpuBackend
from vit_deploy.runtime.images import read_rgb
from vit_deploy.runtime.loading import check_backend_names
from vit_deploy.runtime.model import Model
from vit_deploy.runtime.self_test import self_test_fault

_PHOTO_SIZE = (640, 480)


class Result(Record):
    variant: str
    backend: str
    threads: int
    batch: int
    model: Latency
    """From preprocessed pixels to outputs; on a GPU by CUDA events, without the copies."""
    file_to_answer: Latency
    """From a batch of files to their predictions."""
    images_per_second: float
    load_seconds: float
    peak_memory_bytes: int
    size_bytes: int | None
    """None for PyTorch."""


class Benchmark(Record):
    source: str
    recommendation: str
    hardware: str
    image: str
    versions: dict[str, str]
    results: list[Result]
    profiles: list[Profile]
    notes: list[str]


def bench(
    bundle: PathLike,
    *,
    batch: Sweep = 1,
    threads: Sweep | None = None,
    rounds: int = 15,
    variants: Collection[str] = (),
    backend: str | None = None,
    image: PathLike | None = None,
    profile: bool = False,
    require: Collection[str] = (),
) -> Benchmark:
    """Without `variants`, time all of them and PyTorch."""
    sizes, counts = batch_sizes(batch), thread_counts(threads)
    if rounds < 1:
        raise InputError("Give at least one round.")
    check_backend_names(require)
    opened = Bundle(bundle)
    with tempfile.TemporaryDirectory() as folder:
        photo = image or _write_photo(opened, Path(folder, "photo.jpg"))
        run = _Run(opened, contenders(opened, variants, backend), photo, require)
        results = [row for count in counts for row in run.time(sizes, count, rounds)]
    times = per_image_ms(results)
    usable = [v for v in opened.manifest.variants if v.name in times and v.name not in run.wrong]
    profiled = [each for each in run.footprints if profile and each.on_cpu]
    return Benchmark(
        source=opened.manifest.origin.describe(),
        recommendation=recommend(opened.manifest, usable, times),
        hardware=", ".join([machine.processor(), *run.gpus]),
        image=Path(image).name if image else "a {}×{} JPEG".format(*_PHOTO_SIZE),
        versions=machine.versions("openvino", "torch", "tensorrt", "tensorrt-rtx"),
        results=results,
        profiles=[
            profile_variant(
                opened, opened.variant(each.variant), each.backend, sizes[0], max(counts)
            )
            for each in profiled
        ],
        notes=[*run.notes(), *slower_than_plainer(results)],
    )


def per_image_ms(results: list[Result]) -> dict[str, float]:
    """Of each variant, at the smallest batch and the most threads."""
    ranked = sorted(results, key=lambda row: (-row.batch, row.threads))
    return {row.variant: row.model.p50_ms / row.batch for row in ranked if row.size_bytes}


def slower_than_plainer(results: list[Result]) -> Iterator[str]:
    """GPU variants whose quantization or merging costs accuracy and time too."""
    medians = {(r.variant, r.batch): r.model.p50_ms for r in results if r.backend == "tensorrt"}
    for (variant, batch), ms in medians.items():
        half = variant.replace("int8", "fp16").replace("fp8", "fp16")
        plainer = (half, half.removesuffix("-fast"), variant.removesuffix("-fast"))
        least, best = min((medians.get((each, batch), ms), each) for each in plainer)
        if least < ms:
            yield f"{variant} is SLOWER than {best} at batch {batch}: choose {best} by name."


@dataclass
class _Run:
    bundle: Bundle
    wanted: list[Contender]
    photo: PathLike
    require: Collection[str]
    footprints: dict[Contender, tuple[float, float]] = field(default_factory=dict)
    skipped: dict[Contender, str] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)
    gpus: set[str] = field(default_factory=set)

    def time(self, sizes: list[int], threads: int, rounds: int) -> list[Result]:
        with contextlib.ExitStack() as stack:
            models = dict(self._load(threads, stack))
            if missing := set(self.require) - {contender.backend for contender in models}:
                reason = f"Nothing could be timed on {min(missing)}."
                raise GateError(" ".join([reason, *self.notes()]))
            timers: dict[tuple[Contender, int, str], Timer] = {}
            for size in sizes:
                for each, model in models.items():
                    timers[each, size, "model"] = model_timer(model, self.bundle, size)
                    timers[each, size, "file"] = wall_clock(model.predict, [self.photo] * size)
            latencies = interleave(timers, rounds)
        return [
            Result(
                variant=each.variant,
                backend=each.backend,
                threads=threads,
                batch=size,
                model=latencies[each, size, "model"],
                file_to_answer=latencies[each, size, "file"],
                images_per_second=1000 * size / latencies[each, size, "model"].p50_ms,
                load_seconds=self.footprints[each][0],
                peak_memory_bytes=int(self.footprints[each][1]),
                size_bytes=(
                    self.bundle.size(self.bundle.variant(each.variant)) if each.in_bundle else None
                ),
            )
            for size in sizes
            for each in models
        ]

    def notes(self) -> Iterator[str]:
        grouped: dict[tuple[str, str], list[str]] = {}
        for contender, reason in self.skipped.items():
            grouped.setdefault((contender.backend, reason), []).append(contender.variant)
        for (backend, reason), variants in grouped.items():
            yield f"Skipped {', '.join(variants)} on {backend}: {reason}"
        for variant, fault in self.wrong.items():
            yield f"{variant} gives WRONG answers here ({fault}). Run `vit-deploy verify`."
        if self.gpus:
            yield (
                "On the GPU, the model alone is timed by CUDA events without copies; "
                "file to answer includes them."
            )

    def _load(self, threads: int, stack: contextlib.ExitStack) -> Iterator[tuple[Contender, Model]]:
        for each in progress.track(self.wanted, "loading"):
            try:
                model = stack.enter_context(each.load(self.bundle, threads))
            except UnavailableError as error:
                self.skipped[each] = str(error)
                continue
            if each not in self.footprints:
                self.footprints[each] = each.footprint(self.bundle, threads)
                self._prove(each, model)
            if isinstance(model.backend, GpuBackend):
                self.gpus.add(model.backend.device_name)
            yield each, model

    def _prove(self, contender: Contender, model: Model) -> None:
        """A variant that is wrong here is never recommended. An engine proved itself on load."""
        if contender.on_cpu:
            variant = self.bundle.variant(contender.variant)
            if fault := self_test_fault(self.bundle, variant, model.backend):
                self.wrong[variant.name] = fault


def _write_photo(bundle: Bundle, path: Path) -> Path:
    picture = cv2.resize(read_rgb(bundle.path(PROBE_IMAGE))[..., ::-1], _PHOTO_SIZE)
    path.write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
    return path

"""Which images an export learns, tunes and gates on."""

import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vit_deploy import progress
from vit_deploy.bundle.parity import Limit
from vit_deploy.compiler.calibration import CALIBRATION_IMAGES
from vit_deploy.compiler.fast.budget import least_held_out
from vit_deploy.compiler.imagenet import imagenet_labels
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.compiler.pictures import drawing, photographs
from vit_deploy.compiler.samples import Array, Samples, run_model
from vit_deploy.compiler.user_images import UserImages, draw_images
from vit_deploy.errors import InputError, SourceError
from vit_deploy.measure.labels import Classes
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.sources.source import Source

# Past these counts more images change little, so time and memory do not grow with the folder.
_GATE_IMAGES = 96
_HELD_OUT_IMAGES = 400
_MOST_HELD_OUT = 4000
_SPARE_FILES = 1.1  # for copies and unreadable files
# What the search and repair cost, in images through the PyTorch model.
_SEARCH_COST = 3200
_TIMED_IMAGES = 4


@dataclass(frozen=True)
class Data:
    labels: list[str] | None
    probes: Samples
    calibration: Array
    own_calibration: int
    """How many of the calibration images are the user's; the rest are drawings."""
    gate: Samples
    """For the variants with all their tokens. The search scores its candidates on these too."""
    train: Samples | None = None
    held_out: Samples | None = None
    """Seen by nothing but the final check of a -fast variant."""


def gather(
    source: Source, options: ExportOptions, budget: Limit | None, read: Preprocessor
) -> Data:
    inputs = np.stack([read(picture) for picture in photographs()])
    probes = Samples("built-in probes", inputs, run_model(source.model, inputs))
    if not np.isfinite(probes.reference).all():
        raise SourceError(
            "The model outputs NaN or infinity in PyTorch. Use an earlier checkpoint."
        )
    labels = source.labels or (
        imagenet_labels(probes.reference) if source.claims_imagenet else None
    )
    if options.images is None:
        progress.say(f"No --images: the gates run on {len(probes)} built-in probe photographs.")
        return Data(labels, probes, _calibration([], read), 0, probes)

    classes = Classes(labels, probes.reference.shape[1])
    images = sample(options.images, options.labels, classes, read, budget, options.seed)
    count = len(images.inputs)
    if budget is None:
        gated = count - min(count // 2, CALIBRATION_IMAGES)
        calibration = _calibration(list(images.inputs[gated:]), read)
        return Data(
            labels, probes, calibration, count - gated, _with_reference(source, images.first(gated))
        )

    minutes = (count + _SEARCH_COST) * _seconds_per_image(source, inputs) / 60
    progress.say(f"The search for a -fast variant will take about {minutes + 1:.0f} minutes.")
    samples = _with_reference(source, images)
    held_out, seen = samples[: count // 2], samples[count // 2 :][:_HELD_OUT_IMAGES]
    tuned = min(len(seen) * 2 // 5, _GATE_IMAGES)
    train = seen[tuned:]
    return Data(
        labels,
        probes,
        _calibration(list(train.inputs), read),
        min(len(train), CALIBRATION_IMAGES),
        seen[:tuned],
        train,
        held_out,
    )


def sample(
    folder: Path,
    table: Path | None,
    classes: Classes,
    read: Preprocessor,
    budget: Limit | None,
    seed: int,
) -> UserImages:
    """The images that an export uses. With a budget, the first half is the held-out one."""
    least, most = _image_counts(budget)
    images = draw_images(folder, table, classes, read, round(most * _SPARE_FILES), seed)
    if len(images.inputs) < least:
        raise InputError(
            f"This budget needs at least {least} different images, half to search on and half to "
            f"check on; {folder} has {len(images.inputs)}. Add images, or lower the budget."
        )
    return images.first(most)


def _image_counts(budget: Limit | None) -> tuple[int, int]:
    if budget is None:
        return 1, _GATE_IMAGES + CALIBRATION_IMAGES
    needed = least_held_out(budget)
    if needed > _MOST_HELD_OUT:
        raise InputError(
            f"An agreement of {budget.value} would need {2 * needed} images, and is closer than "
            "8-bit models come. Give 0.999 or less, or use fp32."
        )
    return 2 * needed, 2 * max(needed, _HELD_OUT_IMAGES)


def _seconds_per_image(source: Source, inputs: Array) -> float:
    """The best of a few runs: a first one, or one beside other work, can take twice as long."""
    few = inputs[:_TIMED_IMAGES]
    return min(timeit.repeat(lambda: run_model(source.model, few), number=1, repeat=3)) / len(few)


def _with_reference(source: Source, images: UserImages) -> Samples:
    with progress.step(f"Running PyTorch on {len(images.inputs)} of your images"):
        return Samples(
            "user images", images.inputs, run_model(source.model, images.inputs), images.labels
        )


def _calibration(own: list[Array], read: Preprocessor) -> Array:
    drawn = [read(drawing(seed)) for seed in range(CALIBRATION_IMAGES - len(own))]
    return np.stack([*own[:CALIBRATION_IMAGES], *drawn])

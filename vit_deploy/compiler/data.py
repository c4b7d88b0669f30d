"""Which images an export calibrates, searches and gates on. No image serves two of these."""

from dataclasses import dataclass

import numpy as np

from vit_deploy import progress
from vit_deploy.compiler.calibration import CALIBRATION_IMAGES
from vit_deploy.compiler.imagenet import imagenet_labels
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.compiler.pictures import drawing, photographs
from vit_deploy.compiler.samples import Array, Samples, run_model
from vit_deploy.compiler.user_images import draw_images
from vit_deploy.measure.labels import Classes
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.sources.source import Source

_GATE_IMAGES = 128


@dataclass(frozen=True)
class Data:
    labels: list[str] | None
    probes: Samples
    calibration: Array
    gate: Samples


def gather(source: Source, options: ExportOptions, read: Preprocessor) -> Data:
    def with_reference(inputs: Array, labels: Array | None) -> Samples:
        with progress.step(f"Running PyTorch on {len(inputs)} of your images"):
            return Samples("user images", inputs, run_model(source.model, inputs), labels)

    inputs = np.stack([read(picture) for picture in photographs()])
    probes = Samples("built-in probes", inputs, run_model(source.model, inputs))
    labels = source.labels or (imagenet_labels(probes.reference) if source.claims_imagenet else None)
    if options.images is None:
        progress.say(f"No --images: the gates run on {len(probes)} built-in probe photographs.")
        return Data(labels, probes, _calibration([], read), probes)

    classes = Classes(labels, probes.reference.shape[1])
    most = _GATE_IMAGES + CALIBRATION_IMAGES
    images = draw_images(options.images, options.labels, classes, read, most, options.seed)
    count = len(images.inputs)
    gated = count - min(count // 2, CALIBRATION_IMAGES)
    gate = with_reference(images.inputs[:gated], None if images.labels is None else images.labels[:gated])
    return Data(labels, probes, _calibration(list(images.inputs[gated:]), read), gate)


def _calibration(own: list[Array], read: Preprocessor) -> Array:
    drawn = [read(drawing(seed)) for seed in range(CALIBRATION_IMAGES - len(own))]
    return np.stack([*own[:CALIBRATION_IMAGES], *drawn])

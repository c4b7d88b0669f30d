"""Draw a bounded sample from the user's folder, in an order that depends only on the seed."""

import hashlib
import heapq
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vit_deploy import progress
from vit_deploy.compiler.samples import Array
from vit_deploy.errors import ImageError, InputError
from vit_deploy.measure.labels import Classes, true_classes
from vit_deploy.runtime.files import find_images
from vit_deploy.runtime.preprocess import Preprocessor


@dataclass(frozen=True)
class UserImages:
    inputs: Array
    labels: Array | None

    def first(self, count: int) -> UserImages:
        return UserImages(self.inputs[:count], None if self.labels is None else self.labels[:count])


def draw_images(
    folder: Path, table: Path | None, classes: Classes, read: Preprocessor, most: int, seed: int
) -> UserImages:
    def shuffled(data: bytes) -> bytes:
        return hashlib.sha256(str(seed).encode() + data).digest()

    drawn = heapq.nsmallest(
        most, find_images(folder), key=lambda file: shuffled(bytes(file.relative_to(folder)))
    )
    found: dict[bytes, tuple[bytes, Path, Array]] = {}
    for file in progress.track(drawn, "reading images"):
        try:
            pixels = read(file)
        except ImageError as error:
            progress.say(f"Skipped: {error}")
            continue
        # A copy of an image must not count as unseen.
        found.setdefault(shuffled(pixels.tobytes()), (shuffled(file.read_bytes()), file, pixels))
    if not found:
        raise InputError(f"{folder} holds no readable image. Give --images a folder of pictures.")
    _, files, inputs = zip(*sorted(found.values(), key=lambda entry: entry[0]), strict=True)
    labels = true_classes(folder, files, table, classes)
    return UserImages(np.stack(inputs), None if labels is None else np.array(labels))

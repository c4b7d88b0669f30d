"""A folder of images to check on. They are decoded for each use, so any number fits in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy import progress
from vit_deploy.bundle.parity import Floats, OutputKind
from vit_deploy.bundle.reader import PathLike
from vit_deploy.errors import InputError
from vit_deploy.measure.checks import Expected
from vit_deploy.measure.labels import Classes, true_classes
from vit_deploy.runtime.files import find_images, printable
from vit_deploy.runtime.preprocess import Preprocessor

Run = Callable[[NDArray[Any]], Floats]
_CHUNK = 8


def image_name(folder: Path, file: Path) -> str:
    return printable(file.relative_to(folder).as_posix())


@dataclass(frozen=True)
class ImageSet:
    folder: Path
    files: list[Path]
    labels: NDArray[Any] | None
    read: Preprocessor

    @classmethod
    def find(
        cls, images: PathLike, table: PathLike | None, classes: Classes, read: Preprocessor
    ) -> ImageSet:
        folder = Path(images)
        files = list(find_images(folder))
        if not files:
            raise InputError(f"{folder} holds no image. Give --images a folder of pictures.")
        labels = true_classes(folder, files, None if table is None else Path(table), classes)
        return cls(folder, files, None if labels is None else np.array(labels), read)

    def outputs(self, run: Run, title: str) -> Floats:
        starts = progress.track(range(0, len(self.files), _CHUNK), title)
        chunks = (self.files[start : start + _CHUNK] for start in starts)
        return np.concatenate([run(np.stack([self.read(file) for file in c])) for c in chunks])

    def expected(self, run: Run, kind: OutputKind, class_names: Sequence[str] | None) -> Expected:
        names = [image_name(self.folder, file) for file in self.files]
        return Expected(self.outputs(run, "reference"), kind, class_names, names, self.labels)

"""A loaded variant of a bundle."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import PREPROCESS
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import ImageError, InputError
from vit_deploy.runtime.answers import Answer, Row, interpret
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.images import ImageLike, find_images
from vit_deploy.runtime.preprocess import Preprocessor

T = TypeVar("T")

_BATCH = 8


class Model:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, variant: str, backend: Backend, threads: int | None) -> None:
        self.manifest = bundle.manifest
        self.variant = variant
        self.backend = backend
        self.labels = bundle.labels()
        self._preprocessor = Preprocessor(bundle.path(PREPROCESS), threads)

    def preprocess(self, image: ImageLike) -> NDArray[Any]:
        """One image, resized and cropped, as `run` takes it."""
        return self._preprocessor(image)

    def run(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """From a batch of preprocessed images to float32 [N, outputs]."""
        wanted = self.manifest.input
        is_array = isinstance(batch, np.ndarray)
        if not is_array or batch.dtype != wanted.dtype or batch.shape[1:] != wanted.shape:
            found = f"{batch.dtype} {list(batch.shape)}" if is_array else type(batch).__name__
            raise InputError(
                f"run() takes a {wanted.dtype} array [N, {', '.join(map(str, wanted.shape))}], not "
                f"{found}. Use model.preprocess(image)[None], or model.predict([image])."
            )
        if not len(batch):
            return np.empty((0, self.manifest.output.size), np.float32)
        return self.backend.run(np.ascontiguousarray(batch))

    def predict(self, images: Iterable[ImageLike], top_k: int = 5) -> list[Answer]:
        """One answer per image: its best predictions, or its embedding."""
        single = isinstance(images, str | bytes | bytearray | memoryview | os.PathLike)
        if single or not isinstance(images, Iterable) or getattr(images, "ndim", 4) != 4:
            images = [images]
        answers = []
        for group in _groups(images):
            answers += self._answers([self.preprocess(image) for image in group], top_k)
        return answers

    def predict_files(self, paths: Iterable[PathLike], top_k: int = 5) -> Iterator[Row]:
        """A row for each file and each image in a folder; an unreadable one gets an error."""
        groups = _groups(_files(paths))

        def decode_next() -> list[tuple[str, NDArray[Any] | ImageError]]:
            return [(file, self._try_preprocess(file)) for file in next(groups, [])]

        with ThreadPoolExecutor(1) as decoder:
            pending = decoder.submit(decode_next)
            while group := pending.result():
                pending = decoder.submit(decode_next)
                readable = [pixels for _, pixels in group if not isinstance(pixels, ImageError)]
                answers = iter(self._answers(readable, top_k))
                for file, pixels in group:
                    failed = isinstance(pixels, ImageError)
                    yield Row(file, error=str(pixels)) if failed else Row(file, next(answers))

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _try_preprocess(self, file: str) -> NDArray[Any] | ImageError:
        try:
            return self.preprocess(file)
        except ImageError as error:
            return error

    def _answers(self, inputs: list[NDArray[Any]], top_k: int) -> list[Answer]:
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}.")
        if not inputs:
            return []
        outputs = self.run(np.stack(inputs))
        return [interpret(row, self.manifest.output.kind, self.labels, top_k) for row in outputs]


def _groups(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while group := list(islice(iterator, _BATCH)):
        yield group


def _files(paths: Iterable[PathLike]) -> Iterator[str]:
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not os.path.isdir(path):
            yield os.fspath(path)
            continue
        images = find_images(Path(path))
        # An empty folder becomes a row with an error, like any path that is no image.
        yield str(next(images, path))
        yield from map(str, images)

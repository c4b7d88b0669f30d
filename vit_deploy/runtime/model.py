"""A loaded variant of a bundle."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import PREPROCESS
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import ImageError, InputError
from vit_deploy.runtime.answers import Answer, Row, interpret
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.backends.onnxruntime import LARGEST_BATCH
from vit_deploy.runtime.files import expand_folders
from vit_deploy.runtime.images import ImageLike
from vit_deploy.runtime.preprocess import Preprocessor


class Model:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, variant: str, backend: Backend, threads: int | None) -> None:
        self.manifest = bundle.manifest
        self.variant = variant
        self.backend = backend
        self.labels = bundle.labels()
        self._batch = getattr(backend, "max_batch", LARGEST_BATCH)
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
        for group in batched(images, self._batch, strict=False):
            answers += self._answers([self.preprocess(image) for image in group], top_k)
        return answers

    def predict_files(self, paths: Iterable[PathLike], top_k: int = 5) -> Iterator[Row]:
        """A row for each file and each image in a folder; an unreadable one gets an error."""
        files = expand_folders([paths] if isinstance(paths, str | os.PathLike) else paths)
        return self.predict_named(((file, file) for file in files), top_k)

    def predict_named(
        self, images: Iterable[tuple[str, ImageLike]], top_k: int = 5
    ) -> Iterator[Row]:
        """A row for each name and image, in order. The next ones decode while the model runs."""
        batches = batched(images, self._batch, strict=False)

        def decode_next() -> list[tuple[str, NDArray[Any] | ImageError]]:
            return [(name, self._try_preprocess(image)) for name, image in next(batches, [])]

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

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _try_preprocess(self, image: ImageLike) -> NDArray[Any] | ImageError:
        try:
            return image if isinstance(image, ImageError) else self.preprocess(image)
        except ImageError as error:
            return error

    def _answers(self, inputs: list[NDArray[Any]], top_k: int) -> list[Answer]:
        check_top_k(top_k)
        if not inputs:
            return []
        outputs = self.run(np.stack(inputs))
        return [interpret(row, self.manifest.output.kind, self.labels, top_k) for row in outputs]


def check_top_k(top_k: int) -> None:
    if top_k < 1:
        raise InputError(f"top_k must be at least 1, not {top_k}.")

"""Turn files, bytes, PIL images and arrays into upright 8-bit RGB."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vit_deploy.errors import ImageError

Pixels = NDArray[np.uint8]
ImageLike = Any
"""A path, encoded bytes, a PIL image, or a uint8 array: [H, W, 3] in RGB order, or [H, W]."""


@dataclass(frozen=True)
class Encoded:
    """A file's bytes, with the name that errors give it."""

    name: str
    data: bytes


def read_rgb(image: ImageLike) -> Pixels:
    if isinstance(image, str | os.PathLike):
        image = read_file(image)
    if isinstance(image, Encoded):
        return _decode(image.data, image.name)
    if isinstance(image, bytes | bytearray | memoryview):
        return _decode(bytes(image), "The encoded image")
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if hasattr(image, "getexif"):
        return _from_pillow(image)
    raise ImageError(
        f"A {type(image).__name__} is no image. Give a path, encoded bytes, a PIL image or a "
        "uint8 RGB array."
    )


def read_file(path: str | os.PathLike[str]) -> Encoded:
    try:
        return Encoded(str(path), Path(path).read_bytes())
    except IsADirectoryError as error:
        raise ImageError(f"{path} is a folder, and no image was taken from it.") from error
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _decode(data: bytes, name: str) -> Pixels:
    if not data:
        raise ImageError(f"{name} is empty.")
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in error.err:
            message = f"{name} is past the limit on an image's pixels. Scale it down."
            raise ImageError(message) from error
        pixels = None
    if pixels is None:
        raise ImageError(
            f"{name} cannot be decoded: it is cut short, damaged, or not a JPEG, PNG, WebP, BMP, "
            "TIFF, GIF or AVIF."
        )
    return np.asarray(pixels, np.uint8)


def _from_array(array: NDArray[Any]) -> Pixels:
    if array.dtype != np.uint8:
        raise ImageError(
            f"An image array must be uint8 in 0..255, not {array.dtype}. Pass the picture as it "
            "was before any scaling or normalization."
        )
    planes = array[..., None] if array.ndim == 2 else array
    if planes.ndim != 3 or planes.shape[2] not in (1, 3, 4) or not array.size:
        raise ImageError(
            f"An image array must be [height, width, 3] in RGB order, not {list(array.shape)}. "
            "For channels-first data, pass array.transpose(1, 2, 0)."
        )
    return np.ascontiguousarray(planes.repeat(3, 2) if planes.shape[2] == 1 else planes[..., :3])


def _from_pillow(image: Any) -> Pixels:
    from PIL import ImageOps  # whoever passes a PIL image has Pillow

    try:
        upright = ImageOps.exif_transpose(image)
    except OSError as error:
        raise ImageError(f"The PIL image cannot be decoded: {error}.") from error
    if upright.mode.startswith("I;16"):  # Pillow's own conversion clips these
        return _from_array((np.asarray(upright) >> 8).astype(np.uint8))
    if upright.mode in ("I", "F"):
        raise ImageError(
            f"A PIL image of mode {upright.mode} has no known range. Convert it to RGB."
        )
    return _from_array(np.asarray(upright.convert("RGB")))

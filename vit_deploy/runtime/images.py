"""Turn files, bytes, PIL images and arrays into upright 8-bit RGB."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vit_deploy.errors import ImageError

Pixels = NDArray[np.uint8]
ImageLike = Any
"""A path, encoded bytes, a PIL image, or a uint8 array: [H, W, 3] in RGB order, or [H, W]."""

SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".tif",
        ".tiff",
        ".gif",
        ".avif",
        ".ppm",
        ".pgm",
    ]
)


def read_rgb(image: ImageLike) -> Pixels:
    if isinstance(image, str | os.PathLike):
        try:
            return _decode(Path(image).read_bytes(), str(image))
        except IsADirectoryError as error:
            raise ImageError(f"{image} is a folder, and no image was taken from it.") from error
        except OSError as error:
            raise ImageError(f"Cannot read {image}: {error.strerror}. Check the path.") from error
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


def find_images(folder: Path) -> Iterator[Path]:
    """Every image below `folder`, in order of name; hidden files and folders are passed over."""
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(files):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES:
                yield Path(parent, name)


def _unreadable(error: OSError) -> None:
    raise ImageError(f"Cannot list {error.filename}: {error.strerror}. Give a folder of images.")


def _decode(data: bytes, name: str) -> Pixels:
    if not data:
        raise ImageError(f"{name} is empty.")
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error as error:
        raise ImageError(f"{name} cannot be decoded: {error.err}. Scale it down.") from error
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

"""Photos with what the model does drawn on them, as data URLs."""

import base64
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Manifest
from vit_deploy.bundle.parity import Floats
from vit_deploy.reporting.insides import Merges
from vit_deploy.runtime.images import Pixels

_SIDE, _THUMBNAIL_SIDE = 448, 160
_MOST_MERGES_SHOWN = 2


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def as_rgb(image: NDArray[Any], manifest: Manifest) -> Pixels:
    if image.dtype != np.uint8:
        spec = manifest.preprocessing
        image = ((image.transpose(1, 2, 0) * spec.std + spec.mean) * 255).round().astype(np.uint8)
    return image.repeat(3 // image.shape[2], axis=2)


def thumbnail(rgb: Pixels) -> str:
    scale = _THUMBNAIL_SIDE / max(rgb.shape)
    return _jpeg(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def views(
    rgb: Pixels, manifest: Manifest, attention: Floats | None, merges: Merges
) -> list[tuple[str, str]]:
    """Captions and pictures."""
    patch, prefix = manifest.model["patch_size"], manifest.model["prefix_tokens"]
    rows, columns = rgb.shape[0] // patch, rgb.shape[1] // patch
    cell = max(_SIDE // max(rows, columns), 4)
    photo = cv2.resize(rgb[: rows * patch, : columns * patch], (columns * cell, rows * cell))

    def spread(by_patch: NDArray[Any]) -> NDArray[Any]:
        return by_patch.reshape(rows, columns).repeat(cell, 0).repeat(cell, 1)

    shown = {f"{rows * columns} patches": _outlined(photo, spread(np.arange(rows * columns)))}
    for block, owners in list(merges.items())[-_MOST_MERGES_SHOWN:]:
        caption = f"{owners.max() + 1} left after block {block}"
        shown[caption] = _outlined(
            _flattened(photo, spread(owners), np.bincount(owners)), spread(owners)
        )
    if attention is not None:
        caption = "Class token's attention" if prefix else "Attention received"
        shown[caption] = _heated(photo, spread(attention))
    return [(caption, _jpeg(picture)) for caption, picture in shown.items()]


def _flattened(photo: NDArray[Any], owners: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """Merged patches take their token's mean colour; those that are kept stay as they are."""
    result = photo.copy()
    for token in np.flatnonzero(sizes > 1):
        result[owners == token] = photo[owners == token].mean(axis=0)
    return result


def _outlined(photo: NDArray[Any], owners: NDArray[Any]) -> NDArray[Any]:
    edges = (np.diff(owners, axis=0, prepend=-1) != 0) | (np.diff(owners, axis=1, prepend=-1) != 0)
    return np.where(edges[..., None], photo // 3 + 170, photo)


def _heated(photo: NDArray[Any], attention: Floats) -> NDArray[Any]:
    # A few background patches take most of the attention, and would hide the rest.
    levels = np.nan_to_num(attention / np.percentile(attention, 95)).clip(0, 1)
    colours = cv2.applyColorMap((255 * levels).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return (0.6 * colours + 0.4 * photo.mean(axis=2, keepdims=True)).astype(np.uint8)


def _jpeg(rgb: NDArray[Any]) -> str:
    quality = [cv2.IMWRITE_JPEG_QUALITY, 88]
    return data_url("jpeg", cv2.imencode(".jpg", rgb[..., ::-1], quality)[1].tobytes())

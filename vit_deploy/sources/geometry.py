"""Settle the input size: the position embeddings and the preprocessing that go with it."""

import math
from typing import Any

import torch
from torch.nn import functional

from vit_deploy.bundle.preprocessing import Preprocessing
from vit_deploy.errors import SourceError
from vit_deploy.sources.assemble import prefix_count
from vit_deploy.sources.description import Description
from vit_deploy.sources.tensors import Tensors

Size = tuple[int, int]
MAX_PATCHES = 16384


def fit_positions(tensors: Tensors, description: Description, wanted: Size | None) -> Size:
    """Resample `pos_embed` to the size that the model will take, and return that size."""
    if "pos_embed" not in tensors:
        raise SourceError(
            "The checkpoint has no learned position embeddings (pos_embed). Rotary and relative "
            "positions are not supported."
        )
    width, _, side, *_ = tensors.shape("patch_embed.proj.weight")
    count = tensors.shape("pos_embed").numel() // width
    patch_counts = {count - placed for placed in range(prefix_count(tensors, width) + 1)}

    def grid(size: Size) -> Size:
        return size[0] // side, size[1] // side

    declared = description.settings.get("image_size")
    # Weights that were tuned at another size than their config's (see --like) keep their own.
    if wanted is None and (declared is None or math.prod(grid(declared)) in patch_counts):
        wanted = description.picture.get("size")
    square = math.isqrt(count) * side
    guesses = [declared, wanted, (square, square)]
    trained = next((s for s in guesses if s and math.prod(grid(s)) in patch_counts), None)
    if trained is None:
        raise SourceError(
            f"The {count} position embeddings fit no square image. "
            "Give the size that the model was trained on: --image-size HEIGHTxWIDTH."
        )
    size = wanted or trained
    if not 0 < math.prod(grid(size)) <= MAX_PATCHES:
        raise SourceError(
            f"An input of {size[0]}×{size[1]} has {math.prod(grid(size))} patches of {side} px; "
            f"1 to {MAX_PATCHES} are supported. Choose another --image-size."
        )
    if grid(size) != grid(trained):
        positions = tensors.take("pos_embed", count, width)
        placed = count - math.prod(grid(trained))
        plane = positions[placed:].T.reshape(1, width, *grid(trained))
        plane = functional.interpolate(plane, grid(size), mode="bicubic", **description.resampling)
        tensors.put("pos_embed", torch.cat([positions[:placed], plane[0].flatten(1).T]))
    return size


def preprocessing_for(picture: dict[str, Any], size: Size, channels: int) -> Preprocessing:
    """At a new size, the crop keeps the same share of the picture."""
    fields: dict[str, Any] = picture | {"size": size, "channels": channels}
    if share := fields.pop("crop", None):
        fields["resize"] = tuple(math.floor(side / share) for side in size)
    else:
        sides = zip(size, picture["resize"], picture["size"], strict=True)
        fields["resize"] = tuple(new * resized // old for new, resized, old in sides)
    for name in ("mean", "std"):
        if len(set(fields[name])) == 1:
            fields[name] = fields[name][:1]
    preprocessing = Preprocessing(**fields)
    if any(resized < side for resized, side in zip(preprocessing.resize, size, strict=True)):
        raise SourceError(
            f"The model's preprocessing pads the picture ({preprocessing.describe()}), which is "
            "not supported. Say how to crop it with --crop."
        )
    return preprocessing

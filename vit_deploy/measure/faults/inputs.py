"""Tell a wrong channel order, mean or std from a wrong patch embedding."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vit_deploy.bundle.parity import Floats
from vit_deploy.measure.faults.matching import token_tensors
from vit_deploy.measure.faults.trace import Values
from vit_deploy.model import ViT
from vit_deploy.sources.libraries import pixel_values

_WELL_EXPLAINED = 0.05
_NOTICEABLE = 0.002


def explain_stem(model: ViT, image: NDArray[Any], values: Values) -> str | None:
    """Fit the graph's first tokens as the model's own, for a linear mix of the input's channels."""
    config = model.config
    channels = pixel_values(torch.from_numpy(image[None]), config)[0]
    planes = [*channels, torch.ones_like(channels[0])]
    slots = torch.eye(config.channels)[:, :, None, None]
    probes = torch.stack([0 * channels, *(slot * plane for slot in slots for plane in planes)])
    blank, *responses = model.stem(probes).numpy().astype(np.float64)
    basis = np.stack([(response - blank).ravel() for response in responses], axis=1)
    for _, rows in token_tensors(values):
        if rows.shape == blank.shape and np.isfinite(rows).all():
            target = (rows - blank).ravel()
            mix = np.linalg.lstsq(basis, target, rcond=None)[0]
            if np.linalg.norm(basis @ mix - target) < _WELL_EXPLAINED * np.linalg.norm(target):
                return _describe(mix.reshape(config.channels, -1), config.mean, config.std)
    return None


def _describe(mix: Floats, mean: tuple[float, ...], std: tuple[float, ...]) -> str | None:
    """Row c of `mix` is what channel c gets of each input channel, and then of a constant."""
    order = np.abs(mix[:, :-1]).argmax(axis=1)
    if len(set(order)) < len(order):
        return None
    if (order != np.arange(len(order))).any():
        letters = "".join("RGB"[channel] for channel in order)
        return f"It diverges at the input: its channels are swapped, {letters} for RGB."
    found_std = np.array(std) / mix.diagonal()
    found_mean = np.array(mean) - mix[:, -1] * found_std
    wrong = [
        f"{name} {_numbers(found)} instead of {_numbers(np.array(right))}"
        for name, found, right in (("mean", found_mean, mean), ("std", found_std, std))
        if np.abs(found - right).max() > _NOTICEABLE
    ]
    return f"It diverges at the input, normalized with {' and '.join(wrong)}." if wrong else None


def _numbers(values: Floats) -> str:
    return " ".join(f"{round(value, 3) + 0:g}" for value in values)

"""Observe what each linear layer reads, one stage at a time so that memory stays small."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from vit_deploy import progress
from vit_deploy.model import ViT
from vit_deploy.model.layers import linears

CALIBRATION_IMAGES = 32
_CHUNK = 4


class Statistics:
    """Running moments of a layer's input rows."""

    def __init__(self, width: int) -> None:
        self.rows = 0.0
        self.peaks = torch.zeros(width)
        self._sum = torch.zeros(width)
        self._products = torch.zeros(width, width)

    def add(self, rows: Tensor, weights: Tensor | None = None) -> None:
        rows = rows.flatten(0, -2)
        weighted = rows if weights is None else rows * weights.flatten()[:, None]
        self.rows += len(rows) if weights is None else float(weights.sum())
        self.peaks = torch.maximum(self.peaks, rows.abs().amax(0))
        self._sum += weighted.sum(0)
        self._products.addmm_(weighted.T, rows)

    @property
    def mean(self) -> Tensor:
        return self._sum / self.rows

    @property
    def covariance(self) -> Tensor:
        return self._products / self.rows - self.mean.outer(self.mean)


def observe(model: ViT, inputs: Tensor) -> Iterator[dict[str, Statistics]]:
    """For the stem and then each block, the statistics of its linear layers by name."""
    states: list[Any] = [(chunk,) for chunk in inputs.split(_CHUNK)]
    stages = {"stem": model.stem} | {f"blocks.{i}": block for i, block in enumerate(model.blocks)}
    for prefix, stage in progress.track(stages.items(), "calibrating"):
        layers = {f"{prefix}.{name}": layer for name, layer in linears(stage).items()}
        seen = {name: Statistics(len(layer.weight)) for name, layer in layers.items()}
        if keys := seen.get(f"{prefix}.attn.k"):  # these read the same rows as the keys
            for letter in "v" if stage.outputs else "qv":
                seen[f"{prefix}.attn.{letter}"] = keys
                del layers[f"{prefix}.attn.{letter}"]
        hooks = [layer.register_forward_pre_hook(_recorder(seen[n])) for n, layer in layers.items()]
        states = [(stage(*state), None) if prefix == "stem" else stage(*state) for state in states]
        for hook in hooks:
            hook.remove()
        yield seen


def _recorder(statistics: Statistics) -> Callable[[nn.Module, tuple[Tensor]], None]:
    return lambda _, arguments: statistics.add(arguments[0])

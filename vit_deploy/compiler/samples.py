"""Preprocessed images with PyTorch's outputs for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from vit_deploy import progress
from vit_deploy.model import ViT

Array = NDArray[Any]
_CHUNK = 4


@dataclass(frozen=True)
class Samples:
    origin: Literal["built-in probes", "user images"]
    inputs: Array
    reference: Array
    labels: Array | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, part: slice) -> Samples:
        labels = None if self.labels is None else self.labels[part]
        return Samples(self.origin, self.inputs[part], self.reference[part], labels)


def run_in_chunks(run: Callable[[Array], Array], inputs: Array, title: str) -> Array:
    starts = progress.track(range(0, len(inputs), _CHUNK), title)
    return np.concatenate([run(inputs[start : start + _CHUNK]) for start in starts])


def run_model(model: ViT, inputs: Array, title: str = "running PyTorch") -> Array:
    return run_in_chunks(lambda chunk: model(torch.from_numpy(chunk)).numpy(), inputs, title)

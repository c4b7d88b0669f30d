"""A checkpoint's tensors, each of which must be used exactly once."""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from vit_deploy.errors import SourceError

Renames = Iterable[tuple[str, str]]
"""Regular expressions and their replacements, applied in order to each name."""


class Tensors:
    def __init__(self, tensors: Mapping[str, Tensor], renames: Renames = ()) -> None:
        self._left: dict[str, Tensor] = {}
        self._spelling: dict[str, str] = {}
        rules = list(renames)
        for original, tensor in tensors.items():
            name = original
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            if name in self._left:
                raise SourceError(
                    f"The tensors {self._spelling[name]} and {original} fill the same place. "
                    "Remove one of them from the checkpoint."
                )
            self._left[name], self._spelling[name] = tensor, original

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def names(self, pattern: str) -> list[str]:
        return [name for name in self._left if re.match(pattern, name)]

    def shape(self, name: str) -> torch.Size:
        if name not in self._left:
            raise SourceError(
                f"The checkpoint lacks the tensor {self._spell(name)}. "
                "Save the whole model's state dict and export that."
            )
        return self._left[name].shape

    def take(self, name: str, *shape: int) -> Tensor:
        """Remove a tensor and return it as float32. Axes of length 1 may differ from `shape`."""
        found = self.shape(name)
        if [n for n in found if n != 1] != [n for n in shape if n != 1]:
            raise SourceError(
                f"The tensor {self._spell(name)} has shape {list(found)}, but the rest of the "
                f"model needs {list(shape)}. Check that the weights and config belong together."
            )
        tensor = self._left.pop(name)
        if tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            raise SourceError(
                f"The tensor {self._spell(name)} is {tensor.dtype}. Export the unquantized model."
            )
        if not tensor.isfinite().all():
            raise SourceError(
                f"The tensor {self._spell(name)} holds NaN or infinity. Use an earlier checkpoint."
            )
        return tensor.detach().cpu().float().reshape(shape)

    def put(self, name: str, tensor: Tensor) -> None:
        self._left[name] = tensor

    def discard(self, pattern: str) -> None:
        """Drop tensors that the source's own forward pass does not use for this output."""
        for name in self.names(pattern):
            del self._left[name]

    def finish(self) -> None:
        if self._left:
            names = [self._spell(name) for name in self._left]
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            raise SourceError(
                f"The checkpoint has tensors that this model would not use: {', '.join(names[:5])}"
                f"{more}. Ignoring them could change the answers; docs/models.md lists the "
                "supported forms."
            )

    def _spell(self, name: str) -> str:
        """The name in the checkpoint's own style. A missing one borrows a sibling's."""
        if name in self._spelling:
            return self._spelling[name]
        block = re.match(r"blocks\.(\d+)\.(.*)", name)
        for known, original in self._spelling.items():
            if block and re.fullmatch(rf"blocks\.\d+\.{re.escape(block[2])}", known):
                return re.sub(r"\d+", block[1], original, count=1)
            if known.rpartition(".")[0] == name.rpartition(".")[0] != "":
                return f"{original.rpartition('.')[0]}.{name.rpartition('.')[2]}"
        return name

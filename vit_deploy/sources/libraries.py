"""A source folder's model as its own library builds it. Run as a script, this saves its outputs.

Importing a checkpoint never needs this: it is the independent witness for the import.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vit_deploy.model import ViTConfig


class LibraryModel(nn.Module):
    """Takes `pixel_values`, and returns the one tensor that a bundle outputs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> Tensor:
        model = next((m for m in self.model.modules() if hasattr(m, "config_class")), None)
        if model is None:
            return self.model(pixel_values)
        both_towers = hasattr(model, "get_image_features")
        resampled = (
            {} if "dinov2" in model.config.model_type else {"interpolate_pos_encoding": True}
        )
        result = (model.get_image_features if both_towers else model)(
            pixel_values=pixel_values, **resampled
        )
        if isinstance(result, Tensor):
            return result
        for name in ("logits", "image_embeds", "pooler_output"):
            if getattr(result, name, None) is not None:
                return result[name]
        return result.last_hidden_state[:, 0]


def library_model(folder: Path, family: str, size: tuple[int, int]) -> LibraryModel:
    library = import_module(family)
    if family == "timm":
        model = library.create_model(f"local-dir:{folder}", pretrained=True, img_size=size)
        return LibraryModel(model).eval()
    name = (
        json.loads((folder / "config.json").read_bytes()).get("architectures") or ["AutoModel"]
    )[0]
    model, report = getattr(library, name).from_pretrained(folder, output_loading_info=True)
    if any(key.startswith("pooler.") for key in report["missing_keys"]):
        model.pooler = None  # it would be random
    return LibraryModel(model.float()).eval()


def pixel_values(inputs: Tensor, config: ViTConfig) -> Tensor:
    """A bundle's inputs as the libraries take them."""
    if inputs.is_floating_point():
        return inputs
    normalized = (inputs / 255 - torch.tensor(config.mean)) / torch.tensor(config.std)
    return normalized.permute(0, 3, 1, 2).contiguous()


if __name__ == "__main__":
    folder, family, exchange = sys.argv[1:]
    values = torch.from_numpy(np.load(exchange))
    with torch.no_grad():
        np.save(
            exchange,
            library_model(Path(folder), family, (values.shape[2], values.shape[3]))(values),
        )

"""The model and the ONNX export that a user has without vit-deploy."""

from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter

from vit_deploy.bundle.manifest import Manifest
from vit_deploy.model import ViTConfig
from vit_deploy.sources.files import Repository
from vit_deploy.sources.libraries import LibraryModel, library_model, pixel_values


def stock_model(manifest: Manifest, folder: Path | None) -> LibraryModel:
    origin = manifest.origin
    if folder is None and origin.hub_id is None:
        raise SystemExit("This bundle came from a local model. Give its folder with --source.")
    folder = folder or Repository(None, origin.hub_id, origin.revision).weights()[0].parent
    return library_model(folder, origin.family, manifest.preprocessing.size).requires_grad_(False)


def stock_inputs(manifest: Manifest, inputs: np.ndarray) -> np.ndarray:
    config = TypeAdapter(ViTConfig).validate_python(manifest.model)
    return pixel_values(torch.from_numpy(inputs), config).numpy()


def stock_export(model: torch.nn.Module, example: np.ndarray, path: Path) -> None:
    torch.onnx.export(
        model,
        (torch.from_numpy(example[:2]),),
        path,
        input_names=["pixel_values"],
        output_names=["outputs"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
    )

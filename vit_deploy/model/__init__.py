"""The one PyTorch ViT that every checkpoint family is imported into."""

from vit_deploy.model.config import PRESETS, ViTConfig
from vit_deploy.model.vit import ViT

__all__ = ["PRESETS", "ViT", "ViTConfig"]

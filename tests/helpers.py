"""Small models and pictures for the tests."""

import dataclasses
import json

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image
from torch import nn

from vit_deploy.model import ViT, ViTConfig
from vit_deploy.runtime.backends.openvino import openvino_is_installed

TRAINED = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
SMALL = ViTConfig(
    image_size=(32, 32), patch_size=4, width=32, depth=3, heads=2, mlp_width=64, classes=7
)
HF_SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 32,
    "patch_size": 8,
}
TIMM_SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 4}
NAMES = ["cat", "dog", "[red]a|b[/red]", "naïve, plain", "<script>"]

needs_openvino = pytest.mark.skipif(not openvino_is_installed(), reason="it has no wheel here")


def randomized(module, seed=0):
    """Every parameter, since libraries start biases at zero and norms at one."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.named_parameters():
            noise = torch.randn(tensor.shape, generator=generator)
            if tensor.ndim > 1:
                tensor.copy_(noise * (tensor.numel() / max(tensor.shape[0], 1)) ** -0.5)
            else:
                tensor.copy_(0.2 * noise + (not name.endswith("bias")))
    return module.eval()


def small_vit(**changes):
    return randomized(ViT(dataclasses.replace(SMALL, **changes)))


def hf_vit(seed=0, **changes):
    settings = HF_SMALL | {"intermediate_size": 64, "id2label": dict(enumerate(NAMES))} | changes
    return randomized(
        transformers.ViTForImageClassification(transformers.ViTConfig(**settings)), seed
    )


def save_hf(model, folder, processor=None, **options):
    model.save_pretrained(folder, **options)
    (processor or transformers.ViTImageProcessor(size={"height": 32, "width": 32})).save_pretrained(
        folder
    )
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content) if callable(change) else content.update(change)
    path.write_text(json.dumps(content))


def random_pixels(count, config=SMALL, seed=0):
    shape = (count, *config.image_size, config.channels)
    return torch.from_numpy(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))


def photo(height, width):
    return Image.fromarray(skimage.data.astronaut()).resize((width, height), Image.BICUBIC)


def write_photos(folder, count, side=96, seed=0):
    """Different crops of a few real photographs."""
    random = np.random.default_rng(seed)
    sources = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.stereo_motorcycle()[0]]
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        source = Image.fromarray(sources[index % len(sources)])
        left, top, right, bottom = random.uniform(0, 0.3, 4) * (source.size * 2)
        crop = source.crop((left, top, source.width - right, source.height - bottom))
        crop.resize((side, side), Image.BICUBIC).save(folder / f"{index:04}.jpg", quality=92)
    return folder


def relative_error(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.abs(expected).max()


def _holder(**parts):
    holder = nn.Module()
    for name, part in parts.items():
        setattr(holder, name, part)
    return holder


class TransformerImageClassifier(nn.Module):
    """The tutorial's model, with its names."""

    def __init__(self, size=(32, 32), channels=3, width=32, heads=4):
        super().__init__()
        self.heads, tokens = heads, size[0] * size[1] // 64 + 1
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.patch_embedding = _holder(proj=nn.Conv2d(channels, width, 8, 8))
        self.positional_encoding = _holder(
            pos_embedding=nn.Parameter(torch.zeros(1, tokens, width))
        )
        layers = [
            _holder(
                self_attn=_holder(
                    qkv_proj=nn.Linear(width, 3 * width), out_proj=nn.Linear(width, width)
                ),
                feed_forward=_holder(fc1=nn.Linear(width, 48), fc2=nn.Linear(48, width)),
                norm1=nn.LayerNorm(width),
                norm2=nn.LayerNorm(width),
            )
            for _ in range(2)
        ]
        self.encoder = _holder(layers=nn.ModuleList(layers))
        self.fc = nn.Linear(width, 5)

    def forward(self, images):
        x = self.patch_embedding.proj(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls_token.expand(len(x), -1, -1), x], 1)
        x = x + self.positional_encoding.pos_embedding
        for layer in self.encoder.layers:
            qkv = layer.self_attn.qkv_proj(x).reshape(*x.shape[:2], self.heads, -1)
            q, k, v = qkv.transpose(1, 2).chunk(3, -1)
            mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
            x = layer.norm1(x + layer.self_attn.out_proj(mixed.transpose(1, 2).flatten(2)))
            x = layer.norm2(x + layer.feed_forward.fc2(layer.feed_forward.fc1(x).relu()))
        return self.fc(x[:, 0])

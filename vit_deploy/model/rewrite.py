"""Rewrites that leave the outputs unchanged, and make the model faster and easier to quantize."""

import torch
from torch import Tensor, nn

from vit_deploy.model import ViT, ViTConfig
from vit_deploy.model.layers import Attention, Linear, Norm, linears, parameter
from vit_deploy.model.stem import Normalize


def rewrite(source: ViT) -> ViT:
    """Return the rewritten model; `source` is left as it is."""
    model = source.clone()
    generator = torch.Generator().manual_seed(0)
    _fold_pixel_normalization(model)
    for block in model.blocks:
        _fold_attention_scale(block.attn)
        _rotate_values(block.attn, generator)
    if model.config.norm == "pre":
        _rotate_residual_stream(model, _rotation_fixing_ones(model.config.width, generator))
    for block in model.blocks:
        _drop_biases(block.attn)
    if not model.config.pools_patches:
        model.blocks[-1].outputs = model.config.pooled_prefix
    return model


def _fold_pixel_normalization(model: ViT) -> None:
    normalize, layer = Normalize(model.config), model.stem.patch_embed
    layer.assign(normalize.scale[:, None] * layer.weight, layer(normalize.shift))
    model.stem.normalize = nn.Identity()


def _fold_attention_scale(attn: Attention) -> None:
    attn.q.assign(attn.q.weight * attn.scale, attn.q.bias * attn.scale)
    attn.scale = 1.0


def _rotate_values(attn: Attention, generator: torch.Generator) -> None:
    """Spread each head's values over its channels."""
    rotation = random_rotation(attn.head_width, generator).float()
    heads = (attn.heads, attn.head_width)
    proj = (rotation.T @ attn.proj.weight.unflatten(0, heads)).flatten(0, 1)
    attn.proj.assign(proj, attn.proj.bias)
    values = (attn.v.weight.unflatten(1, heads) @ rotation).flatten(1)
    attn.v.assign(values, (attn.v.bias.unflatten(0, heads) @ rotation).flatten())


def _drop_biases(attn: Attention) -> None:
    """Softmax ignores the keys' bias, and its weights sum to one, so the values' can come later."""
    attn.proj.assign(attn.proj.weight, attn.proj(attn.v.bias))
    for layer in (attn.k, attn.v):
        layer.assign(layer.weight, torch.zeros_like(layer.bias))


def _rotate_residual_stream(model: ViT, rotation: Tensor) -> None:
    """Remove outlier channels. A plain LayerNorm commutes with a rotation that fixes all-ones."""
    config, stem = model.config, model.stem
    _write_rotated(stem.patch_embed, rotation)
    stem.positions = parameter(stem.positions @ rotation)
    stem.prefix = parameter(stem.prefix @ rotation)
    for name in ("patch_norm", "norm"):
        norm = getattr(stem, name)
        if isinstance(norm, Norm):  # its scale and bias have no next layer to fold into
            affine = _identity(config.width)
            _read_rotated(affine, norm, rotation)
            _write_rotated(affine, rotation)
            setattr(stem, name, nn.Sequential(Norm(config, affine=False), affine))
    for block in model.blocks:
        for layer in (block.attn.q, block.attn.k, block.attn.v):
            _read_rotated(layer, block.norm1, rotation)
        _read_rotated(block.mlp.fc1, block.norm2, rotation)
        _write_rotated(block.attn.proj, rotation)
        _write_rotated(block.mlp.fc2, rotation)
        block.norm1, block.norm2 = Norm(config, affine=False), Norm(config, affine=False)
    _read_out_rotated(model, config, rotation)


def _read_out_rotated(model: ViT, config: ViTConfig, rotation: Tensor) -> None:
    readout = model.readout
    if readout.pool is not None:
        readers = [readout.pool.attn.k, readout.pool.attn.v]
    else:
        if not readout.head:
            readout.head.append(_identity(config.pooled_width))
        readers = [linears(readout.head)["0"]]
    for layer in readers:
        _read_rotated(layer, readout.norm, rotation)
    if config.final_norm:
        readout.norm = Norm(config, affine=False)


def _read_rotated(layer: Linear, norm: nn.Module, rotation: Tensor) -> None:
    """Make `layer` undo the rotation and apply the scale and bias of the norm before it."""
    weight, bias = layer.weight.unflatten(0, (-1, len(rotation))), layer.bias  # per pooled token
    if isinstance(norm, Norm):
        weight, bias = norm.weight[:, None] * weight, bias + (norm.bias @ weight).sum(0)
    layer.assign((rotation.T @ weight).flatten(0, 1), bias)


def _write_rotated(layer: Linear, rotation: Tensor) -> None:
    layer.assign(layer.weight @ rotation, layer.bias @ rotation)


def _identity(width: int) -> Linear:
    return Linear(torch.eye(width), torch.zeros(width))


def random_rotation(width: int, generator: torch.Generator) -> Tensor:
    return torch.linalg.qr(torch.randn(width, width, generator=generator, dtype=torch.float64)).Q


def _rotation_fixing_ones(width: int, generator: torch.Generator) -> Tensor:
    seeds = torch.randn(width, width, generator=generator, dtype=torch.float64)
    seeds[:, 0] = 1
    basis = torch.linalg.qr(seeds).Q
    spin = torch.block_diag(
        torch.ones(1, 1, dtype=torch.float64), random_rotation(width - 1, generator)
    )
    return (basis @ spin @ basis.T).float()

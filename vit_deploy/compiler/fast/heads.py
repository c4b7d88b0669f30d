"""Narrow a block's attention heads to the directions that matter most to the output."""

import torch
from torch import Tensor

from vit_deploy.model.layers import Attention, Linear

_RIDGE = 1e-4
# TensorRT fuses attention at multiples of this width.
_STEP = 16


def narrower_widths(attn: Attention) -> list[int]:
    """Three quarters and a half, as nearly as the step allows."""
    widths = {int(attn.head_width * share / _STEP + 0.5) * _STEP for share in (0.75, 0.5)}
    return sorted((width for width in widths if 0 < width < attn.head_width), reverse=True)


class HeadMoments:
    """For each head, of some values and of the gradients at them."""

    def __init__(self, attn: Attention) -> None:
        self._shape = attn.heads, attn.head_width
        self._images = 0
        self._sum = torch.zeros(self._shape)
        self._products, self.pulls = torch.zeros(2, *self._shape, attn.head_width).double()

    def add(self, values: Tensor, gradients: Tensor) -> None:
        values, gradients = (x.float().unflatten(-1, self._shape) for x in (values, gradients))
        importance = gradients.norm(dim=-1, keepdim=True).clamp_min(1e-20)
        weighted = values * importance / importance.sum(1, keepdim=True)
        self._images += len(values)
        self._sum += weighted.sum((0, 1))
        self._products += torch.einsum("nthi,nthj->hij", weighted, values)
        self.pulls += torch.einsum("nthi,nthj->hij", gradients / importance, gradients)

    @property
    def mean(self) -> Tensor:
        return self._sum / self._images

    def spread(self, centred: bool) -> Tensor:
        mean = self.mean.double() * centred
        return self._products / self._images - mean[:, :, None] * mean[:, None]


class Narrowing:
    def __init__(self, queries: HeadMoments, keys: HeadMoments, mixed: HeadMoments) -> None:
        # A sharp softmax has no gradient, so the keys' own spread counts too.
        stakes = _unit(queries.pulls) + _unit(keys.spread(centred=True))
        self._queries = queries.spread(centred=False), stakes
        self._mixed, self._mean = (mixed.spread(centred=True), mixed.pulls), mixed.mean

    def apply(self, attn: Attention, width: int) -> None:
        down, up = _bottleneck(*self._queries, width)
        _project(attn.q, down)
        _project(attn.k, up.mT)
        down, up = _bottleneck(*self._mixed, width)
        # A head's weights sum to one, so what is taken off the values can go to the bias.
        attn.v.assign(attn.v.weight, attn.v.bias - self._mean.flatten())
        _project(attn.v, down)
        weight = up @ attn.proj.weight.unflatten(0, self._mean.shape)
        attn.proj.assign(weight.flatten(0, 1), attn.proj(self._mean.flatten()))
        attn.head_width = width


def _bottleneck(spread: Tensor, stakes: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """`x @ down @ up` is closest to x where it matters; `down` keeps the scale of x."""
    own, theirs = (torch.linalg.cholesky(_unit(each)) for each in (spread, stakes))
    axes = torch.linalg.svd(own.mT @ theirs).U[..., :width]
    down, rest = torch.linalg.qr(torch.linalg.solve(own.mT, axes))
    return down.float(), (rest @ (own @ axes).mT).float()


def _unit(moments: Tensor) -> Tensor:
    scale = moments.diagonal(dim1=1, dim2=2).mean(1).clamp_min(1e-30)
    return moments / scale[:, None, None] + _RIDGE * torch.eye(moments.shape[1])


def _project(layer: Linear, by_head: Tensor) -> None:
    rows = torch.cat([layer.weight, layer.bias[None]]).unflatten(1, by_head.shape[:2])
    projected = torch.einsum("dhi,hij->dhj", rows, by_head).flatten(1)
    layer.assign(projected[:-1], projected[-1])

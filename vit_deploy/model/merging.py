"""Merge the tokens that matter least into their nearest neighbours.

Token counts are static, and merging is a product with a one-hot matrix, so the graph has a
dynamic batch and only operators that TensorRT accepts.
"""

import math

import torch
from torch import Tensor, nn

from vit_deploy.model.config import ViTConfig
from vit_deploy.model.layers import Linear, Norm

DESCRIPTION_WIDTH = 48
# Rounds this gentle cluster within 3% of merging one pair at a time; one round is 24% worse.
LEAST_KEPT_PER_ROUND = 0.82
_LOG_IMPORTANCE_LIMIT = 8.0
_TIE_BREAK = 1e-6
_NEVER = 1e30


def round_counts(start: int, end: int) -> list[int]:
    """How many tokens are left after each round."""
    rounds = math.ceil(math.log(end / start) / math.log(LEAST_KEPT_PER_ROUND))
    counts = {round(start * (end / start) ** (n / rounds)) for n in range(1, rounds + 1)}
    return sorted(counts - {start}, reverse=True)


class TokenMerger(nn.Module):
    """`describe` gives each token its log importance, then its place in a small space in which
    distance is harm to the output. Prefix tokens are never merged, and count towards `keep`.
    """

    def __init__(self, config: ViTConfig, describe: Linear, tokens: int, keep: int) -> None:
        super().__init__()
        self.prefix = config.prefix_tokens
        self.counts = round_counts(tokens - self.prefix, keep - self.prefix)
        self.norm = Norm(config, affine=False)
        self.describe = describe

    def forward(self, x: Tensor, size: Tensor | None) -> tuple[Tensor, Tensor]:
        if torch.is_autocast_enabled("cpu"):  # clustering is too delicate for 16 bits
            with torch.autocast("cpu", enabled=False):
                return self.forward(x.float(), size)
        patches = x[:, self.prefix :]
        description = self.describe(self.norm(patches)).float()
        mass = description[..., :1].clamp(-_LOG_IMPORTANCE_LIMIT, _LOG_IMPORTANCE_LIMIT).exp()
        if size is not None:
            mass = mass * size[:, self.prefix :, None]
        members = self.cluster(description[..., 1:].detach(), mass.detach())

        weights = members * mass.transpose(1, 2)
        merged = (weights / weights.sum(2, keepdim=True)).to(x.dtype) @ patches
        sizes = (members if size is None else members * size[:, None, self.prefix :]).sum(2)
        x = torch.cat([x[:, : self.prefix], merged], dim=1)
        return x, nn.functional.pad(sizes.to(x.dtype), (self.prefix, 0), value=1.0)

    def cluster(self, places: Tensor, mass: Tensor) -> Tensor:
        """One-hot [batch, kept, tokens]: which tokens each kept one stands for."""
        members = step = _merge_once(places, mass, self.counts[0])
        for count in self.counts[1:]:
            moments, mass = step @ (places * mass), step @ mass
            places = moments / mass
            step = _merge_once(places, mass, count)
            members = step @ members
        return members


def _merge_once(places: Tensor, mass: Tensor, count: int) -> Tensor:
    """Keep the `count` tokens that would cost most to merge into a heavier one."""
    halves = (places * places).sum(2, keepdim=True) / 2
    distance = halves + halves.transpose(1, 2) - places @ places.transpose(1, 2)
    # Of two equal tokens the earlier counts as heavier, or neither would merge into the other.
    lightness = (1 + _TIE_BREAK * torch.arange(mass.shape[1], device=mass.device)[:, None]) / mass
    # Ward's criterion: how much a merge adds to the weighted squared error.
    cost = distance / (lightness + lightness.transpose(1, 2))
    leaving = torch.where(lightness.transpose(1, 2) < lightness, cost, _NEVER).amin(2)
    kept = leaving.topk(count).indices
    unavailable = torch.full_like(leaving, _NEVER).scatter(1, kept, 0.0)
    # A kept token goes to itself even beside an identical one, so that no cluster is empty.
    target = (cost + unavailable[:, None]).argmin(2).scatter(1, kept, kept)
    return (kept[:, :, None] == target[:, None]).to(places.dtype)

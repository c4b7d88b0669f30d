"""Merge the tokens that matter least into their nearest neighbours.

Token counts are static, and merging is a product with a one-hot matrix, so the graph has a
dynamic batch and only operators that TensorRT accepts.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vit_deploy.model.config import ViTConfig
from vit_deploy.model.layers import Linear, Norm, parameter

DESCRIPTION_WIDTH = 48
# Rounds this gentle cluster within 3% of merging one pair at a time; one round is 24% worse.
LEAST_KEPT_PER_ROUND = 0.82
_LOG_IMPORTANCE_LIMIT = 8.0
_TIE_BREAK = 1e-6
_NEVER = 1e30
_LEAST_LENGTH = 1e-3
_LEAST_COHERENCE = 0.3
# Where the exponents start: about where the repair takes them on ViT-S and ViT-B.
_MOST_DAMPING = 0.7
_RESTORING = -0.6  # a shortened token would be moved too far by each update


class Clusters(NamedTuple):
    """What each token stands for."""

    size: Tensor
    """[batch, tokens]: how many patches."""
    coherence: Tensor
    """[batch, tokens, 1]: the length of their mean over their mean length; 1 if all are alike."""


class Damper(nn.Module):
    """Scales each token by a power of its coherence.

    A mean of unlike tokens is shorter than they are. A norm stretches it to full length again, so
    later layers would read what its members share as stronger evidence than any of them gave.
    """

    def __init__(self, exponent: float) -> None:
        super().__init__()
        self.exponent = parameter(torch.tensor(exponent))

    @classmethod
    def after_norm(cls, block: int, depth: int) -> Damper:
        """A merge matters less with every block that has since written to the token."""
        return cls(min(_MOST_DAMPING, 1 - (block + 1) / depth))

    def forward(self, x: Tensor, coherence: Tensor) -> Tensor:
        return x * coherence**self.exponent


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
        self.restore = Damper(_RESTORING if config.norm == "pre" else 0.0)

    def forward(self, x: Tensor, clusters: Clusters | None) -> tuple[Tensor, Clusters]:
        if torch.is_autocast_enabled("cpu"):  # clustering is too delicate for 16 bits
            with torch.autocast("cpu", enabled=False):
                return self.forward(x.float(), clusters)
        patches = x[:, self.prefix :]
        description = self.describe(self.norm(patches)).float()
        mass = description[..., :1].clamp(-_LOG_IMPORTANCE_LIMIT, _LOG_IMPORTANCE_LIMIT).exp()
        if clusters is not None:
            clusters = Clusters(*(each[:, self.prefix :] for each in clusters))
            mass = mass * clusters.size[..., None]
        members = self.cluster(description[..., 1:].detach(), mass.detach())

        weights = members * mass.transpose(1, 2)
        weights = (weights / weights.sum(2, keepdim=True)).to(x.dtype)
        merged = weights @ patches
        size = (members if clusters is None else members * clusters.size[:, None]).sum(2)
        coherence = _length(merged) / (weights @ _length(patches)).clamp_min(_LEAST_LENGTH)
        coherence = coherence.detach().clamp_min(_LEAST_COHERENCE)
        x = torch.cat([x[:, : self.prefix], self.restore(merged, coherence)], dim=1)
        if clusters is not None:
            coherence = coherence * (weights.detach() @ clusters.coherence)
        return x, Clusters(
            functional.pad(size.to(x.dtype), (self.prefix, 0), value=1.0),
            functional.pad(coherence, (0, 0, self.prefix, 0), value=1.0),
        )

    def cluster(self, places: Tensor, mass: Tensor) -> Tensor:
        """One-hot [batch, kept, tokens]: which tokens each kept one stands for."""
        members = step = _merge_once(places, mass, self.counts[0])
        for count in self.counts[1:]:
            moments, mass = step @ (places * mass), step @ mass
            places = moments / mass
            step = _merge_once(places, mass, count)
            members = step @ members
        return members


def _length(tokens: Tensor) -> Tensor:
    return torch.linalg.vector_norm(tokens, dim=2, keepdim=True)


def _merge_once(places: Tensor, mass: Tensor, count: int) -> Tensor:
    """Keep the `count` tokens that would cost most to merge into a heavier one."""
    halves = (places * places).sum(2, keepdim=True) / 2
    distance = halves + halves.transpose(1, 2) - places @ places.transpose(1, 2)
    # Of two equal tokens the earlier counts as heavier, or neither would merge into the other.
    lightness = (1 + _TIE_BREAK * torch.arange(mass.shape[1], device=mass.device)[:, None]) / mass
    # Ward's criterion: how much a merge adds to the weighted squared error.
    cost = distance / (lightness + lightness.transpose(1, 2))
    no_heavier = (lightness.transpose(1, 2) >= lightness).to(cost.dtype)
    leaving = (cost + _NEVER * no_heavier).amin(2)  # ONNX Runtime's Where takes three times as long
    kept = leaving.topk(count).indices
    unavailable = torch.full_like(leaving, _NEVER).scatter(1, kept, 0.0)
    # A kept token goes to itself even beside an identical one, so that no cluster is empty.
    # The cost is symmetric, and OpenVINO searches columns ten times as fast as rows.
    target = (cost + unavailable[:, :, None]).argmin(1).scatter(1, kept, kept)
    return (kept[:, :, None] == target[:, None]).to(places.dtype)

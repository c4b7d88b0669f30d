"""Learn which of a block's tokens matter, and which differences between tokens matter."""

import torch
from torch import Tensor
from torch.nn import functional

from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import DESCRIPTION_WIDTH

_RIDGE = 0.01
# A regression's predictions are too even; this spreads them again.
_IMPORTANCE_GAIN = 1.15


class TokenMoments:
    """Tokens compete only within an image, so everything is centred per image."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.total = torch.zeros(width)
        self.spread = torch.zeros(width, width)
        self.with_importance = torch.zeros(width)
        self.directions = torch.zeros(width, width)

    def add(self, tokens: Tensor, gradients: Tensor) -> None:
        normalized = functional.layer_norm(tokens, tokens.shape[-1:])
        pull = (gradients.norm(dim=-1) * tokens.std(-1)).clamp_min(1e-20)
        centred = (normalized - normalized.mean(1, keepdim=True)).flatten(0, 1)
        directions = functional.normalize(gradients, dim=-1, eps=1e-20).flatten(0, 1)
        self.rows += len(centred)
        self.total += normalized.sum((0, 1))
        self.spread += centred.T @ centred
        self.with_importance += centred.T @ pull.log().flatten()
        self.directions += directions.T @ directions

    def describer(self) -> Linear:
        width = len(self.total)
        identity, covariance = torch.eye(width), self.spread / self.rows
        importance = torch.linalg.solve(
            covariance + _RIDGE * identity, self.with_importance / self.rows
        )
        # The directions in which tokens both differ most and move the output most.
        harm = torch.linalg.cholesky(self.directions * width / self.rows + 1e-3 * identity)
        variances, axes = torch.linalg.eigh(harm.T @ covariance @ harm)
        places = (
            harm @ axes[:, -(DESCRIPTION_WIDTH - 1) :] / variances.sum().clamp_min(1e-12).sqrt()
        )
        weight = torch.cat([_IMPORTANCE_GAIN * importance[:, None], places], dim=1)
        return Linear(weight, -self.total / self.rows @ weight)

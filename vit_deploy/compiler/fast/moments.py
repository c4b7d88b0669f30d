"""Find the directions in which some values both vary most and move the output most."""

import torch
from torch import Tensor

_RIDGE = 1e-4


class Moments:
    """Of values and of the gradients at them, for each group of channels, such as a head."""

    def __init__(self, groups: int, width: int) -> None:
        self._shape = groups, width
        self._images = 0
        self._sum = torch.zeros(self._shape)
        self._products, self.pulls = torch.zeros(2, groups, width, width).double()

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


def directions(spread: Tensor, stakes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`x @ down @ up` is x, through uncorrelated channels of equal variance.

    The third result is how much each channel matters, in falling order.
    """
    own, theirs = (torch.linalg.cholesky(unit(each)) for each in (spread, stakes))
    axes, strengths, _ = torch.linalg.svd(own.mT @ theirs)
    return torch.linalg.solve(own.mT, axes), (own @ axes).mT, strengths


def unit(moments: Tensor) -> Tensor:
    scale = moments.diagonal(dim1=1, dim2=2).mean(1).clamp_min(1e-30)
    return moments / scale[:, None, None] + _RIDGE * torch.eye(moments.shape[1])

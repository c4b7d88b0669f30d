"""Drop the MLP neurons that the others can best stand in for, and refit the layer after them."""

import torch
from torch import Tensor

from vit_deploy.compiler.calibration import Statistics
from vit_deploy.model.layers import Mlp
from vit_deploy.model.vit import Block

_STEPS = 16  # of the full width
_MOST_STEPS = 11
_RIDGE = 1e-3
_LEAST_PULL = 0.03


class NeuronMoments:
    """What one MLP's neurons do, weighted by how much each token matters to the output."""

    def __init__(self, mlp: Mlp) -> None:
        neurons, width = mlp.fc2.weight.shape
        self.activity = Statistics(neurons)
        self._pulls = torch.zeros(width, width)

    def add(self, activations: Tensor, gradients: Tensor) -> None:
        """`gradients` are at the MLP's output."""
        importance = gradients.norm(dim=-1).clamp_min(1e-20)
        self.activity.add(activations, importance / importance.mean(1, keepdim=True))
        self._pulls.addmm_(gradients.flatten(0, 1).T, gradients.flatten(0, 1))

    @property
    def stakes(self) -> Tensor:
        pulls = self._pulls / self._pulls.diagonal().mean().clamp_min(1e-30)
        return torch.linalg.cholesky(pulls + _LEAST_PULL * torch.eye(len(pulls)))


class Thinning:
    """An order in which to drop neurons, as in Optimal Brain Surgeon (Hassibi and Stork, 1993)."""

    def __init__(self, mlp: Mlp, moments: NeuronMoments) -> None:
        self._mean, self._covariance = moments.activity.mean, moments.activity.covariance
        self._ridge = _RIDGE * self._covariance.diagonal().mean().clamp_min(1e-12)
        total = len(self._mean)
        inverse = torch.linalg.inv(
            self._covariance.double() + self._ridge * torch.eye(total)
        ).float()
        effects = mlp.fc2.weight @ moments.stakes

        self.sizes: list[int] = []
        left, dropped, step = torch.arange(total), [], total // _STEPS
        for _ in range(_MOST_STEPS if step else 0):
            out, stay = (
                (effects.square().sum(1) / inverse.diagonal()).argsort().tensor_split([step])
            )
            block, across = inverse[out][:, out], inverse[stay][:, out]
            lost = torch.linalg.solve(block, effects[out])
            self.sizes.append(len(stay))
            effects = effects[stay] - across @ lost
            inverse = inverse[stay][:, stay] - across @ torch.linalg.solve(block, across.T)
            dropped.append(left[out])
            left = left[stay]
        self._order = torch.cat([*dropped, left])

    def apply(self, block: Block, size: int) -> None:
        mlp = block.mlp
        kept, weight = self._order[-size:].sort().values, mlp.fc2.weight
        own = self._covariance[kept][:, kept] + self._ridge * torch.eye(size)
        refit = torch.linalg.solve(
            own, self._covariance[kept] @ weight + self._ridge * weight[kept]
        )
        mlp.fc2.assign(refit, mlp.fc2(self._mean) - self._mean[kept] @ refit)
        mlp.fc1.assign(mlp.fc1.weight[:, kept], mlp.fc1.bias[kept])

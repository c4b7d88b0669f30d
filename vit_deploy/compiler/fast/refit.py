"""Train each thinned block to write what the full model's block wrote, token by token.

Every token is an example, so a few hundred images can train all of a block's weights.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.compiler.fast.levers import Levers
from vit_deploy.compiler.fast.training import shuffled, train
from vit_deploy.model import ViT
from vit_deploy.model.layers import linears

_MOST_TOKENS = 60_000
_EPOCHS = 4
_BATCH = 2
_PREFIX = 0.1  # a class token's weight, against all the patches together
_LEARNING_RATE = 0.003  # of each layer's spread


def refit(levers: Levers, schedule: Schedule, inputs: Tensor, seed: int) -> ViT:
    """The thinned model, still with all its tokens."""
    model, generator = levers.thinned(schedule), torch.Generator().manual_seed(seed)
    changed = [index for index in levers.cuts if schedule.sizes(index)]
    if not changed:
        return model
    rates = {}
    for index in changed:
        for layer in linears(model.blocks[index]).values():
            layer.assign(layer.weight.clone(), layer.bias.clone())
            rates[layer.weight] = rates[layer.bias] = _LEARNING_RATE * float(layer.weight.std())

    def loss(batch: Tensor) -> Tensor:
        """A block reads what the thinned ones before it wrote, and so mends some of their error."""
        views = [another_view(image, model.config.patch_size, generator) for image in inputs[batch]]
        found = wanted = model.stem(torch.stack(views))
        total = torch.zeros(())
        for index in range(changed[-1] + 1):
            wanted, _ = levers.model.blocks[index](wanted, None)
            found, _ = model.blocks[index](found.detach(), None)
            if index in changed:
                error = _error(found, wanted, levers, index)
                total = total + error / error.detach().clamp_min(1e-12)
        return total

    most = max(_MOST_TOKENS // model.config.tokens, _BATCH)
    batches = shuffled(len(inputs), _EPOCHS, generator)[:most].split(_BATCH)
    train(rates, progress.track(batches, "refitting"), len(batches), loss)
    return model


def another_view(image: Tensor, patch_size: int, generator: torch.Generator) -> Tensor:
    """Perhaps mirrored, and moved by part of a patch, so that its tokens are new ones."""
    rows, columns = (1, 2) if image.is_floating_point() else (0, 1)
    for axis in (rows, columns):
        last = image.shape[axis] - 1
        shift = torch.randint(patch_size, (), generator=generator) - patch_size // 2
        reflected = last - (last - (torch.arange(last + 1) + shift).abs()).abs()
        image = image.index_select(axis, reflected)
    return image.flip(columns) if torch.rand((), generator=generator) < 0.5 else image


def _error(found: Tensor, wanted: Tensor, levers: Levers, index: int) -> Tensor:
    prefix, importance = levers.model.config.prefix_tokens, levers.describers[index].weight[:, 0]
    patches = functional.layer_norm(wanted[:, prefix:], wanted.shape[-1:])
    weights = functional.pad((patches @ importance).softmax(1), (prefix, 0), value=_PREFIX)
    errors = ((found - wanted) @ levers.stakes[index]).float().norm(dim=2)
    return (errors * (weights + 0.25 / weights.shape[1])).sum()

"""Train each thinned block to write what the full model's block wrote, token by token.

Every token is an example, so a few hundred images can train all of a block's weights.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.compiler.fast.levers import Levers
from vit_deploy.compiler.fast.training import quick_matmuls, train
from vit_deploy.model import ViT
from vit_deploy.model.layers import linears
from vit_deploy.model.vit import Block

_MOST_TOKENS = 100_000
_EPOCHS = 2
_BATCH = 2
_CHUNK = 8
_PREFIX = 0.1  # a class token's weight, against all the patches together
_LEARNING_RATE = 0.003  # of each layer's spread


def refit(levers: Levers, schedule: Schedule, inputs: Tensor, seed: int) -> ViT:
    """The thinned model, still with all its tokens."""
    model, generator = levers.thinned(schedule), torch.Generator().manual_seed(seed)
    changed = [index for index in levers.cuts if schedule.sizes(index)]
    mirrored = inputs.flip(3 if inputs.is_floating_point() else 2)
    images = torch.cat([inputs, mirrored])[: max(_MOST_TOKENS // model.config.tokens, _BATCH)]
    wanted = torch.cat([model.stem(chunk) for chunk in images.split(_CHUNK)])
    found = wanted.clone()
    for index in progress.track(range(max(changed, default=-1) + 1), "refitting"):
        _advance(levers.model.blocks[index], wanted)
        if index in changed:
            _fit(model.blocks[index], found, wanted, levers, index, generator)
        _advance(model.blocks[index], found)
    return model


def _advance(block: Block, tokens: Tensor) -> None:
    with quick_matmuls():
        for chunk in tokens.split(_CHUNK):
            chunk.copy_(block(chunk, None)[0])


def _fit(
    block: Block,
    read: Tensor,
    wanted: Tensor,
    levers: Levers,
    index: int,
    generator: torch.Generator,
) -> None:
    """It reads what the thinned blocks before it wrote, and so mends some of their error too."""
    rates = {}
    for layer in linears(block).values():
        layer.assign(layer.weight.clone(), layer.bias.clone())
        rates[layer.weight] = rates[layer.bias] = _LEARNING_RATE * float(layer.weight.std())
    stakes, importance = levers.stakes[index], levers.describers[index].weight[:, 0]
    prefix = levers.model.config.prefix_tokens
    order = torch.cat([torch.randperm(len(read), generator=generator) for _ in range(_EPOCHS)])

    def loss(batch: Tensor) -> Tensor:
        target = wanted[batch]
        patches = functional.layer_norm(target[:, prefix:], target.shape[-1:])
        weights = functional.pad((patches @ importance).softmax(1), (prefix, 0), value=_PREFIX)
        errors = (block(read[batch], None)[0] - target) @ stakes
        return (errors.float().norm(dim=2) * (weights + 0.25 / weights.shape[1])).sum()

    batches = order.split(_BATCH)
    train(rates, batches, len(batches), loss)

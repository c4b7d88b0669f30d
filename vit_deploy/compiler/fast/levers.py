"""The two ways of doing less work, learned in one pass over the user's images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.compiler.fast.describers import TokenMoments
from vit_deploy.compiler.fast.neurons import NeuronMoments, Thinning
from vit_deploy.compiler.objective import random_view
from vit_deploy.model import ViT, ViTConfig
from vit_deploy.model.layers import Linear

_IMAGES = 96
_CHUNK = 2


def thinning_blocks(config: ViTConfig) -> range:
    """Later blocks have few tokens left to save on, and neurons that serve single classes."""
    return range(config.depth // 3)


@dataclass(frozen=True)
class Levers:
    model: ViT
    describers: dict[int, Linear]
    thinnings: dict[int, Thinning]

    def pull(self, schedule: Schedule) -> ViT:
        model = self.model.merging(schedule.tokens, self.describers)
        for index, count in schedule.neurons.items():
            self.thinnings[index].apply(model.blocks[index].mlp, count)
        return model


def learn_levers(model: ViT, inputs: Tensor, kind: OutputKind, seed: int) -> Levers:
    """From the gradient of the output at each token, which needs no labels and serves any head."""
    config, generator = model.config, torch.Generator().manual_seed(seed)
    tokens = {index: TokenMoments(config.width) for index in config.merging_blocks}
    neurons = {index: NeuronMoments(model.blocks[index].mlp) for index in thinning_blocks(config)}
    watched, passed = model.clone(), list[tuple[Tensor, Tensor]]()
    for index in neurons:
        fc2 = watched.blocks[index].mlp.fc2
        fc2.register_forward_hook(lambda _, read, wrote: passed.append((read[0].detach(), wrote)))

    for chunk in progress.track(inputs[:_IMAGES].split(_CHUNK), "learning"):
        passed.clear()
        with torch.enable_grad():
            x, attended = watched.stem(chunk).requires_grad_(), []
            for block in watched.blocks:
                attended.append(block.attend(x, None))
                x = block.feed_forward(attended[-1])
            view = random_view(watched.readout(x, None), kind, generator)
            gradients = torch.autograd.grad(view, [*attended, *(wrote for _, wrote in passed)])
        patches = slice(config.prefix_tokens, None)
        for index, moments in tokens.items():
            moments.add(attended[index].detach()[:, patches], gradients[index][:, patches])
        for index, (activations, _) in enumerate(passed):
            neurons[index].add(activations, gradients[config.depth + index])
    return Levers(
        model,
        {index: moments.describer() for index, moments in tokens.items()},
        {index: Thinning(model.blocks[index].mlp, each) for index, each in neurons.items()},
    )

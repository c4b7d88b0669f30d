"""The ways of doing less work, learned in one pass over the user's images."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.compiler.fast.describers import TokenMoments
from vit_deploy.compiler.fast.heads import HeadMoments, Narrowing
from vit_deploy.compiler.fast.neurons import NeuronMoments, Thinning
from vit_deploy.compiler.objective import random_view
from vit_deploy.model import ViT, ViTConfig
from vit_deploy.model.layers import Linear

_IMAGES = 96
_CHUNK = 2
_OF_HEADS = ("attn.q", "attn.k", "attn.proj")


def thinning_blocks(config: ViTConfig) -> range:
    """Later blocks have few tokens left to save on, and neurons that serve single classes."""
    return range(config.depth // 3)


@dataclass(frozen=True)
class Levers:
    model: ViT
    describers: dict[int, Linear]
    thinnings: dict[int, Thinning]
    narrowings: dict[int, Narrowing]

    def thinned(self, schedule: Schedule) -> ViT:
        model = self.model.clone()
        for index, count in schedule.neurons.items():
            self.thinnings[index].apply(model.blocks[index].mlp, count)
        for index, width in schedule.head_widths.items():
            self.narrowings[index].apply(model.blocks[index].attn, width)
        return model

    def pull(self, schedule: Schedule) -> ViT:
        return self.thinned(schedule).merging(schedule.tokens, self.describers)


def learn_levers(model: ViT, inputs: Tensor, kind: OutputKind, seed: int) -> Levers:
    """From the gradient of the output at each token, which needs no labels and serves any head."""
    config, generator = model.config, torch.Generator().manual_seed(seed)
    tokens = {index: TokenMoments(config.width) for index in config.merging_blocks}
    early = {index: model.blocks[index] for index in thinning_blocks(config)}
    neurons = {index: NeuronMoments(block.mlp) for index, block in early.items()}
    heads = {index: [HeadMoments(block.attn) for _ in _OF_HEADS] for index, block in early.items()}

    def watch(moments: HeadMoments | NeuronMoments, name: str, *call: Tensor) -> None:
        _, (read,), wrote = call
        values = wrote if name in ("attn.q", "attn.k") else read
        pulled = read if name == "attn.proj" else wrote
        pulled.register_hook(partial(moments.add, values.detach()))

    watched = model.clone()
    for index in early:
        watchers: list[HeadMoments | NeuronMoments] = [*heads[index], neurons[index]]
        for name, moments in zip((*_OF_HEADS, "mlp.fc2"), watchers, strict=True):
            layer = watched.blocks[index].get_submodule(name)
            layer.register_forward_hook(partial(watch, moments, name))

    patches = slice(config.prefix_tokens, None)
    for chunk in progress.track(inputs[:_IMAGES].split(_CHUNK), "learning"):
        with torch.enable_grad():
            x = first = watched.stem(chunk).requires_grad_()
            attended = []
            for block in watched.blocks:
                attended.append(block.attend(x, None))
                x = block.feed_forward(attended[-1])
            view = random_view(watched.readout(x, None), kind, generator)
            gradients = torch.autograd.grad(view, [*attended, first])
        for index, each in tokens.items():
            each.add(attended[index].detach()[:, patches], gradients[index][:, patches])
    return Levers(
        model,
        {index: each.describer() for index, each in tokens.items()},
        {index: Thinning(early[index].mlp, each) for index, each in neurons.items()},
        {index: Narrowing(*each) for index, each in heads.items()},
    )

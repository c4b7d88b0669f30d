"""The ways of doing less work, learned in one pass over the user's images."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.compiler.fast.describers import TokenMoments
from vit_deploy.compiler.fast.heads import Narrowing
from vit_deploy.compiler.fast.moments import Moments
from vit_deploy.compiler.fast.neurons import NeuronMoments, Thinning
from vit_deploy.compiler.fast.parts import thinning_blocks
from vit_deploy.compiler.fast.ranks import InputRank, OutputRank
from vit_deploy.compiler.objective import random_view
from vit_deploy.model import ViT
from vit_deploy.model.layers import Linear
from vit_deploy.model.vit import Block

_IMAGES = 96
_CHUNK = 2


class Cut(Protocol):
    """Thins one part of one block."""

    sizes: list[int]
    """Those that the search weighs."""

    def apply(self, block: Block, size: int) -> None: ...


@dataclass(frozen=True)
class Levers:
    model: ViT
    describers: dict[int, Linear]
    cuts: dict[int, dict[str, Cut]]
    """By block and part."""
    stakes: dict[int, Tensor]
    """Turns an error of a block's output into one whose length is its harm."""

    def thinned(self, schedule: Schedule) -> ViT:
        model = self.model.clone()
        for index, cuts in self.cuts.items():
            for part, cut in cuts.items():
                if size := schedule.sizes(index).get(part):
                    cut.apply(model.blocks[index], size)
        return model

    def pull(self, schedule: Schedule) -> ViT:
        return self.thinned(schedule).merging(schedule.tokens, self.describers)


def learn_levers(model: ViT, inputs: Tensor, kind: OutputKind, seed: int) -> Levers:
    """From the gradient of the output at each token, which needs no labels and serves any head."""
    config, generator = model.config, torch.Generator().manual_seed(seed)
    tokens = {index: TokenMoments(config.width) for index in config.merging_blocks}
    watched = model.clone()
    early = {index: _Watcher(watched.blocks[index]) for index in thinning_blocks(config)}

    patches = slice(config.prefix_tokens, None)
    for chunk in progress.track(inputs[:_IMAGES].split(_CHUNK), "learning"):
        with torch.enable_grad():
            x = first = watched.stem(chunk).requires_grad_()
            attended = []
            for block in watched.blocks:
                attended.append(block.attend(x, None))
                x = block.feed_forward(attended[-1], None)
            view = random_view(watched.readout(x, None), kind, generator)
            gradients = torch.autograd.grad(view, [*attended, first])
        for index, each in tokens.items():
            each.add(attended[index].detach()[:, patches], gradients[index][:, patches])
    return Levers(
        model,
        {index: each.describer() for index, each in tokens.items()},
        {index: each.cuts(model.blocks[index]) for index, each in early.items()},
        {index: each.neurons.stakes for index, each in early.items()},
    )


class _Watcher:
    """Gathers a block's moments whenever a gradient passes through it."""

    def __init__(self, block: Block) -> None:
        attn, mlp = block.attn, block.mlp
        self.heads = [Moments(attn.heads, attn.head_width) for _ in range(3)]
        self.ranks = [Moments(1, len(attn.q.weight)) for _ in range(3)]
        self.neurons = NeuronMoments(mlp)
        for layer, moments in zip(
            (attn.q, attn.k, attn.squeeze, mlp.squeeze, mlp.expand),
            (*self.heads[:2], *self.ranks),
            strict=True,
        ):
            layer.register_forward_hook(partial(self._watch_output, moments))
        attn.proj.register_forward_pre_hook(lambda _, x: _watch(self.heads[2], x[0], x[0]))
        mlp.fc2.register_forward_hook(lambda _, x, wrote: _watch(self.neurons, x[0], wrote))

    @staticmethod
    def _watch_output(moments: Moments, _: nn.Module, __: object, wrote: Tensor) -> Tensor:
        own = wrote.view_as(wrote)  # without the gradient of a residual that shares the tensor
        _watch(moments, own, own)
        return own

    def cuts(self, block: Block) -> dict[str, Cut]:
        """Ranks come last, since the others need the layers whole."""
        return {
            "head_widths": Narrowing(*self.heads),
            "neurons": Thinning(block.mlp, self.neurons),
            "qkv_ranks": InputRank(self.ranks[0], "attn"),
            "fc1_ranks": InputRank(self.ranks[1], "mlp"),
            "fc2_ranks": OutputRank(self.ranks[2]),
        }


def _watch(moments: Moments | NeuronMoments, values: Tensor, pulled: Tensor) -> None:
    pulled.register_hook(partial(moments.add, values.detach()))

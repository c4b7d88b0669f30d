"""Price every size of every thinned part with one backward pass, rather than a trial for each."""

from functools import partial

import torch
from torch import Tensor, nn

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.compiler.fast.levers import Levers
from vit_deploy.compiler.fast.parts import STAGES
from vit_deploy.compiler.objective import random_view, typical

Prices = dict[str, dict[int, float]]
"""By part and size."""

_IMAGES = 12


def price_cuts(levers: Levers, inputs: Tensor, kind: OutputKind) -> dict[int, Prices]:
    """By block. Tokens' errors count as independent, so these are only in proportion to harm."""
    prices: dict[int, Prices] = {index: {} for index in levers.cuts}
    stages = _stage_gradients(levers, inputs[:_IMAGES], kind)
    for (index, stage), images in progress.track(stages.items(), "pricing"):
        read, wrote, gradients = (torch.cat(each) for each in zip(*images, strict=True))
        arguments = (read, read, None) if stage == "attn" else (read,)
        for part in STAGES[stage]:
            prices[index][part] = {}
            for size in levers.cuts[index][part].sizes:
                block = levers.thinned(Schedule(**{part: {index: size}})).blocks[index]
                moves = ((block.get_submodule(stage)(*arguments) - wrote) * gradients).sum(2)
                prices[index][part][size] = typical(moves.square().sum(1) / 2)
    return prices


def _stage_gradients(
    levers: Levers, inputs: Tensor, kind: OutputKind
) -> dict[tuple[int, str], list[tuple[Tensor, Tensor, Tensor]]]:
    """For each image, what a stage read and wrote, and the gradient at what it wrote."""
    watched, generator = levers.model.clone(), torch.Generator().manual_seed(0)
    found: dict[tuple[int, str], list[tuple[Tensor, Tensor, Tensor]]] = {}

    def watch(key: tuple[int, str], _: nn.Module, read: tuple[Tensor], wrote: Tensor) -> None:
        values = read[0].detach(), wrote.detach()
        wrote.requires_grad_().register_hook(
            lambda gradient: found.setdefault(key, []).append((*values, gradient))
        )

    for index in levers.cuts:
        for stage in STAGES:
            layer = watched.blocks[index].get_submodule(stage)
            layer.register_forward_hook(partial(watch, (index, stage)))
    for image in inputs.split(1) if levers.cuts else ():
        with torch.enable_grad():
            random_view(watched(image), kind, generator).backward()
    return found

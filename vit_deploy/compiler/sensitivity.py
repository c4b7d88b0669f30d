"""How much each quantized layer's error moves the model's outputs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from vit_deploy import progress
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.compiler.objective import random_view
from vit_deploy.compiler.quantize import Plan, Range
from vit_deploy.model import ViT

RoundInput = Callable[[Tensor, Range], Tensor]


def harm_by_layer(
    model: ViT, plan: Plan, round_input: RoundInput, inputs: Tensor, kind: OutputKind
) -> dict[str, float]:
    """The divergence that each layer adds, largest first. One backward pass prices them all."""
    harm = dict.fromkeys(plan, 0.0)
    generator = torch.Generator().manual_seed(0)

    def watch(name: str, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        layer = plan[name]
        error = layer(round_input(arguments[0].detach(), layer.input)) - output.detach()

        def price(gradient: Tensor) -> None:
            harm[name] += float((gradient * error).sum(-1).square().sum()) / 2 / len(inputs)

        output.requires_grad_().register_hook(price)

    watched = model.clone()
    for name in plan:
        watched.get_submodule(name).register_forward_hook(partial(watch, name))
    for image in progress.track(inputs.split(1), "finding sensitive layers"):
        with torch.enable_grad():
            random_view(watched(image), kind, generator).backward()
    return dict(sorted(harm.items(), key=lambda item: -item[1]))

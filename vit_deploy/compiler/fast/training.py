"""The short training runs that follow a reduction."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn


def quick_matmuls() -> torch.autocast:
    """BF16 where the processor has it. Its error is a thousandth of a reduction's."""
    return torch.autocast("cpu", torch.bfloat16, torch.ops.mkldnn._is_mkldnn_bf16_supported())


def shuffled(count: int, epochs: int, generator: torch.Generator) -> Tensor:
    return torch.cat([torch.randperm(count, generator=generator) for _ in range(epochs)])


def train(
    rates: Mapping[nn.Parameter, float],
    batches: Iterable[Tensor],
    steps: int,
    loss: Callable[[Tensor], Tensor],
) -> None:
    """Adam, with each parameter's rate rising to its peak in `rates` and falling again."""
    optimizer = torch.optim.Adam([{"params": [p.requires_grad_()]} for p in rates], fused=True)
    for step, batch in enumerate(batches):
        share = (step + 0.5) / steps
        for group, rate in zip(optimizer.param_groups, rates.values(), strict=True):
            group["lr"] = rate * min(share / 0.1, (1 - share) / 0.9)
        with torch.enable_grad():
            with quick_matmuls():
                value = loss(batch)
            value.backward()
        # Every step gets the same length, so that one unstable image cannot throw it off.
        nn.utils.clip_grad_norm_(rates, 1e-3)
        optimizer.step()
        optimizer.zero_grad()
    for parameter in rates:
        parameter.requires_grad_(False)

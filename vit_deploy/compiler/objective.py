"""How much a change of outputs matters, in a form that PyTorch can differentiate."""

import torch
from torch import Tensor
from torch.nn import functional

from vit_deploy.bundle.parity import OutputKind

# Softened, so that confident images count too: KL is then steady on a few dozen of them.
_TEMPERATURE = 2.0


def divergence(reference: Tensor, outputs: Tensor, kind: OutputKind) -> Tensor:
    """Per image: KL for classes, otherwise the squared error relative to the reference."""
    if kind != "classes":
        return (outputs - reference).square().sum(1) / reference.square().sum(1).mean() / 2
    expected, found = ((logits / _TEMPERATURE).log_softmax(1) for logits in (reference, outputs))
    kl = functional.kl_div(found, expected, log_target=True, reduction="none")
    return kl.sum(1) * _TEMPERATURE**2


def typical(divergences: Tensor) -> float:
    """One unstable image would rule a plain mean; answers change with KL's square root."""
    return float(divergences.clamp_min(0).sqrt().mean().square())


def random_view(outputs: Tensor, kind: OutputKind, generator: torch.Generator) -> Tensor:
    """A scalar whose gradient g prices any small change d upstream: E (g·d)² / 2 = divergence."""
    signs = torch.randn(outputs.shape, generator=generator).sign()
    if kind != "classes":
        return (outputs * signs).sum() / outputs.detach().square().sum(1).mean().sqrt()
    chances = (outputs.detach() / _TEMPERATURE).softmax(1)
    noise = chances.sqrt() * signs
    return (outputs * (noise - chances * noise.sum(1, keepdim=True))).sum()

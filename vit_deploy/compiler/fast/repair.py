"""Distil the full model into a reduced one, through small adapters that fold into its weights."""

import torch
from torch import Tensor, nn

from vit_deploy import progress
from vit_deploy.bundle.parity import OutputKind
from vit_deploy.compiler.fast.training import shuffled, train
from vit_deploy.compiler.objective import divergence
from vit_deploy.compiler.samples import Samples
from vit_deploy.model import ViT
from vit_deploy.model.layers import Linear, linears
from vit_deploy.model.merging import Damper

_MOST_IMAGES_SEEN = 440
_EPOCHS = 3
_BATCH = 4
_RANK = 8
# The fewer of a kind there are, the more the images say about each, and the faster it may move.
_RATES = {"exponent": 0.05, "scale": 2e-3, "gain": 1e-4, "bias": 1e-4, "down": 1e-4, "up": 1e-4}


class _Adapted(nn.Module):
    """A frozen layer with a low-rank update, a new scale, and a gain and bias for each output."""

    def __init__(self, layer: Linear, generator: torch.Generator) -> None:
        super().__init__()
        inputs, outputs = layer.weight.shape
        self.weight = layer.weight
        self.bias = nn.Parameter(layer.bias.clone())
        self.scale = nn.Parameter(torch.ones(()))
        self.gain = nn.Parameter(torch.ones(outputs))
        self.down = nn.Parameter(torch.randn(inputs, _RANK, generator=generator) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(_RANK, outputs))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        frozen = torch.addcmul(self.bias, rows @ self.weight, self.scale * self.gain)
        return torch.addmm(frozen, rows @ self.down, self.up).unflatten(0, x.shape[:-1])

    def folded(self) -> Linear:
        return Linear(self.weight * self.scale * self.gain + self.down @ self.up, self.bias)


def repair(reduced: ViT, first: int, samples: Samples, kind: OutputKind, seed: int) -> ViT:
    """Adapt the blocks from `first` on. The result depends on the arguments, never on timings."""
    model, generator = reduced.clone(), torch.Generator().manual_seed(seed)
    adapters = {
        name: _Adapted(layer, generator)
        for name, layer in linears(model).items()
        if name.startswith("blocks.") and int(name.split(".")[1]) >= first
    }
    for name, adapter in adapters.items():
        model.set_submodule(name, adapter)
    for damper in model.modules():
        if isinstance(damper, Damper):
            damper.exponent = nn.Parameter(damper.exponent.clone())

    batches = shuffled(len(samples), _EPOCHS, generator)[:_MOST_IMAGES_SEEN].split(_BATCH)
    rates = {
        values: _RATES[name.rpartition(".")[2]]
        for name, values in model.named_parameters()
        if values.requires_grad
    }
    inputs, reference = torch.from_numpy(samples.inputs), torch.from_numpy(samples.reference)

    def loss(batch: Tensor) -> Tensor:
        return _loss(reference[batch], model(inputs[batch]).float(), kind)

    train(rates, progress.track(batches, "repairing"), len(batches), loss)
    for name, adapter in adapters.items():
        model.set_submodule(name, adapter.folded())
    return model


def _loss(reference: Tensor, outputs: Tensor, kind: OutputKind) -> Tensor:
    # KL would hardly count the unlikely classes, which carry most of what an image can teach.
    classes = kind == "classes"
    loss = (outputs - reference).var(1) if classes else divergence(reference, outputs, kind)
    return (loss + 1e-4).sqrt().mean()

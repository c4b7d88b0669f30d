"""The layers inside a block."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from vit_deploy.model.config import Activation, ViTConfig

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
    "silu": functional.silu,
}


def parameter(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().float().contiguous(), requires_grad=False)


class Linear(nn.Module):
    """Holds its weight as [inputs, outputs], so that it keeps its name in the ONNX graph."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.assign(weight, bias)

    @classmethod
    def random(cls, inputs: int, outputs: int) -> Linear:
        return cls(torch.randn(inputs, outputs) * inputs**-0.5, torch.randn(outputs) * 0.02)

    def assign(self, weight: Tensor, bias: Tensor) -> None:
        """Replace the parameters. The old tensors stay untouched, since copies may share them."""
        self.weight, self.bias = parameter(weight), parameter(bias)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class Norm(nn.LayerNorm):
    def __init__(self, config: ViTConfig, affine: bool = True) -> None:
        super().__init__(config.width, config.norm_eps, elementwise_affine=affine)


class Attention(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.head_width = config.width // config.heads
        self.scale = self.head_width**-0.5
        self.squeeze: nn.Module = nn.Identity()  # in a thinned block, to a lower rank
        self.q = Linear.random(config.width, config.width)
        self.k = Linear.random(config.width, config.width)
        self.v = Linear.random(config.width, config.width)
        self.proj = Linear.random(config.width, config.width)

    @property
    def heads(self) -> int:
        return self.q.bias.numel() // self.head_width

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, self.head_width)).transpose(1, 2)

    def forward(self, queries: Tensor, x: Tensor, size: Tensor | None) -> Tensor:
        """`size` [batch, tokens] counts the patches behind each merged token."""
        context = self.squeeze(x)
        queries = context if queries is x else self.squeeze(queries)
        q, k, v = (self.split(each) for each in (self.q(queries), self.k(context), self.v(context)))
        bias = None if size is None else size.log()[:, None, None]
        mixed = functional.scaled_dot_product_attention(q, k, v, bias, scale=self.scale)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.squeeze: nn.Module = nn.Identity()  # in a thinned block, to a lower rank
        self.fc1 = Linear.random(config.width, config.mlp_width)
        self.act = ACTIVATIONS[config.activation]
        self.fc2 = Linear.random(config.mlp_width, config.width)
        self.expand: nn.Module = nn.Identity()  # and from one

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(self.fc2(self.act(self.fc1(self.squeeze(x)))))


def linears(module: nn.Module) -> dict[str, Linear]:
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, Linear)}

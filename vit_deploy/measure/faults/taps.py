"""A reference's activations for one image, named by block and layer."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx_ir as ir
from numpy.typing import NDArray

from vit_deploy.bundle.parity import Floats
from vit_deploy.graph import linear_layers
from vit_deploy.measure.faults.trace import Values

if TYPE_CHECKING:
    from vit_deploy.model import ViT

RESIDUALS = ("residual stream after attention", "residual stream after the MLP")


class Tap(NamedTuple):
    block: int | None
    layer: str
    values: Floats
    """[tokens, channels]"""

    @property
    def place(self) -> str:
        return f"the {self.layer}" if self.block is None else f"block {self.block}, {self.layer}"


def model_taps(model: ViT, image: NDArray[Any]) -> list[Tap]:
    import torch

    from vit_deploy.model.layers import linears

    layers: dict[str, tuple[Floats, Floats]] = {}

    def record(name: str, _: object, read: tuple[torch.Tensor], wrote: torch.Tensor) -> None:
        layers[name] = read[0][0].numpy(), wrote[0].numpy()

    watched = model.clone()
    for name, layer in linears(watched).items():
        layer.register_forward_hook(partial(record, name))
    stem = watched.stem(torch.from_numpy(image[None]))
    output = watched.tail(0, stem, None)
    return _taps(stem[0].numpy(), layers, output.numpy(), model.config.norm == "post")


def graph_taps(fp32: ir.Graph, values: Values, post_norm: bool) -> list[Tap]:
    """Of a bundle's `fp32` graph, whose linear layers keep their names."""
    nodes = {layer.name: layer for layer in linear_layers(fp32) if layer.input in values}
    layers = {name: (values[n.input][0], values[n.output][0]) for name, n in nodes.items()}
    branch = nodes["blocks.0.attn.proj"].output
    (stem,) = (value for value in branch.consumers()[0].inputs if value and value is not branch)
    return _taps(values[stem][0], layers, values[fp32.outputs[0]], post_norm)


def _taps(
    stem: Floats, layers: Mapping[str, tuple[Floats, Floats]], output: Floats, post_norm: bool
) -> list[Tap]:
    """`layers` has what each linear layer read and wrote; everything else follows from that."""
    taps, residual = [Tap(None, "stem", stem)], stem
    for block in range(
        sum(name.startswith("blocks.") and name.endswith(".fc2") for name in layers)
    ):
        q, k, v, proj, fc1, fc2 = (
            layers[f"blocks.{block}.{name}"]
            for name in ("attn.q", "attn.k", "attn.v", "attn.proj", "mlp.fc1", "mlp.fc2")
        )
        attended = (k[0] if post_norm else residual)[: len(proj[1])] + proj[1]
        residual = (fc1[0] if post_norm else attended) + fc2[1]
        named = {
            "norm before attention": k[0],
            "attn.q": q[1],
            "attn.k": k[1],
            "attn.v": v[1],
            "attention": proj[0],
            "attn.proj": proj[1],
            RESIDUALS[0]: attended,
            "norm before the MLP": fc1[0],
            "mlp.fc1": fc1[1],
            "activation": fc2[0],
            "mlp.fc2": fc2[1],
            RESIDUALS[1]: residual,
        }
        taps += [Tap(block, layer, values) for layer, values in named.items()]
    return [*taps, Tap(None, "head", output)]

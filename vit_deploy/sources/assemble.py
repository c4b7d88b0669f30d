"""Build the model from tensors that an importer has given timm's names."""

import re
from typing import Any

import torch
from torch import Tensor

from vit_deploy.errors import SourceError
from vit_deploy.model import ViT, ViTConfig
from vit_deploy.sources.tensors import Tensors

PREFIX_TOKENS = ("cls_token", "dist_token", "reg_token")


def assemble(tensors: Tensors, **settings: Any) -> ViT:
    """`settings` are ViTConfig fields: those that shapes cannot tell, and those to cross-check."""
    shapes = _read_shapes(tensors)
    for name in shapes.keys() & settings.keys():
        if shapes[name] != settings[name]:
            raise SourceError(
                f"The config gives {name} {settings[name]}, but the tensors have {shapes[name]}. "
                "Check that the weights and their config belong together."
            )
    config = ViTConfig(**(shapes | settings))
    state = _State(tensors, config)
    state.fill()
    tensors.finish()
    with torch.device("meta"):
        model = ViT(config)
    model.load_state_dict({k: v.contiguous() for k, v in state.values.items()}, assign=True)
    return model


def _read_shapes(tensors: Tensors) -> dict[str, Any]:
    embedding = tensors.shape("patch_embed.proj.weight")
    if len(embedding) != 4 or embedding[2] != embedding[3]:
        raise SourceError(f"Only square patches are supported; the embedding is {list(embedding)}.")
    width, channels, patch_size, _ = embedding
    blocks = {int(re.findall(r"\d+", name)[0]) for name in tensors.names(r"blocks\.\d+\.")}

    def outputs(layer: str) -> int:
        return tensors.shape(f"{layer}.weight")[0] if tensors.names(rf"{layer}\.") else 0

    return {
        "width": width,
        "channels": channels,
        "patch_size": patch_size,
        "mlp_width": tensors.shape("blocks.0.mlp.fc1.weight")[0],
        "depth": max(blocks) + 1,
        "classes": outputs("head"),
        "head_width": outputs("pre_logits.fc"),
        "patch_norm": bool(tensors.names(r"patch_embed\.norm\.")),
        "stem_norm": bool(tensors.names(r"norm_pre\.")),
        "prefix_tokens": prefix_count(tensors, width),
    }


def prefix_count(tensors: Tensors, width: int) -> int:
    return sum(tensors.shape(name).numel() // width for name in PREFIX_TOKENS if name in tensors)


class _State:
    """The model's state dict, filled from the checkpoint."""

    def __init__(self, tensors: Tensors, config: ViTConfig) -> None:
        self.tensors, self.config, self.width = tensors, config, config.width
        self.values: dict[str, Tensor] = {}

    def fill(self) -> None:
        self.stem()
        scaled = bool(self.tensors.names(r"blocks\.\d+\.ls[12]\."))
        for index in range(self.config.depth):
            block = f"blocks.{index}"
            self.norm(f"{block}.norm1")
            self.norm(f"{block}.norm2")
            self.attention(f"{block}.attn", f"{block}.attn")
            self.mlp(f"{block}.mlp", f"{block}.mlp")
            if scaled:
                self.layer_scale(f"{block}.ls1.gamma", f"{block}.attn.proj")
                self.layer_scale(f"{block}.ls2.gamma", f"{block}.mlp.fc2")
        self.readout()

    def stem(self) -> None:
        config, tensors, width = self.config, self.tensors, self.width
        side = config.patch_size
        kernel = tensors.take("patch_embed.proj.weight", width, config.channels, side, side)
        self.values["stem.patch_embed.weight"] = kernel.permute(2, 3, 1, 0).flatten(0, 2)
        self.values["stem.patch_embed.bias"] = tensors.take("patch_embed.proj.bias", width)
        prefix = torch.zeros(0, width)
        for name in filter(tensors.__contains__, PREFIX_TOKENS):
            count = tensors.shape(name).numel() // width
            prefix = torch.cat([prefix, tensors.take(name, count, width)])
        # Leading prefix tokens have positions too: none of them, some or all.
        placed = tensors.shape("pos_embed").numel() // width - config.patches
        placed = placed if 0 <= placed <= len(prefix) else len(prefix)
        positions = tensors.take("pos_embed", placed + config.patches, width)
        prefix[:placed] += positions[:placed]
        self.values["stem.prefix"], self.values["stem.positions"] = prefix, positions[placed:]
        if config.patch_norm:
            self.norm("patch_embed.norm", "stem.patch_norm")
        if config.stem_norm:
            self.norm("norm_pre", "stem.norm")

    def readout(self) -> None:
        config = self.config
        if config.final_norm:
            self.norm("norm", "readout.norm")
        if config.pooling == "attention":
            self.values["readout.pool.query"] = self.tensors.take("attn_pool.latent", 1, self.width)
            self.attention("attn_pool", "readout.pool.attn")
            self.norm("attn_pool.norm", "readout.pool.norm")
            self.mlp("attn_pool.mlp", "readout.pool.mlp")
        if config.head_width:
            self.linear("pre_logits.fc", "readout.head.0", config.pooled_width, config.head_width)
        if config.pooling == "distilled":  # the mean of two heads is one head on both tokens
            heads = [self.read(name, self.width, config.classes) for name in ("head", "head_dist")]
            self.values["readout.head.0.weight"] = torch.cat([weight for weight, _ in heads]) / 2
            self.values["readout.head.0.bias"] = (heads[0][1] + heads[1][1]) / 2
        elif config.classes:
            target = f"readout.head.{2 if config.head_width else 0}"
            self.linear("head", target, config.head_width or config.pooled_width, config.classes)

    def attention(self, source: str, target: str) -> None:
        for group in ("qkv", "kv", "q", "k", "v"):
            fused = len(group) > 1
            if f"{target}.{group[0]}.weight" in self.values or (
                fused and not self.tensors.names(rf"{source}\.{group}\.")
            ):
                continue
            weight, bias = self.read(f"{source}.{group}", self.width, len(group) * self.width)
            for index, letter in enumerate(group):
                self.values[f"{target}.{letter}.weight"] = weight.chunk(len(group), 1)[index]
                self.values[f"{target}.{letter}.bias"] = bias.chunk(len(group))[index]
        self.linear(f"{source}.proj", f"{target}.proj", self.width, self.width)

    def mlp(self, source: str, target: str) -> None:
        self.linear(f"{source}.fc1", f"{target}.fc1", self.width, self.config.mlp_width)
        self.linear(f"{source}.fc2", f"{target}.fc2", self.config.mlp_width, self.width)

    def layer_scale(self, source: str, target: str) -> None:
        scale = self.tensors.take(source, self.width)
        for name in (f"{target}.weight", f"{target}.bias"):
            self.values[name] = self.values[name] * scale

    def norm(self, source: str, target: str | None = None) -> None:
        for part in ("weight", "bias"):
            self.values[f"{target or source}.{part}"] = self.tensors.take(
                f"{source}.{part}", self.width
            )

    def linear(self, source: str, target: str, inputs: int, outputs: int) -> None:
        weight, bias = self.read(source, inputs, outputs)
        self.values[f"{target}.weight"], self.values[f"{target}.bias"] = weight, bias

    def read(self, source: str, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
        weight = self.tensors.take(f"{source}.weight", outputs, inputs).T.contiguous()
        return weight, self.tensors.take(f"{source}.bias", outputs)


def without_bias(tensors: Tensors, layers: str) -> None:
    """Give zeros to the layers, a regular expression, that the architecture builds with no bias."""
    for name in tensors.names(rf"(?:{layers})\.weight$"):
        bias = name.removesuffix("weight") + "bias"
        if bias in tensors:
            raise SourceError(f"The config says that there is no {bias}, but the tensors have one.")
        tensors.put(bias, torch.zeros(tensors.shape(name)[0]))

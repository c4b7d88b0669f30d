"""Measure what each stage of a block costs on this machine, by the number of tokens."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import nnls

from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import Floats
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.compiler.quantize import QuantizedLayer
from vit_deploy.compiler.rounding import INT7, Rounder
from vit_deploy.graph import temporary_file
from vit_deploy.measure.profile import profile_graph
from vit_deploy.model import ViTConfig
from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import LEAST_KEPT_PER_ROUND, round_counts

_DEGREES = {"attn": 2, "merge": 2, "mlp": 1}
_SHRINKS_WITH_HEADS = 0.8  # of attention's time; its norm and softmax stay


@dataclass(frozen=True)
class Timing:
    """Milliseconds for one image."""

    config: ViTConfig
    curves: dict[str, np.polynomial.Polynomial]
    fixed: float

    def block(self, index: int, tokens: int, kept: int) -> float:
        if index not in self.config.merging_blocks:  # its keys and values: a third of the work
            return self.curves["attn"](tokens) / 3
        time = self.curves["attn"](tokens) + self.curves["mlp"](kept)
        if kept < tokens:
            prefix = self.config.prefix_tokens
            later_rounds = len(round_counts(tokens - prefix, kept - prefix)) - 1
            # Later rounds work only on the small descriptions.
            time += self.curves["merge"](tokens) * (1 + later_rounds / 3)
        return time

    def thinning_saves(self, tokens: int, neurons: int) -> float:
        return self.curves["mlp"](tokens) * (1 - neurons / self.config.mlp_width)

    def narrowing_saves(self, tokens: int, head_width: int) -> float:
        share = 1 - head_width * self.config.heads / self.config.width
        return self.curves["attn"](tokens) * _SHRINKS_WITH_HEADS * share

    def of(self, schedule: Schedule) -> float:
        time, tokens = self.fixed, self.config.tokens
        for index in range(self.config.depth):
            kept = schedule.tokens.get(index, tokens)
            neurons = schedule.neurons.get(index, self.config.mlp_width)
            time += self.block(index, tokens, kept) - self.thinning_saves(kept, neurons)
            if index in schedule.head_widths:
                time -= self.narrowing_saves(tokens, schedule.head_widths[index])
            tokens = kept
        return float(time)


def measure_timing(graphs: Graphs, describers: Mapping[int, Linear]) -> Timing:
    """Profile one INT8 graph whose blocks have a range of token counts."""
    if "int8" not in graphs.precisions:
        graphs = replace(graphs, precisions=["int8"])
    config, plan = graphs.model.config, dict(graphs.plan("int8"))
    schedule, patches = {}, config.patches
    for index in config.merging_blocks[::2]:
        if patches > 1:
            patches = min(math.ceil(patches * LEAST_KEPT_PER_ROUND), patches - 1)
            schedule[index] = config.prefix_tokens + patches
            layer = describers[index]
            weight, scale = Rounder(torch.eye(config.width), 0).round(layer.weight, INT7)
            like = plan[f"blocks.{index}.mlp.fc1"].input
            plan[f"blocks.{index}.merge.describe"] = QuantizedLayer(
                weight.to(INT7.dtype), scale, layer.bias, like
            )
    probe = graphs.of(graphs.model.merging(schedule, describers))
    with temporary_file(probe.graph_from("int8", plan)) as path:
        times = profile_graph(path, graphs.calibration[:1]).stages

    points: dict[str, list[tuple[int, float]]] = {"attn": [], "merge": [], "mlp": []}
    tokens = config.tokens
    for index in config.merging_blocks:
        kept = schedule.get(index, tokens)
        for stage, count in (("attn", tokens), ("merge", tokens), ("mlp", kept)):
            if time := times.get(f"blocks.{index}.{stage}"):
                points[stage].append((count, time))
        tokens = kept
    curves = {
        stage: _rising_curve(np.array(found), _DEGREES[stage]) for stage, found in points.items()
    }
    last = 0 if config.pools_patches else times[f"blocks.{config.depth - 1}.mlp"]
    return Timing(config, curves, times["stem"] + last)


def _rising_curve(points: Floats, degree: int) -> np.polynomial.Polynomial:
    """A polynomial with no negative term, so that noise cannot make more tokens look cheaper."""
    counts, times = points.T
    terms = np.vander(counts, degree + 1, increasing=True) / times[:, None]
    return np.polynomial.Polynomial(nnls(terms, np.ones(len(times)))[0])

"""Measure what each stage of a block costs on this machine, by the number of tokens."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import Floats
from vit_deploy.compiler.fast.parts import full_sizes
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.graph import temporary_file
from vit_deploy.measure.profile import profile_graph
from vit_deploy.model import ViTConfig
from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import LEAST_KEPT_PER_ROUND, round_counts
from vit_deploy.runtime.backends.onnxruntime import OnnxRuntime
from vit_deploy.runtime.backends.openvino import OpenVino, has_vnni, openvino_is_faster

_DEGREES = {"attn": 2, "merge": 2, "mlp": 1}


class Costs(NamedTuple):
    """Of the work around the integer matmuls, in integer multiplications."""

    output: int
    """Scaling or quantizing one value."""
    activation: int
    attention: int
    """One multiplication inside it."""


WITH_AVX2 = Costs(output=120, activation=120, attention=3)
_WITH_VNNI = Costs(output=120, activation=350, attention=7)


@dataclass(frozen=True)
class Timing:
    """Milliseconds for one image."""

    config: ViTConfig
    curves: dict[str, np.polynomial.Polynomial]
    fixed: float
    costs: Costs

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

    def saves(self, stage: str, tokens: Floats, sizes: Mapping[str, int]) -> Floats:
        """What thinning the parts of a stage saves, for each count of tokens."""
        thinned, full = (
            _work(self.config, self.costs, stage, tokens, each) for each in (sizes, {})
        )
        return self.curves[stage](tokens) * (1 - thinned / full)

    def of(self, schedule: Schedule) -> float:
        time, tokens = self.fixed, self.config.tokens
        for index in range(self.config.depth):
            kept = schedule.tokens.get(index, tokens)
            time += self.block(index, tokens, kept)
            if sizes := schedule.sizes(index):
                time -= float(self.saves("attn", np.array(tokens), sizes))
                time -= float(self.saves("mlp", np.array(kept), sizes))
            tokens = kept
        return float(time)


def _work(
    config: ViTConfig, costs: Costs, stage: str, tokens: Floats, sizes: Mapping[str, int]
) -> Floats:
    """For one token, in integer multiplications."""
    width, size = config.width, full_sizes(config) | dict(sizes)

    def through(rank: str) -> list[int]:
        return [size[rank]] if size[rank] < width else []

    def layers(*widths: int) -> int:
        return sum((inputs + costs.output) * outputs for inputs, outputs in pairwise(widths))

    norm = np.full(tokens.shape, costs.output * width)
    if stage == "mlp":
        chain = width, *through("fc1_ranks"), size["neurons"], *through("fc2_ranks"), width
        return norm + layers(*chain) + costs.activation * size["neurons"]
    inner = config.heads * size["head_widths"]
    mixing = costs.attention * 2 * tokens * inner
    return norm + layers(width, *through("qkv_ranks"), 3 * inner) + mixing + layers(inner, width)


def measure_timing(graphs: Graphs, describers: Mapping[int, Linear]) -> Timing:
    """Profile one INT8 graph whose blocks have a range of token counts, as `load` would run it."""
    if "int8" not in graphs.precisions:
        graphs = replace(graphs, precisions=["int8"])
    config, plan = graphs.model.config, graphs.plan("int8")
    schedule, patches = {}, config.patches
    for index in config.merging_blocks[::2]:
        if patches > 1:
            patches = min(math.ceil(patches * LEAST_KEPT_PER_ROUND), patches - 1)
            schedule[index] = config.prefix_tokens + patches
    probe = graphs.of(graphs.model.merging(schedule, describers))
    with temporary_file(probe.graph_from("int8", plan)) as path:
        backend = OpenVino if openvino_is_faster() else OnnxRuntime
        times = profile_graph(path, graphs.calibration[:1], backend.name).stages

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
    return Timing(config, curves, times["stem"] + last, _WITH_VNNI if has_vnni() else WITH_AVX2)


def _rising_curve(points: Floats, degree: int) -> np.polynomial.Polynomial:
    """A polynomial with no negative term, so that noise cannot make more tokens look cheaper."""
    counts, times = points.T
    terms = np.vander(counts, degree + 1, increasing=True) / times[:, None]
    return np.polynomial.Polynomial(nnls(terms, np.ones(len(times)))[0])

"""Measure how much merging or thinning each block, alone, moves the outputs."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from vit_deploy import progress
from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import Floats, OutputKind
from vit_deploy.compiler.fast.levers import Levers
from vit_deploy.compiler.fast.pricing import Prices, price_cuts
from vit_deploy.compiler.fast.training import quick_matmuls
from vit_deploy.compiler.objective import divergence, typical
from vit_deploy.compiler.samples import Samples
from vit_deploy.model import ViTConfig

_IMAGES = 32
_KEPT_SHARES = (0.65, 0.4, 0.2)
_LEFT_AFTER_REFIT = 0.65  # of the harm of thinning, with what it adds to that of merging
_TRIAL_PRICE = 1e-3  # of each part: about what a schedule spends on one
_CHUNK = 8
_LEAST = 1e-12


@dataclass(frozen=True)
class Harm:
    config: ViTConfig
    measured: dict[int, dict[int, float]]
    """By block and tokens kept."""
    thinned: dict[int, Prices]
    """By block."""

    def of(self, block: int, kept: Floats) -> Floats:
        """Between and beyond the measured counts, harm follows a power of the tokens' odds."""
        counts, harms = zip(*sorted(self.measured[block].items(), reverse=True), strict=True)
        known, wanted = self._log_odds(np.array(counts)), self._log_odds(kept)
        levels = np.log(np.maximum.accumulate(np.maximum(harms, _LEAST)))
        slope = max((levels[-1] - levels[0]) / max(known[-1] - known[0], _LEAST), 1)
        beyond = wanted - wanted.clip(known[0], known[-1])
        return np.exp(np.interp(wanted, known, levels) + slope * beyond)

    def _log_odds(self, kept: Floats) -> Floats:
        removed = np.maximum(self.config.tokens - kept, _LEAST)
        return np.log(removed / (kept - self.config.prefix_tokens))


def measure_harm(levers: Levers, samples: Samples, kind: OutputKind) -> Harm:
    model, config, samples = levers.model, levers.model.config, samples[:_IMAGES]
    counts = {config.prefix_tokens + max(round(config.patches * s), 1) for s in _KEPT_SHARES}
    chunks = [model.stem(chunk) for chunk in torch.from_numpy(samples.inputs).split(_CHUNK)]

    def trial(index: int, schedule: Schedule) -> float:
        """`chunks` have passed the blocks before this one, so a trial costs only its tail."""
        changed = levers.pull(schedule)
        with quick_matmuls():
            outputs = torch.cat([changed.tail(index, x, None) for x in chunks]).float()
        return typical(divergence(torch.from_numpy(samples.reference), outputs, kind))

    def thinned(index: int, prices: Prices) -> Prices:
        """One trial, of all the parts together, turns their prices into harms."""
        sizes = {part: _trial_size(each) for part, each in prices.items() if each}
        harm = trial(index, Schedule(**{part: {index: size} for part, size in sizes.items()}))
        price = sum(prices[part][size] for part, size in sizes.items())
        scale = _LEFT_AFTER_REFIT * harm / max(price, _LEAST)
        return {part: {n: scale * p for n, p in each.items()} for part, each in prices.items()}

    harm = Harm(config, {}, {})
    prices = price_cuts(levers, torch.from_numpy(samples.inputs), kind)
    work = sum(config.depth - index for index in config.merging_blocks)
    with progress.counting("trying each block", work) as advance:
        for index in config.merging_blocks:
            harm.measured[index] = {n: trial(index, Schedule(tokens={index: n})) for n in counts}
            if index in prices:
                harm.thinned[index] = thinned(index, prices[index])
            chunks = [model.blocks[index](x, None)[0] for x in chunks]
            advance(config.depth - index)
    return harm


def _trial_size(prices: dict[int, float]) -> int:
    return min(prices, key=lambda size: abs(math.log(max(prices[size], _LEAST) / _TRIAL_PRICE)))

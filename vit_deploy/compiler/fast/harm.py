"""Measure how much merging at each block, alone, moves the outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vit_deploy import progress
from vit_deploy.bundle.parity import Floats, OutputKind
from vit_deploy.compiler.objective import divergence
from vit_deploy.compiler.samples import Samples
from vit_deploy.model import ViT, ViTConfig
from vit_deploy.model.layers import Linear
from vit_deploy.model.merging import TokenMerger

IMAGES = 32
_KEPT_SHARES = (0.65, 0.4, 0.2)
_CHUNK = 8
_LEAST = 1e-12


@dataclass(frozen=True)
class Harm:
    config: ViTConfig
    measured: dict[int, dict[int, float]]
    """By block and tokens kept."""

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


def measure_harm(
    model: ViT, describers: Mapping[int, Linear], samples: Samples, kind: OutputKind
) -> Harm:
    config, samples = model.config, samples[:IMAGES]
    counts = {config.prefix_tokens + max(round(config.patches * s), 1) for s in _KEPT_SHARES}
    reference = torch.from_numpy(samples.reference)
    chunks = [model.stem(chunk) for chunk in torch.from_numpy(samples.inputs).split(_CHUNK)]
    measured: dict[int, dict[int, float]] = {}
    tails = sum(config.depth - index for index in config.merging_blocks)
    with progress.counting("trying each block", tails) as advance:
        for index in config.merging_blocks:
            # The blocks before are run once, so that a trial costs only its tail.
            block = model.blocks[index]
            chunks = [block.attend(x, None) for x in chunks]
            measured[index] = {}
            for count in counts:
                merge = TokenMerger(config, describers[index], config.tokens, count)
                merged = (merge(x, None) for x in chunks)
                outputs = [model.tail(index + 1, block.feed_forward(x), size) for x, size in merged]
                measured[index][count] = _typical(divergence(reference, torch.cat(outputs), kind))
            chunks = [block.feed_forward(x) for x in chunks]
            advance(config.depth - index)
    return Harm(config, measured)


def _typical(divergences: Tensor) -> float:
    """One unstable image would rule a plain mean; answers change with KL's square root."""
    return float(divergences.clamp_min(0).sqrt().mean().square())

"""The schedules that do the least harm for their time, by dynamic programming over the blocks."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from vit_deploy.bundle.manifest import Schedule
from vit_deploy.bundle.parity import Floats
from vit_deploy.compiler.fast.harm import Harm
from vit_deploy.compiler.fast.parts import STAGES
from vit_deploy.compiler.fast.timing import Timing

_LEVELS = 64
_LEAST_KEPT_SHARE = 0.04


@dataclass(frozen=True)
class Option:
    schedule: Schedule
    latency_ms: float
    harm: float


class _Choices:
    """Every way of thinning one stage of a block. Its parts' harms add up; their savings do not."""

    def __init__(self, block: int, stage: str, harm: Harm, timing: Timing, counts: Floats) -> None:
        self.block, self.before_merging = block, stage == "attn"
        prices = harm.thinned[block]
        offers = [[None, *((part, n) for n in prices.get(part, ()))] for part in STAGES[stage]]
        self.sizes = [dict(filter(None, each)) for each in product(*offers)]
        self.harms = np.array([sum(prices[p][n] for p, n in each.items()) for each in self.sizes])
        self._savings = np.array([timing.saves(stage, counts, each) for each in self.sizes]).T

    def costs(self, price: float) -> np.ndarray:
        """[token count, choice]"""
        return self.harms - price * self._savings


def frontier(harm: Harm, timing: Timing) -> list[Option]:
    """From the slowest to the fastest; each saves something."""
    config = harm.config
    shares = np.linspace(1, _LEAST_KEPT_SHARE, _LEVELS)
    counts = config.prefix_tokens + np.unique(np.ceil(config.patches * shares).astype(int))[::-1]
    # [block, tokens before, tokens after]. Merging on from an earlier merge adds the difference.
    times = np.full((config.depth, len(counts), len(counts)), np.inf)
    harms = np.zeros_like(times)
    for block in range(config.depth):
        merges = block in config.merging_blocks
        for before, tokens in enumerate(counts):
            for after in range(before, len(counts) if merges else before + 1):
                times[block, before, after] = timing.block(block, tokens, counts[after])
        if merges:
            alone = harm.of(block, counts)
            harms[block] = alone - alone[:, None]

    thinnings = [_Choices(b, stage, harm, timing, counts) for b in harm.thinned for stage in STAGES]
    options = {}
    even = harms.max() / timing.of(Schedule())
    for price in even * np.geomspace(1e-6, 10, 600):  # of a millisecond, in harm
        costs = harms + price * times
        for each in thinnings:
            least = each.costs(price).min(1)
            costs[each.block] += least[:, None] if each.before_merging else least
        path = _cheapest_path(costs)
        steps = list(zip(range(config.depth), [0, *path], path, strict=False))
        kept = {"tokens": {b: int(counts[after]) for b, before, after in steps if after != before}}
        total = sum(harms[step] for step in steps)
        for each in thinnings:
            _, before, after = steps[each.block]
            choice = each.costs(price)[before if each.before_merging else after].argmin()
            total += each.harms[choice]
            for part, size in each.sizes[choice].items():
                kept.setdefault(part, {})[each.block] = size
        schedule = Schedule(**kept)
        if schedule != Schedule():
            options[schedule.describe()] = Option(schedule, timing.of(schedule), float(total))
    return sorted(options.values(), key=lambda option: -option.latency_ms)


def _cheapest_path(costs: np.ndarray) -> list[int]:
    """The level after each block, starting from level 0."""
    remaining, choices = np.zeros(costs.shape[1]), []
    for block_costs in costs[::-1]:
        totals = block_costs + remaining
        remaining = totals.min(1)
        choices.append(totals.argmin(1))
    path = [0]
    for choice in reversed(choices):
        path.append(int(choice[path[-1]]))
    return path[1:]

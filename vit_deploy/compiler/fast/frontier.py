"""The schedules that do the least harm for their time, by dynamic programming over the blocks."""

from dataclasses import dataclass

import numpy as np

from vit_deploy.bundle.manifest import Schedule
from vit_deploy.compiler.fast.harm import Harm
from vit_deploy.compiler.fast.timing import Timing

_LEVELS = 64
_LEAST_KEPT_SHARE = 0.04


@dataclass(frozen=True)
class Option:
    schedule: Schedule
    latency_ms: float
    harm: float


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

    # [tokens after, width]: what each width of a block's MLP would save.
    savings = {
        block: np.array([[timing.thinning_saves(n, width) for width in widths] for n in counts])
        for block, widths in harm.thinned.items()
    }
    options = {}
    even = harms.max() / timing.of(Schedule())
    for price in even * np.geomspace(1e-6, 10, 600):  # of a millisecond, in harm
        costs, best_widths = harms + price * times, {}
        for block, widths in harm.thinned.items():
            changes = np.array(list(widths.values())) - price * savings[block]
            costs[block] += changes.min(1)
            best_widths[block] = np.array(list(widths))[changes.argmin(1)]
        path = _cheapest_path(costs)
        steps = list(zip(range(config.depth), [0, *path], path, strict=False))
        neurons = {block: int(widths[path[block]]) for block, widths in best_widths.items()}
        schedule = Schedule(
            tokens={block: int(counts[after]) for block, before, after in steps if after != before},
            neurons={block: count for block, count in neurons.items() if count < config.mlp_width},
        )
        total = sum(harms[step] for step in steps) + sum(
            harm.thinned[b][n] for b, n in neurons.items()
        )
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

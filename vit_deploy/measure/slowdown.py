"""The latency gate: whether a bundle is slower than its baseline, beyond this machine's noise."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, product
from typing import Literal

import numpy as np
from pydantic import computed_field

from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.bundle.schema import Record
from vit_deploy.errors import GateError, InputError, UnavailableError
from vit_deploy.measure import machine
from vit_deploy.measure.contenders import Contender, contenders, model_timer
from vit_deploy.measure.latency import Timer, take_turns
from vit_deploy.measure.sweep import Sweep, batch_sizes, thread_counts
from vit_deploy.runtime.loading import check_backend_names

Verdict = Literal["passed", "slower", "unclear"]

_TAIL = 0.005  # of a 99% interval
_LEAST_ROUNDS = 12
_MOST_REPEATS = 6


class Pair(Record):
    variant: str
    baseline_variant: str
    backend: str
    baseline_backend: str
    batch: int
    threads: int
    ms: float
    baseline_ms: float
    slowdown: float
    """The median over rounds of the ratio of the two times, less one."""
    interval: tuple[float, float]
    rounds: int
    verdict: Verdict
    """`unclear` passes: the interval still holds the limit after every round."""

    def describe(self) -> str:
        low, high = self.interval
        return (
            f"{self.variant}, batch {self.batch}, {self.threads} threads: {self.slowdown:+.1%} "
            f"(99% interval {low:+.1%} to {high:+.1%})"
        )


class Comparison(Record):
    source: str
    baseline: str
    hardware: str
    max_slowdown: float
    pairs: list[Pair]
    notes: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return bool(self.pairs) and all(pair.verdict != "slower" for pair in self.pairs)


def compare_speed(
    bundle: PathLike,
    baseline: PathLike,
    *,
    max_slowdown: float = 0.1,
    batch: Sweep = 1,
    threads: Sweep | None = None,
    rounds: int = 15,
    variants: Collection[str] = (),
    backend: str | None = None,
    require: Collection[str] = (),
) -> Comparison:
    """Time the variants that both bundles have, and the two that `load` takes by default."""
    if not max_slowdown >= 0:
        raise InputError(f"The largest slowdown must be 0 or more, not {max_slowdown}.")
    check_backend_names(require)
    new, old, sizes = Bundle(bundle), Bundle(baseline), batch_sizes(batch)
    pairs, notes, timed = [], dict[str, None](), set()
    pairings = _pairings(new, old, variants, backend)
    for (ours, theirs), count in product(pairings, thread_counts(threads)):
        try:
            with ours.load(new, count) as first, theirs.load(old, count) as second:
                for size in sizes:
                    timers = model_timer(first, new, size), model_timer(second, old, size)
                    found = judge_timers(*timers, max_slowdown, rounds)
                    found |= {"variant": ours.variant, "baseline_variant": theirs.variant}
                    found |= {"backend": ours.backend, "baseline_backend": theirs.backend}
                    pairs.append(Pair(batch=size, threads=count, **found))
            timed.add(ours.backend)
        except UnavailableError as error:
            notes[f"Skipped {ours.backend}: {error}"] = None
    if not pairs or set(require) - timed:
        where = f" on {min(set(require) - timed)}" if set(require) - timed else ""
        raise GateError(" ".join([f"Nothing could be compared{where}.", *notes]))
    return Comparison(
        source=new.manifest.origin.describe(),
        baseline=old.manifest.origin.describe(),
        hardware=machine.processor(),
        max_slowdown=max_slowdown,
        pairs=pairs,
        notes=list(notes),
    )


def judge_timers(new: Timer, old: Timer, limit: float, rounds: int) -> dict:
    """Rounds are added until the interval lies on one side of the limit."""
    times, verdict = np.empty((2, 0)), "unclear"
    for _ in range(_MOST_REPEATS):
        turns = take_turns({"new": new, "old": old}, max(rounds, _LEAST_ROUNDS))
        times = np.hstack([times, [[np.median(turn) for turn in each] for each in turns.values()]])
        changes = times[0] / times[1] - 1
        low, high = median_interval(changes.tolist())
        if low > limit or high <= limit:
            verdict = "slower" if low > limit else "passed"
            break
    ms, baseline_ms = 1000 * np.median(times, axis=1)
    found = {"slowdown": np.median(changes), "interval": (low, high), "rounds": len(changes)}
    return found | {"ms": ms, "baseline_ms": baseline_ms, "verdict": verdict}


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """From ranks alone, so that a few disturbed rounds cannot move it."""
    count, ranked = len(values), sorted(values)
    chances = accumulate(math.comb(count, below) / 2**count for below in range(count))
    outside = max(sum(chance <= _TAIL for chance in chances) - 1, 0)
    return ranked[outside], ranked[-1 - outside]


def _pairings(
    new: Bundle, old: Bundle, names: Collection[str], backend: str | None
) -> Iterator[tuple[Contender, Contender]]:
    ours, theirs = (
        [c for c in contenders(each, names, backend) if c.in_bundle] for each in (new, old)
    )
    for on_cpu in (True, False):
        # A bundle that has lost its fastest variant is slower for whoever names none.
        first = [next((c for c in side if c.on_cpu == on_cpu), None) for side in (ours, theirs)]
        if first[0] and first[1] and first[0].variant != first[1].variant:
            yield first[0], first[1]
    yield from ((a, b) for a, b in product(ours, theirs) if a.variant == b.variant)

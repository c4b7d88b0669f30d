"""Time several things in turn, so that a machine's changing load affects them all alike."""

import time
from collections.abc import Callable, Mapping
from itertools import chain

import numpy as np

from vit_deploy import progress
from vit_deploy.bundle.schema import Record

Timer = Callable[[], float]
"""Does the work once and returns the seconds that it took."""

_WARM_UPS = 2


class Latency(Record):
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float


def wall_clock(work: Callable[..., object], *arguments: object) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    return timer


def interleave[Key](timers: Mapping[Key, Timer], rounds: int, **pace: float) -> dict[Key, Latency]:
    turns = take_turns(timers, rounds, **pace)
    return {key: _summarize(list(chain(*each))) for key, each in turns.items()}


def take_turns[Key](
    timers: Mapping[Key, Timer], rounds: int, turn: float = 0.05, pause: float = 0.01
) -> dict[Key, list[list[float]]]:
    """The seconds of each run, by round. A timer's turn lasts `turn` seconds, and at least one run.

    `pause` lets the last runtime's threads stop spinning before the next one is timed.
    """
    for timer in timers.values():
        for _ in range(_WARM_UPS):
            timer()
    keys = list(timers)
    seconds: dict[Key, list[list[float]]] = {key: [] for key in keys}
    shuffle = np.random.default_rng(0).permutation
    for _ in progress.track(range(rounds), "timing"):
        for key in (keys[index] for index in shuffle(len(keys))):
            time.sleep(pause)
            deadline = time.perf_counter() + turn
            seconds[key].append(runs := [timers[key]()])
            while time.perf_counter() < deadline:
                runs.append(timers[key]())
    return seconds


def _summarize(seconds: list[float]) -> Latency:
    p50, p90, p99 = np.percentile(seconds, [50, 90, 99]) * 1000
    return Latency(runs=len(seconds), p50_ms=p50, p90_ms=p90, p99_ms=p99)

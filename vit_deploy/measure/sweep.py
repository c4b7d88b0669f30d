"""The batch sizes and thread counts that a benchmark runs through."""

from collections.abc import Sequence

from vit_deploy.errors import InputError
from vit_deploy.runtime.gpu.engines import LARGEST_BATCH
from vit_deploy.runtime.threads import thread_count

Sweep = int | Sequence[int]


def batch_sizes(batch: Sweep) -> list[int]:
    sizes = _listed(batch)
    if not sizes or not all(1 <= size <= LARGEST_BATCH for size in sizes):
        raise InputError(f"Give batch sizes from 1 to {LARGEST_BATCH}.")
    return sizes


def thread_counts(threads: Sweep | None) -> list[int]:
    return [thread_count(count) for count in _listed(() if threads is None else threads) or [None]]


def _listed(values: Sweep) -> list:
    return [values] if isinstance(values, int) else list(dict.fromkeys(values))

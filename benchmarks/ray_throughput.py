"""Images per second on a one-node Ray cluster beside a local run, start-up aside."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import vit_deploy
from vit_deploy.serving.ray_cluster import connected


def rate(rows: Iterator) -> float:
    """From the moment that the first fifth of the rows has arrived."""
    arrivals = [time.perf_counter() for _ in rows]
    # Rows come in groups, so start at the last of one: just before the longest wait near there.
    fifth = len(arrivals) // 5
    start = max(range(fifth, fifth + 64), key=lambda n: arrivals[n + 1] - arrivals[n])
    return (len(arrivals) - 1 - start) / (arrivals[-1] - arrivals[start])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--repeat", type=int, default=8, help="how often to read the folder")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    paths, model = [arguments.photos] * arguments.repeat, vit_deploy.load(arguments.bundle)
    local, on_ray = [], []
    for _ in range(arguments.rounds):
        local.append(rate(model.predict_files(paths)))
        with connected("local"):
            on_ray.append(rate(vit_deploy.predict_on_ray(arguments.bundle, paths)))
    share = median(on_ray) / median(local)
    print(f"{model.variant}: local {median(local):.1f}, Ray {median(on_ray):.1f} ({share:.0%})")


if __name__ == "__main__":
    main()

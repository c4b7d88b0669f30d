"""Each size of ViT at each resolution, batch and thread count, beside the fastest peers.

The models are timm's, with random weights, which take as long as trained ones. Each variant is set
against the fastest peer of its own precision.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch

import vit_deploy
from benchmarks.peers import Peers
from benchmarks.stock import stock_inputs
from vit_deploy import progress
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure import machine
from vit_deploy.measure.latency import take_turns, wall_clock

RIVALS = {
    "int8": ["onnxruntime_tuned_dynamic_int8", "onnxruntime_static_int8", "openvino_nncf_int8"],
    "fp32": ["onnxruntime_fp32", "openvino_fp32"],
}
CALIBRATION_IMAGES = 2
SECONDS_EACH = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["tiny", "small", "base", "large"])
    parser.add_argument("--sides", type=int, nargs="+", default=[224, 384])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--variants", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--longest", type=float, default=60, help="skip runs of more seconds")
    return parser.parse_args()


def measure(name: str, side: int, folder: Path, arguments: argparse.Namespace) -> None:
    model = timm.create_model(f"vit_{name}_patch16_224", img_size=side).eval().requires_grad_(False)
    start = time.perf_counter()
    vit_deploy.export(model, folder / "bundle", target="cpu", quiet=True, crop=1.0)
    print(f"ViT-{name} at {side} px: exported in {time.perf_counter() - start:.0f} s", flush=True)
    bundle = Bundle(folder / "bundle")
    calibration = stock_inputs(bundle.manifest, bundle.probe_batch(CALIBRATION_IMAGES))
    for variant, threads in itertools.product(arguments.variants, arguments.threads):
        with progress.hushed():
            peers = Peers(model, calibration, "probes", folder, threads)
            rivals = {rival: getattr(peers, rival)() for rival in RIVALS[variant]}
        ours = vit_deploy.load(bundle.folder, variant, threads=threads)
        seconds = wall_clock(ours.run, bundle.probe_batch(1))()
        for batch in (n for n in arguments.batch if n * seconds <= arguments.longest):
            pixels = bundle.probe_batch(batch)
            theirs = stock_inputs(bundle.manifest, pixels)
            timers = {rival: wall_clock(run, theirs) for rival, run in rivals.items()}
            timers[variant] = wall_clock(ours.run, pixels)
            rounds = max(min(arguments.rounds, int(SECONDS_EACH / (batch * seconds))), 3)
            turns = take_turns(timers, rounds, pause=0.03)
            times = {key: np.array([median(turn) for turn in each]) for key, each in turns.items()}
            # Round by round: a machine whose speed jumps would put two medians on different sides.
            ratio, best = min((median(times[rival] / times[variant]), rival) for rival in rivals)
            print(
                f"  {variant}, {threads} threads, batch {batch}: "
                f"{1000 * median(times[variant]):.1f} ms, {ratio:.2f}× {best}",
                flush=True,
            )


def main() -> None:
    os.environ.update(NNCF_CI="1", CI="true")  # turns the peers' usage reporting off
    arguments = parse_arguments()
    torch.manual_seed(0)
    print(machine.processor())
    for name, side in itertools.product(arguments.models, arguments.sides):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, side, Path(folder), arguments)


if __name__ == "__main__":
    main()

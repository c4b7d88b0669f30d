"""Time a bundle's CPU variants beside their peers in one interleaved run, with accuracy.

Give the --images and --seed of the export: accuracy is then measured on the half of them that the
export held out, and the peers calibrate on the other half.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import torch

import vit_deploy
from benchmarks.peers import NAMES, Peers, Run
from benchmarks.plot import plot
from benchmarks.stock import stock_inputs, stock_model
from vit_deploy import progress
from vit_deploy.bundle.manifest import PREPROCESS, PROBE_INPUTS
from vit_deploy.bundle.parity import compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.compiler.data import sample
from vit_deploy.compiler.user_images import UserImages
from vit_deploy.measure import machine
from vit_deploy.measure.labels import Classes
from vit_deploy.measure.latency import interleave, wall_clock
from vit_deploy.runtime.loading import backends_for, choose_backend
from vit_deploy.runtime.preprocess import Preprocessor
from vit_deploy.runtime.threads import thread_count

CALIBRATION_IMAGES = 32
ONE_POINT = 1.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--images", type=Path, help="default: the bundle's probes")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--source", type=Path, help="the model's folder, if it is not on the hub")
    parser.add_argument("--peers", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--cache", type=Path, default=Path("build/peers"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--plot", type=Path)
    return parser.parse_args()


def split_images(bundle: Bundle, arguments: argparse.Namespace) -> tuple[UserImages, np.ndarray]:
    if arguments.images is None:
        probes = bundle.array(PROBE_INPUTS)
        return UserImages(probes, None), probes
    budget = next((v.gate.limit for v in bundle.manifest.variants if v.schedule), None)
    classes = Classes(bundle.labels(), bundle.manifest.output.size)
    read = Preprocessor(bundle.path(PREPROCESS))
    images = sample(arguments.images, arguments.labels, classes, read, budget, arguments.seed)
    return images.first(len(images.inputs) // 2), images.inputs[-CALIBRATION_IMAGES:]


def accuracy(bundle: Bundle, reference: np.ndarray, outputs: np.ndarray, labels) -> dict:
    parity = compare(reference, outputs, bundle.manifest.output.kind)
    row = {
        "agreement": parity.agreement,
        "kl": parity.kl,
        "cosine": parity.mean_cosine,
        "drop": None,
    }
    if labels is not None:
        right = [(logits.argmax(1) == labels).mean() for logits in (reference, outputs)]
        row["drop"] = 100 * (right[0] - right[1])
    return row


def within_one_point(row: dict) -> bool:
    """Without labels every peer counts, which can only lower our ratios."""
    return row["drop"] is None or row["drop"] <= ONE_POINT


def measure(arguments: argparse.Namespace) -> dict:
    bundle = Bundle(arguments.bundle)
    manifest = bundle.manifest
    held_out, calibration = split_images(bundle, arguments)
    pictures = arguments.images.name if arguments.images else "probes"
    folder = arguments.cache / f"{manifest.origin.weights_sha256[:12]}-{manifest.input.shape[1]}"
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(arguments.threads)
    model = stock_model(manifest, arguments.source)
    peers = Peers(model, stock_inputs(manifest, calibration), pictures, folder, arguments.threads)
    theirs = stock_inputs(manifest, held_out.inputs)

    systems: dict[str, tuple[Run, np.ndarray]] = {}
    for name in arguments.peers:
        with progress.step(f"Building {name}"):
            systems[name] = getattr(peers, name)(), theirs
    for variant in bundle.variants("cpu"):
        for backend in backends_for(variant):
            loaded = vit_deploy.load(bundle.folder, variant.name, "cpu", arguments.threads, backend)
            other = "" if backend == choose_backend(variant, "cpu") else f" on {backend}"
            systems[f"vit-deploy {variant.name}{other}"] = loaded.run, held_out.inputs

    def outputs(run: Run, inputs: np.ndarray, title: str) -> np.ndarray:
        return np.concatenate([run(image[None]) for image in progress.track(inputs, title)])

    reference = outputs(peers.onnxruntime_fp32(), theirs, "reference")
    rows = {}
    for name, (run, inputs) in systems.items():
        found = outputs(run, inputs[:4], name)
        # A system that reproduces FP32 exactly need not run every image.
        exact = compare(reference[:4], found, "embedding").relative_error < 1e-4
        found = reference if exact else outputs(run, inputs, name)
        rows[name] = accuracy(bundle, reference, found, held_out.labels) | {"ms": {}, "ratio": {}}
    for batch in arguments.batch:
        chosen = np.arange(batch) % len(theirs)
        timers = {name: wall_clock(run, inputs[chosen]) for name, (run, inputs) in systems.items()}
        latencies = interleave(timers, arguments.rounds, turn=0.45, pause=0.05)
        eligible = [name for name in arguments.peers if within_one_point(rows[name])]
        fastest = min(latencies[name].p50_ms for name in eligible or arguments.peers)
        for name, latency in latencies.items():
            rows[name]["ms"][batch], rows[name]["ratio"][batch] = (
                latency.p50_ms,
                fastest / latency.p50_ms,
            )
    method = (
        f"{manifest.origin.name}; {machine.processor()}, {arguments.threads} threads; medians of "
        f"{arguments.rounds} interleaved rounds; accuracy on {len(reference)} images"
    )
    return {"method": method, "rows": rows}


def print_table(result: dict, batches: list[int]) -> None:
    figures = {"drop": ".1f", "agreement": ".1%", "kl": ".4f", "cosine": ".4f"}
    headings = [f"{what}, batch {batch}" for batch in batches for what in ("ms", "× fastest peer")]
    lines = [["System", *headings, "Top-1 drop", "Agreement", "KL", "Cosine"]]
    lines.append(["---"] * len(lines[0]))
    for name, row in result["rows"].items():
        speeds = [
            text for b in batches for text in (f"{row['ms'][b]:.1f}", f"{row['ratio'][b]:.2f}")
        ]
        quality = [
            "" if row[key] is None else format(row[key], form) for key, form in figures.items()
        ]
        lines.append([name, *speeds, *quality])
    print(result["method"], "", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


def main() -> None:
    os.environ.update(NNCF_CI="1", CI="true")  # turns the peers' usage reporting off
    arguments = parse_arguments()
    with progress.reporting(), progress.hushed():
        result = measure(arguments)
    print_table(result, arguments.batch)
    if arguments.json:
        arguments.json.write_text(json.dumps(result, indent=2))
    if arguments.plot:
        plot(result, arguments.batch[0], arguments.plot)


if __name__ == "__main__":
    main()

"""Start-up, memory and throughput of the Python and C++ runtimes, beside bare ONNX Runtime.

Run `make cpp` first, with OPENVINO_ROOT for that backend. The peer for a whole file is Pillow's
decoder and resize before the same graph.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import vit_deploy
from vit_deploy.bundle.reader import Bundle
from vit_deploy.measure import machine
from vit_deploy.measure.latency import interleave, wall_clock
from vit_deploy.runtime.files import find_images
from vit_deploy.runtime.threads import thread_count

CPP = Path("build/cpp")
BARE = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
[first] = session.get_inputs()
session.run(None, {first.name: numpy.zeros([1, *first.shape[1:]], numpy.uint8)})
print(flush=True)
"""
API = """
import sys, vit_deploy
model = vit_deploy.load(sys.argv[1], sys.argv[2], backend=sys.argv[3])
print(model.predict([sys.argv[4]]), flush=True)
"""
PHOTO_SIZES = {"thumbnail": (160, 120), "12 megapixels": (4000, 3000)}


def whole_process(*command) -> tuple[float, float]:
    """The seconds to its first line of output, and its peak megabytes as GNU time has them."""
    timed, start = ["time", "--format=%M", *map(str, command)], time.perf_counter()
    with subprocess.Popen(timed, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        _, errors = process.communicate()
    if process.returncode:
        raise SystemExit(errors.decode())
    return seconds, int(errors.split()[-1]) * 1024 / 1e6


def start_up(bundle: Bundle, variant: str, backend: str, photo: Path, rounds: int) -> None:
    graph, threads = bundle.graph(bundle.variant(variant)), thread_count()
    predict = [bundle.folder, photo, "--variant", variant, "--backend", backend]
    commands = {
        "bare Python session": [sys.executable, "-c", BARE, graph, threads],
        "Python API": [sys.executable, "-c", API, bundle.folder, variant, backend, photo],
        "vit-deploy predict": [sys.executable, "-m", "vit_deploy", "predict", *predict],
        "bare C++ session": [CPP / "bare-session", graph, threads],
        "vit-predict": [CPP / "vit-predict", *predict],
        "vit-deploy --help": [sys.executable, "-m", "vit_deploy", "--help"],
        "import vit_deploy": [sys.executable, "-c", "import vit_deploy"],
        "vit-deploy inspect": [sys.executable, "-m", "vit_deploy", "inspect", bundle.folder],
    }
    runs = [{name: whole_process(*each) for name, each in commands.items()} for _ in range(rounds)]
    print(f"\nFrom process start to first answer, with {variant}:")
    for name in commands:
        seconds, megabytes = np.median([run[name] for run in runs], axis=0)
        print(f"  {name:22} {seconds:6.3f} s {megabytes:6.0f} MB")


def options_of(model: vit_deploy.Model) -> list[str]:
    return ["--variant", model.variant, "--backend", model.backend.name]


def cpp_timings(folder: Path, model: vit_deploy.Model, path: Path, runs: int) -> dict:
    command = [CPP / "vit-predict", folder, path, *options_of(model), "--time", str(runs)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stderr)


def with_pillow(model: vit_deploy.Model, file: Path) -> None:
    height, width = model.manifest.preprocessing.size
    picture = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    model.run(np.asarray(picture.resize((width, height), Image.BILINEAR))[None])


def throughput(folder: Path, model: vit_deploy.Model, photos: Path, rounds: int) -> None:
    files = list(find_images(photos))
    pixels = np.stack([model.preprocess(file) for file in files])
    rows = []
    for _ in range(rounds):
        alone = wall_clock(model.run, pixels)()
        streamed = wall_clock(lambda: list(model.predict_files(photos)))()
        cpp = cpp_timings(folder, model, photos, 1)["images_per_second"]
        rows.append([len(files) / alone, len(files) / streamed, cpp])
    names = "Python, the model alone", "Python, from files", "C++, from files"
    print(f"\nImages per second over {len(files)} photos, with {model.variant}:")
    for name, rate in zip(names, np.median(rows, axis=0), strict=True):
        print(f"  {name:24} {rate:6.1f}")


def single_files(folder: Path, model: vit_deploy.Model, photo: Path, rounds: int) -> None:
    print(f"\nMilliseconds for one file, with {model.variant}:")
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in PHOTO_SIZES.items():
            file = Path(scratch, "photo.jpg")
            Image.open(photo).convert("RGB").resize(size, Image.BICUBIC).save(file, quality=92)

            def cpp(key: str, file: Path = file):
                return lambda: cpp_timings(folder, model, file, 7)[key] / 1000

            timers = {
                "Pillow": wall_clock(with_pillow, model, file),
                "Python": wall_clock(model.predict, [file]),
                "C++": cpp("file_to_answer_ms"),
                "Python model": wall_clock(model.run, model.preprocess(file)[None]),
                "C++ model": cpp("model_ms"),
            }
            times = interleave(timers, rounds, turn=0.2)
            print(
                f"  {name:14}", *(f"{k} {each.p50_ms:.1f}" for k, each in times.items()), sep="  "
            )


def long_folders(folder: Path, model: vit_deploy.Model, photos: Path) -> None:
    print(f"\nPeak megabytes of `predict`, with {model.variant}:")
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            for n, file in enumerate(islice(cycle(find_images(photos)), count)):
                Path(scratch, f"{n}{file.suffix}").symlink_to(file.absolute())
            command = [sys.executable, "-m", "vit_deploy", "predict", folder, scratch]
            print(f"  {count:6} files {whole_process(*command, *options_of(model))[1]:6.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path)
    parts = ["start-up", "throughput", "files", "memory"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--backend", help="default: the one that `load` takes")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    folder, photos, rounds = arguments.bundle, arguments.photos, arguments.rounds
    subprocess.run(["cmake", "--build", CPP, "-t", "bare-session"], check=True, capture_output=True)
    model, photo = vit_deploy.load(folder, backend=arguments.backend), next(find_images(photos))
    print(f"{model.manifest.origin.name}; {machine.processor()}; {model.backend.name}")
    if "start-up" in arguments.parts:
        start_up(Bundle(folder), "int8", model.backend.name, photo, 3 * rounds)
    if "throughput" in arguments.parts:
        throughput(folder, model, photos, rounds)
    if "files" in arguments.parts:
        single_files(folder, model, photo, rounds)
    if "memory" in arguments.parts:
        long_folders(folder, model, photos)


if __name__ == "__main__":
    main()

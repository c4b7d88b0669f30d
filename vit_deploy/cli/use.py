"""The commands that use a bundle."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

import vit_deploy
from vit_deploy.errors import InputError

Bundle = Annotated[Path, typer.Argument(help="The folder that `export` wrote.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Default: the cores this process may use.")
]
Json = Annotated[
    str | None, typer.Option("--json", metavar="FILE", help="Write JSON; - is standard output.")
]
Require = Annotated[
    list[str] | None, typer.Option(metavar="BACKEND", help="Fail if this one is skipped: tensorrt.")
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show what libraries print.")]


def verify(
    bundle: Bundle,
    images: Annotated[
        Path | None, typer.Option(help="Run the gates on these pictures too.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Rows of file,label, for top-1.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The checkpoint as it is today.")
    ] = None,
    require: Require = None,
    threads: Threads = None,
    json_file: Json = None,
    verbose: Verbose = False,
) -> None:
    """Check each variant on each available backend. Exits with 1 if a check fails."""
    from vit_deploy.cli import tables

    with _working(verbose):
        result = vit_deploy.verify(
            bundle,
            images=images,
            labels=labels,
            against=against,
            require=require or (),
            threads=threads,
        )
    if json_file != "-":
        tables.show_verification(result)
    _write_json(result, json_file)
    raise typer.Exit(0 if result.passed else 1)


def bench(
    bundle: Bundle,
    batch: Annotated[str, typer.Option(metavar="N,N", help="Batch sizes.")] = "1",
    threads: Threads = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each variant gets.")] = 15,
    image: Annotated[Path | None, typer.Option(help="The file for 'file to answer'.")] = None,
    require: Require = None,
    json_file: Json = None,
    verbose: Verbose = False,
) -> None:
    """Time each variant, and PyTorch if it is installed, in interleaved rounds."""
    from vit_deploy.cli import tables

    if not all(size.strip().isdecimal() for size in batch.split(",")):
        raise InputError(f"--batch takes numbers such as 1,8, not '{batch}'.")
    sizes = [int(size) for size in batch.split(",")]
    with _working(verbose):
        result = vit_deploy.bench(
            bundle, batch=sizes, threads=threads, rounds=rounds, image=image, require=require or ()
        )
    if json_file != "-":
        tables.show_benchmark(result)
    _write_json(result, json_file)


def predict(
    bundle: Bundle,
    paths: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    variant: Annotated[str | None, typer.Option(help="Default: the fastest.")] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda")] = "cpu",
    top_k: Annotated[int, typer.Option(min=1, help="Predictions per image.")] = 5,
    threads: Threads = None,
    json_file: Json = None,
    verbose: Verbose = False,
) -> None:
    """Classify or embed pictures. Exits with 2, after the rest, if one is unreadable."""
    failures = 0
    with _working(verbose):
        model = vit_deploy.load(bundle, variant, device, threads)
    with model, _open(json_file) as stream:
        if model.manifest.origin.random_weights:
            print(f"Note: {model.manifest.origin.describe()}", file=sys.stderr)
        for row in model.predict_files(paths, top_k):
            if row.error:
                failures += 1
                print(f"Error: {row.error}", file=sys.stderr)
            if json_file:
                print(json.dumps(row.as_json()), file=stream, flush=True)
            elif not row.error:
                print(row.describe(), flush=True)
    raise typer.Exit(2 if failures else 0)


def engine(
    bundle: Bundle,
    variant: Annotated[list[str] | None, typer.Option(help="Default: every GPU variant.")] = None,
    max_batch: Annotated[int | None, typer.Option(help="Default: the export's, or 32.")] = None,
    arch: Annotated[
        str | None, typer.Option(metavar="sm89", help="Build ahead of time, with tensorrt-rtx.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Build TensorRT engines for this machine's GPU, or for a named architecture."""
    with _working(verbose):
        paths = vit_deploy.build_engines(
            bundle, variants=variant or (), max_batch=max_batch, arch=arch
        )
    print(*paths, sep="\n")


def inspect(bundle: Bundle, json_file: Json = None) -> None:
    """Show what a bundle holds, and the gates that it passed."""
    from vit_deploy.cli import tables

    manifest = vit_deploy.inspect(bundle)
    if json_file != "-":
        tables.show_manifest(manifest, bundle)
    _write_json(manifest, json_file)


@contextlib.contextmanager
def _working(verbose: bool) -> Iterator[None]:
    from vit_deploy import progress

    with progress.reporting(), progress.hushed(verbose):
        yield


@contextlib.contextmanager
def _open(json_file: str | None) -> Iterator[TextIO]:
    if json_file in (None, "-"):
        yield sys.stdout
        return
    from vit_deploy.runtime.images import SUFFIXES

    path = Path(str(json_file))
    if path.suffix.lower() in SUFFIXES:  # `--json *.jpg` would overwrite the first picture
        raise InputError(f"--json takes the file to write, not the image {path}. Use `--json -`.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as stream:
        yield stream


def _write_json(record: Any, json_file: str | None) -> None:
    if json_file:
        with _open(json_file) as stream:
            print(record.model_dump_json(indent=2), file=stream)

"""The commands that measure a bundle: `verify`, `bench` and `report`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import vit_deploy
from vit_deploy.cli import shared
from vit_deploy.cli.shared import Backend, Bundle, Json, Threads, Verbose
from vit_deploy.errors import InputError

Images = Annotated[Path | None, typer.Option(help="Run the gates on these pictures too.")]
Labels = Annotated[Path | None, typer.Option(help="Rows of file,label, for top-1.")]
Against = Annotated[
    str | None, typer.Option(metavar="SOURCE", help="The checkpoint as it is today, or its recipe.")
]
Require = Annotated[
    list[str] | None,
    typer.Option(metavar="BACKEND", help="Fail if this one is skipped: openvino, tensorrt."),
]
Batch = Annotated[str, typer.Option(metavar="N,N", help="Batch sizes.")]
Rounds = Annotated[int, typer.Option(min=1, help="Turns that each variant gets.")]


def verify(
    bundle: Annotated[Path, typer.Argument(help="A bundle, or an ONNX file with --against.")],
    images: Images = None,
    labels: Labels = None,
    against: Against = None,
    require: Require = None,
    threads: Threads = None,
    json_file: Json = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Check each variant on each available backend. Exits with 1 if a check fails."""
    from vit_deploy.cli import tables
    from vit_deploy.measure import summaries

    shared.check_outputs(json_file, junit, markdown)
    with shared.working(verbose):
        result = vit_deploy.verify(
            bundle,
            images=images,
            labels=labels,
            against=against,
            require=require or (),
            threads=threads,
        )
    if "-" not in (json_file, junit, markdown):
        tables.show_verification(result)
    shared.write_json(json_file, result)
    shared.write(junit, summaries.junit(result))
    shared.write(markdown, summaries.markdown(result))
    raise typer.Exit(0 if result.passed else 1)


def bench(
    bundle: Bundle,
    batch: Batch = "1",
    threads: Annotated[
        str | None, typer.Option(metavar="N,N", help="Default: the cores this process may use.")
    ] = None,
    rounds: Rounds = 15,
    variant: Annotated[list[str] | None, typer.Option(help="Default: all, and PyTorch.")] = None,
    backend: Backend = None,
    image: Annotated[Path | None, typer.Option(help="The file for 'file to answer'.")] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Show the time by block and operator.")
    ] = False,
    baseline: Annotated[
        Path | None, typer.Option(help="Exit with 1 if slower than this bundle.")
    ] = None,
    max_slowdown: Annotated[
        str | None, typer.Option(metavar="10%", help="What --baseline allows.")
    ] = None,
    require: Require = None,
    json_file: Json = None,
    verbose: Verbose = False,
) -> None:
    """Time each variant in interleaved rounds, beside PyTorch or a baseline."""
    from vit_deploy.cli import tables

    shared.check_outputs(json_file)
    options: dict[str, Any] = {
        "batch": _numbers("--batch", batch),
        "threads": None if threads is None else _numbers("--threads", threads),
        "rounds": rounds,
        "variants": variant or (),
        "backend": backend,
        "require": require or (),
    }
    if baseline is None:
        if max_slowdown is not None:
            raise InputError("--max-slowdown needs --baseline BUNDLE.")
        with shared.working(verbose):
            result = vit_deploy.bench(bundle, image=image, profile=profile, **options)
        if json_file != "-":
            tables.show_benchmark(result)
        return shared.write_json(json_file, result)
    if profile or image:
        raise InputError("--profile and --image are for one bundle. Leave out --baseline.")
    if max_slowdown is not None:
        options["max_slowdown"] = _percentage(max_slowdown)
    with shared.working(verbose):
        comparison = vit_deploy.compare_speed(bundle, baseline, **options)
    if json_file != "-":
        tables.show_comparison(comparison)
    shared.write_json(json_file, comparison)
    raise typer.Exit(0 if comparison.passed else 1)


def report(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    images: Images = None,
    labels: Labels = None,
    against: Against = None,
    batch: Batch = "1,2,4,8",
    threads: Threads = None,
    rounds: Rounds = 7,
    verbose: Verbose = False,
) -> None:
    """Write one page on which variant to ship here, and why. Exits with 1 if a check fails."""
    with shared.working(verbose):
        result = vit_deploy.report(
            bundle,
            output,
            images=images,
            labels=labels,
            against=against,
            batch=_numbers("--batch", batch),
            threads=threads,
            rounds=rounds,
        )
    print(result.recommendation, *result.explain(), f"Wrote {output}", sep="\n")
    raise typer.Exit(0 if result.passed else 1)


def _numbers(option: str, text: str) -> list[int]:
    if not all(number.strip().isdecimal() for number in text.split(",")):
        raise InputError(f"{option} takes numbers such as 1,8, not '{text}'.")
    return [int(number) for number in text.split(",")]


def _percentage(text: str) -> float:
    """A bare 1 could be 1% or 100%."""
    if found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*|(0(?:\.\d+)?)", text):
        return float(found[1]) / 100 if found[1] else float(found[2])
    raise InputError(f"--max-slowdown takes a percentage such as 10%, not '{text}'.")

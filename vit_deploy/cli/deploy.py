"""The commands that look into a bundle, or ready it for a target."""

from pathlib import Path
from typing import Annotated

import typer

import vit_deploy
from vit_deploy.cli import shared
from vit_deploy.cli.shared import Bundle, Json, Variant, Verbose


def inspect(bundle: Bundle, json_file: Json = None) -> None:
    """Show what a bundle holds, and the gates that it passed."""
    from vit_deploy.cli import tables

    shared.check_outputs(json_file)
    manifest = vit_deploy.inspect(bundle)
    if json_file != "-":
        tables.show_manifest(manifest, bundle)
    shared.write_json(json_file, manifest)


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
    with shared.working(verbose):
        paths = vit_deploy.build_engines(
            bundle, variants=variant or (), max_batch=max_batch, arch=arch
        )
    print(*paths, sep="\n")


def triton(
    bundle: Bundle,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model repository.")],
    variant: Variant = None,
    name: Annotated[str, typer.Option(help="Of the model that clients call.")] = "vit",
    verbose: Verbose = False,
) -> None:
    """Add a variant and its preprocessing to a model repository for NVIDIA Triton."""
    with shared.working(verbose):
        paths = vit_deploy.write_triton_repository(bundle, output, variant=variant, name=name)
    print(*paths, sep="\n")

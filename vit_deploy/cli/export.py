"""`vit-deploy export`. Values stay text here, and are read as a recipe's are."""

from pathlib import Path
from typing import Annotated, Any

import typer

import vit_deploy


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def export(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="Hub id, folder, checkpoint file or recipe (.toml).")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle folder to write.")],
    images: Annotated[
        str | None, _option("DIR", "Your pictures, to calibrate and gate on.")
    ] = None,
    labels: Annotated[str | None, _option("CSV", "Rows of file,label, to report top-1.")] = None,
    min_agreement: Annotated[
        str | None, _option("SHARE", "Add -fast variants that agree with FP32 this often: 0.95.")
    ] = None,
    min_cosine: Annotated[
        str | None, _option("COSINE", "The same budget for embeddings, as a mean cosine: 0.97.")
    ] = None,
    target: Annotated[
        str | None, _option("cpu,gpu", "Default: cpu, and gpu with TensorRT.")
    ] = None,
    variants: Annotated[str | None, _option("A,B", "Write only these variants.")] = None,
    input: Annotated[str | None, _option("uint8|float", "float takes normalized NCHW.")] = None,
    max_batch: Annotated[str | None, _option("N", "Largest batch of TensorRT engines: 32.")] = None,
    seed: Annotated[str | None, _option("N", "Of the image sample and the repair: 0.")] = None,
    like: Annotated[str | None, _option("HUB_ID", "The model that was fine-tuned.")] = None,
    heads: Annotated[str | None, _option("N", "Attention heads.")] = None,
    mean: Annotated[str | None, _option("R,G,B", "Training mean, of pixels in 0..1.")] = None,
    std: Annotated[str | None, _option("R,G,B", "Training standard deviation.")] = None,
    crop: Annotated[
        str | None, _option("SHARE|none", "Of the shorter side (0.875); none resizes it all.")
    ] = None,
    interpolation: Annotated[str | None, _option("NAME", "bilinear or bicubic.")] = None,
    activation: Annotated[
        str | None, _option("NAME", "gelu, gelu_tanh, quick_gelu, relu or silu.")
    ] = None,
    norm_eps: Annotated[str | None, _option("EPS", "Epsilon of the LayerNorms.")] = None,
    pooling: Annotated[str | None, _option("class|mean", "What the head reads.")] = None,
    image_size: Annotated[str | None, _option("N|HxW", "Resample to another input size.")] = None,
    entry: Annotated[str | None, _option("NAME", "Which weights of a training checkpoint.")] = None,
    class_names: Annotated[str | None, _option("FILE", "One class name per line.")] = None,
    output_kind: Annotated[
        str | None, _option("KIND", "classes, multilabel, regression or embedding.")
    ] = None,
    random_weights: Annotated[
        bool | None, typer.Option("--random-weights", help="Allow a preset, to size hardware.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what libraries print.")] = False,
) -> None:
    """Export a checkpoint to a bundle of gated variants."""
    from vit_deploy.cli import tables

    given = {name: value for name, value in context.params.items() if value is not None}
    tables.show_manifest(vit_deploy.export(**given), output)

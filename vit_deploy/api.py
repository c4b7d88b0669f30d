"""The public functions that have no other home."""

from typing import Any

from vit_deploy import progress
from vit_deploy.bundle.manifest import Manifest
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.extras import needs


def export(
    source: Any, output: PathLike, *, quiet: bool = False, verbose: bool = False, **options: Any
) -> Manifest:
    """Export a hub id, folder, checkpoint file, recipe or live module to the bundle `output`.

    `options` are those of `vit-deploy export`, with underscores: `images="photos"`,
    `min_agreement=0.95`. `quiet` hides the progress; `verbose` shows what libraries print.
    """
    with progress.reporting(not quiet), progress.hushed(verbose):
        with needs("export", "Exporting"):
            from vit_deploy.compiler.options import resolve
            from vit_deploy.compiler.pipeline import compile_bundle
        return compile_bundle(*resolve(source, options), output)


def inspect(bundle: PathLike) -> Manifest:
    """Read a bundle's manifest, without loading any graph."""
    return Bundle(bundle).manifest

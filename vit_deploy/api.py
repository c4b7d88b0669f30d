"""The public functions that have no other home."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vit_deploy import progress
from vit_deploy.bundle.manifest import Manifest
from vit_deploy.bundle.reader import Bundle, PathLike
from vit_deploy.errors import InputError
from vit_deploy.extras import needs

if TYPE_CHECKING:
    from vit_deploy.measure.checks import Verification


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


def verify(
    bundle: PathLike,
    *,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    against: Any = None,
    require: Collection[str] = (),
    threads: int | None = None,
) -> "Verification":
    """Check a bundle, or an ONNX file `against` its source.

    A failed check, damage included, is in the result; only bad input raises.
    """
    from vit_deploy.measure.verification import verify_bundle
    from vit_deploy.runtime.loading import check_backend_names

    _check_images(images, labels)
    check_backend_names(require)
    if against is not None:
        against, options = _source(against)
    if not Path(bundle).is_file():
        return verify_bundle(
            bundle, images=images, labels=labels, against=against, require=require, threads=threads
        )
    if against is None or set(require) - {"onnxruntime"}:
        raise InputError(
            f"{bundle} is a file. Give a bundle's folder or, to check an ONNX file in ONNX "
            "Runtime, add the checkpoint that it came from: --against SOURCE."
        )
    from vit_deploy.foreign.verification import verify_graph

    return verify_graph(Path(bundle), against, options, images, labels, threads)


def report(bundle: PathLike, output: PathLike, **options: Any) -> "Verification":
    """Verify and time a bundle, and write one HTML page. `options` are those of the command."""
    with needs("report", "The report"):
        from vit_deploy.reporting.page import write_report

    _check_images(options.get("images"), options.get("labels"))
    if options.get("against") is not None:
        options["against"], _ = _source(options["against"])
    return write_report(bundle, Path(output), **options)


def inspect(bundle: PathLike) -> Manifest:
    """Read a bundle's manifest, without loading any graph."""
    return Bundle(bundle).manifest


def _source(against: Any) -> tuple[Any, Any]:
    """A recipe gives both the source and what is said about it."""
    with needs("export", "--against"):
        from vit_deploy.compiler.options import resolve
    return resolve(against, {})


def _check_images(images: PathLike | None, labels: PathLike | None) -> None:
    if images == "":  # as a path, it would be the current folder
        raise InputError("`images` is empty. Give a folder, or leave it out.")
    if labels is not None and images is None:
        raise InputError("--labels needs --images.")

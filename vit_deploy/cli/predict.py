"""`vit-deploy predict`."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import typer

import vit_deploy
from vit_deploy.cli import shared
from vit_deploy.cli.shared import Backend, Bundle, Json, Variant, Verbose

if TYPE_CHECKING:
    from vit_deploy.runtime.answers import Row


def predict(
    bundle: Bundle,
    paths: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    variant: Variant = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda")] = "cpu",
    backend: Backend = None,
    top_k: Annotated[int, typer.Option(min=1, help="Predictions per image.")] = 5,
    threads: Annotated[
        int | None,
        typer.Option(min=1, help="Default: the cores this process may use; on Ray, 1 per actor."),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on this Ray cluster; local starts one."),
    ] = None,
    json_file: Json = None,
    parquet: Annotated[str | None, typer.Option(metavar="FILE", help="Write Parquet.")] = None,
    verbose: Verbose = False,
) -> None:
    """Classify or embed pictures. Exits with 2, after the rest, if one is unreadable."""
    terminal, failures = sys.stdout, 0
    shared.check_outputs(json_file, parquet)
    with contextlib.ExitStack() as stack:
        if ray is not None or device != "cpu":  # these may take long to start
            stack.enter_context(shared.working(verbose))
        if ray is None:
            model = stack.enter_context(vit_deploy.load(bundle, variant, device, threads, backend))
            manifest, rows = model.manifest, model.predict_files(paths, top_k)
        else:
            manifest = vit_deploy.inspect(bundle)
            rows = vit_deploy.predict_on_ray(
                bundle,
                paths,
                ray,
                variant=variant,
                device=device,
                threads=threads,
                backend=backend,
                top_k=top_k,
            )
        if manifest.origin.random_weights:
            print(f"Note: {manifest.origin.describe()}", file=sys.stderr)
        rows = _started(rows)
        writers: list[Callable[[Row], object]] = []
        if parquet:
            from vit_deploy.serving.parquet import parquet_writer

            embeddings = manifest.output.kind == "embedding"
            writers.append(stack.enter_context(parquet_writer(parquet, embeddings)))
        if json_file:
            lines = terminal if json_file == "-" else stack.enter_context(shared.opened(json_file))
            writers.append(lambda row: print(json.dumps(row.as_json()), file=lines, flush=True))
        for row in rows:
            if row.error:
                failures += 1
                print(f"Error: {row.error}", file=sys.stderr)
            elif not writers:
                print(row.describe(), file=terminal, flush=True)
            for write in writers:
                write(row)
    raise typer.Exit(2 if failures else 0)


def _started(rows: Iterable[Row]) -> Iterator[Row]:
    """So that a run that cannot start leaves the last run's results in place."""
    rest = iter(rows)
    return chain(list(islice(rest, 1)), rest)

"""The options and outputs that several commands have."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from vit_deploy.errors import InputError

Bundle = Annotated[Path, typer.Argument(help="The folder that `export` wrote.")]
Variant = Annotated[str | None, typer.Option(help="Default: the fastest.")]
Backend = Annotated[
    str | None, typer.Option(metavar="onnxruntime|openvino", help="Default: the fastest here.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Default: the cores this process may use.")
]
Json = Annotated[
    str | None, typer.Option("--json", metavar="FILE", help="Write JSON; - is standard output.")
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show what libraries print.")]


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[None]:
    from vit_deploy import progress

    with progress.reporting(), progress.hushed(verbose):
        yield


def check_outputs(*files: str | None) -> None:
    """Before the work, so that none is lost."""
    from vit_deploy.runtime.files import is_image_name

    named = [file for file in files if file]
    if len(set(named)) < len(named):
        raise InputError("Two outputs go to the same place. Give each its own file.")
    for file in named:
        if is_image_name(file) or Path(file).is_dir():  # `--json *.jpg` would overwrite a picture
            raise InputError(f"Give the file to write, not the image or folder {file}; or -.")


@contextlib.contextmanager
def opened(file: str) -> Iterator[TextIO]:
    if file == "-":
        yield sys.stdout
        return
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    with open(file, "w", encoding="utf-8") as stream:
        yield stream


def write(file: str | None, text: str) -> None:
    if file:
        with opened(file) as stream:
            print(text, file=stream)


def write_json(file: str | None, record: Any) -> None:
    write(file, record.model_dump_json(indent=2))

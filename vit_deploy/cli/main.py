"""The entry point of the `vit-deploy` command."""

import io
import os
import sys
from itertools import pairwise
from pathlib import Path

from vit_deploy.errors import InputError, VitDeployError


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    if "--verbose" not in words:
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # read once, on import
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale's encoding may lack a label's letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if arguments is None and words[:1] == ["predict"]:
        _anticipate_load(words[1:])
    from vit_deploy.cli.app import app

    try:
        _refuse_empty(words)
        app(arguments, prog_name="vit-deploy")
    except (VitDeployError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 2))


def _refuse_empty(words: list[str]) -> None:
    """An unset shell variable gives one, and as a path it would be the current folder."""
    for before, word in pairwise(words):
        option, equals, value = word.partition("=")
        if not word or (option.startswith("--") and equals and not value):
            raise InputError(
                f"The value after {option or before} is empty. Give one, or leave it out."
            )


def _anticipate_load(words: list[str]) -> None:
    """The parser takes a tenth of a second to start. A wrong guess at its result goes unused."""
    options = [word for word in words if word.startswith("-")]
    if len(words) < 2 or any(each in (words[0], "--ray") or "=" in each for each in options):
        return
    from vit_deploy.runtime.start import Request, anticipate

    after = dict(pairwise(words))
    threads = int(after["--threads"]) if after.get("--threads", "").isdecimal() else None
    variant, device = after.get("--variant"), after.get("--device", "cpu")
    anticipate(Request(Path(words[0]), variant, device, threads, after.get("--backend")))

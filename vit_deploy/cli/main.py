"""The `vit-deploy` command. Heavy libraries are imported only by the command that needs them."""

import os
import sys

import typer

from vit_deploy.cli import deploy, export, measure, predict
from vit_deploy.errors import VitDeployError

app = typer.Typer(
    help="Turn a Vision Transformer into a fast bundle that is proved to give the same answers.",
    epilog="Exit codes: 0 success, 1 a gate failed, 2 bad input or usage.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(export.export, measure.verify, measure.bench, measure.report, predict.predict),
    *(deploy.engine, deploy.triton, deploy.inspect),
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if "--verbose" not in (sys.argv if arguments is None else arguments):
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # read once, on import
    try:
        app(arguments, prog_name="vit-deploy")
    except (VitDeployError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 2))

"""The commands. Heavy libraries are imported only by the one that needs them."""

import typer

from vit_deploy.cli import deploy, export, measure, predict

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

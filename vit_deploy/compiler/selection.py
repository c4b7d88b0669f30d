"""Which variants an export makes."""

from typing import get_args

from vit_deploy import progress
from vit_deploy.compiler.graphs import is_for_gpu
from vit_deploy.compiler.options import ExportOptions, VariantName
from vit_deploy.errors import InputError
from vit_deploy.extras import install_line
from vit_deploy.runtime.gpu.library import tensorrt_is_installed


def variant_names(options: ExportOptions) -> list[str]:
    """For each device, the fastest first."""
    if options.variants:
        names = [name for name in get_args(VariantName) if name in options.variants]
        if options.target and (outside := [n for n in names if _target(n) not in options.target]):
            raise InputError(f"{outside[0]} is not for that --target. Give only --variants.")
        return names
    targets = options.target or (["cpu", "gpu"] if tensorrt_is_installed() else ["cpu"])
    if not options.target and "gpu" not in targets:
        progress.say(
            f"For GPU variants, add --target gpu or install TensorRT: {install_line('tensorrt')}"
        )
    return [
        name
        for name in get_args(VariantName)
        if _target(name) in targets and (options.has_budget or not name.endswith("-fast"))
    ]


def is_required(name: str, options: ExportOptions) -> bool:
    """Whether the export fails if this variant misses its gate."""
    return name in ("fp32", "int8", *(options.variants or ()))


def _target(name: str) -> str:
    return "gpu" if is_for_gpu(name) else "cpu"

"""The report's charts, as data URLs. They are small, so that a phone can read them."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vit_deploy.bundle.manifest import Manifest
from vit_deploy.bundle.parity import Floats, Parity
from vit_deploy.measure.benchmark import Result
from vit_deploy.measure.checks import Check
from vit_deploy.reporting.pictures import data_url

_COLOURS = {"fp32": "#555555", "int8": "#0072b2", "int8-fast": "#d55e00"}
_GPU_COLOURS = {"fp16": "#009e73", "int8": "#cc79a7", "fp8": "#e69f00"}


def trade_off(
    manifest: Manifest, times: Mapping[str, float], quality: Mapping[Any, Check]
) -> str | None:
    shown = {name: parity for name in times if (parity := name in quality and quality[name].parity)}
    if not shown:
        return None
    classes = manifest.output.kind == "classes"
    axes = _axes("Images per second", "Top-1 agreement, %" if classes else "Mean cosine, %")
    chosen = next((each for each in manifest.candidates if each.chosen), None)
    # The search timed on another day, and maybe another machine, so its speeds are scaled.
    whole = times.get("int8") or (chosen and times.get("int8-fast", 0) * chosen.speedup)
    if whole and manifest.candidates:
        speeds = [1000 * each.speedup / whole for each in manifest.candidates]
        expected = [100 * each.expected for each in manifest.candidates]
        axes.plot(speeds, expected, "o:", color="0.6", mfc="white", label="search's estimates")
    for name, parity in shown.items():
        axes.plot(1000 / times[name], 100 * _quality(parity), "o", ms=8, **_style(name))
    axes.set_xlim(left=0)
    return _svg(axes)


def latency_by_batch(results: Sequence[Result]) -> str | None:
    if not results:
        return None
    axes = _axes("Batch size", "Milliseconds per batch")
    for name in dict.fromkeys(row.variant for row in results):
        points = sorted((row.batch, row.model.p50_ms) for row in results if row.variant == name)
        axes.plot(*zip(*points, strict=True), marker="o", **_style(name))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(bottom=0)
    return _svg(axes)


def error_by_block(errors: Mapping[str, Floats]) -> str | None:
    if not errors:
        return None
    axes = _axes("Block", "Relative error, %")
    for name, by_block in errors.items():
        axes.plot(100 * by_block, marker=".", **_style(name))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(bottom=0)
    return _svg(axes)


def _quality(parity: Parity) -> float:
    return parity.mean_cosine if parity.agreement is None else parity.agreement


def _style(variant: str) -> dict[str, Any]:
    if variant in _COLOURS:
        return {"label": variant, "color": _COLOURS[variant]}
    hollow = {"mfc": "white", "dashes": (3, 2)} if variant.endswith("-fast") else {}
    colour = next((c for name, c in _GPU_COLOURS.items() if name in variant), "black")
    return {"label": variant, "color": colour, **hollow}


def _axes(across: str, up: str) -> Any:
    axes = Figure(figsize=(4.4, 3.5), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.ticklabel_format(useOffset=False)
    return axes


def _svg(axes: Any) -> str:
    # Inside the axes, its markers would pass for measurements.
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    stream = io.BytesIO()
    axes.figure.savefig(stream, format="svg")
    return data_url("svg+xml", stream.getvalue())

"""Results as terminal tables. Markup is off, so that labels and file names stay text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from vit_deploy.bundle.manifest import Manifest
    from vit_deploy.measure.benchmark import Benchmark
    from vit_deploy.measure.verification import Verification

_LOG_WIDTH = 140


def show_manifest(manifest: "Manifest", folder: Path) -> None:
    origin, model, graph_input, output = (
        manifest.origin,
        manifest.model,
        manifest.input,
        manifest.output,
    )
    _print(
        f"Bundle         {folder} (format {manifest.format_version})",
        f"Source         {origin.describe()}"
        + (f", equal to {origin.equal_to}" if origin.equal_to else ""),
        f"Model          {model['depth']} blocks, width {model['width']}, {model['heads']} heads, "
        f"patch {model['patch_size']}, {model['activation']}, {model['pooling']} pooling",
        f"Preprocessing  {manifest.preprocessing.describe()}",
        f"Input          {graph_input.name}, {graph_input.dtype} [batch, "
        f"{', '.join(map(str, graph_input.shape))}]",
        f"Output         {output.name}, {output.size} values ({output.kind})",
        f"Made with      {', '.join(f'{k} {v}' for k, v in manifest.versions.items())}",
    )
    _table(
        ("variant", "size", "gate passed, against PyTorch FP32"),
        (
            (
                v.name,
                _megabytes(sum(manifest.files[f].bytes for f in v.graph_files)),
                v.gate.describe(),
            )
            for v in manifest.variants
        ),
    )
    for variant in manifest.variants:
        if variant.float_layers:
            _print(f"{variant.name} keeps in float: {_by_kind(variant.float_layers)}")
    for name, reason in manifest.left_out.items():
        _print(f"{name} was left out: {reason}")
    if manifest.candidates:
        _print("", "Schedules that the search weighed, on its own images (* is the one taken):")
        _table(
            ("", "ms", "speed", "quality", "kept, as block:count"),
            (
                (
                    "*" if each.chosen else "",
                    f"{each.latency_ms:.1f}",
                    f"{each.speedup:.2f}×",
                    f"{'cosine' if each.parity.kl is None else 'agreement'} {each.expected:.3f}",
                    each.schedule.describe(),
                )
                for each in manifest.candidates
            ),
        )


def show_verification(result: "Verification") -> None:
    _print(result.source)
    _table(
        ("variant", "backend", "check", "result", ""),
        ((c.variant or "", c.backend or "", c.name, c.status, c.detail) for c in result.checks),
    )
    _print("Verification passed." if result.passed else "Verification FAILED.")


def show_benchmark(result: "Benchmark") -> None:
    _print(result.source, f"{result.hardware}, {result.threads} threads")
    headings = ("variant", "backend", "batch", "p50 ms", "p90 ms", "p99 ms", "images/s")
    _table(
        (*headings, "file to answer ms", "load s", "peak memory", "size"),
        (
            (
                *(row.variant, row.backend, str(row.batch)),
                *(
                    f"{ms:.{1 if ms >= 10 else 2}f}"
                    for ms in (row.model.p50_ms, row.model.p90_ms, row.model.p99_ms)
                ),
                f"{row.images_per_second:.1f}",
                f"{row.file_to_answer.p50_ms:.1f}",
                f"{row.load_seconds:.2f}",
                _megabytes(row.peak_memory_bytes),
                _megabytes(row.size_bytes),
            )
            for row in result.results
        ),
    )
    runs = min((row.model.runs for row in result.results), default=0)
    _print(
        f"Percentiles are of the model alone, per batch, over at least {runs} runs. "
        f"File to answer is the median for {result.image}.",
        *result.notes,
    )


def _by_kind(layers: list[str]) -> str:
    blocks: dict[str, list[int]] = {}
    for layer in layers:
        if in_block := re.fullmatch(r"blocks\.(\d+)\.(.*)", layer):
            blocks.setdefault(in_block[2], []).append(int(in_block[1]))
    grouped = [f"{kind} of blocks {' '.join(map(str, sorted(n)))}" for kind, n in blocks.items()]
    return "; ".join([*(layer for layer in layers if not layer.startswith("blocks.")), *grouped])


def _megabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:.{0 if size >= 1e7 else 2}f} MB"


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


def _print(*lines: str) -> None:
    _console().print(*lines, sep="\n", soft_wrap=True)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)

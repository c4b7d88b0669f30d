"""Results as terminal tables. Markup is off, so that labels and file names stay text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from vit_deploy.measure.recommendation import recommend_unmeasured

if TYPE_CHECKING:
    from vit_deploy.bundle.manifest import Manifest
    from vit_deploy.measure.benchmark import Benchmark
    from vit_deploy.measure.checks import Verification
    from vit_deploy.measure.profile import Profile
    from vit_deploy.measure.slowdown import Comparison

_LOG_WIDTH = 140
_LEAST_SHARE = 0.005


def show_manifest(manifest: Manifest, folder: Path) -> None:
    origin, model, graph_input, output = (
        manifest.origin,
        manifest.model,
        manifest.input,
        manifest.output,
    )
    _print(
        recommend_unmeasured(manifest),
        "",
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
        ("variant", "size", "backend", "gate passed, against PyTorch FP32"),
        (
            (
                v.name,
                _megabytes(sum(manifest.files[f].bytes for f in v.graph_files)),
                backend,
                gate.describe(),
            )
            for v in manifest.variants
            for backend, gate in (("onnxruntime", v.gate), ("openvino", v.openvino))
            if gate
        ),
    )
    for variant in manifest.variants:
        if variant.float_layers:
            _print(f"{variant.name} keeps in float: {_by_kind(variant.float_layers)}")
    for reason in manifest.left_out.values():  # each names its variant
        _print(f"Left out: {reason}")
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


def show_verification(result: Verification) -> None:
    _print(*filter(None, [result.recommendation, result.source]))
    _table(
        ("variant", "backend", "check", "result", ""),
        ((c.variant or "", c.backend or "", c.name, c.status, c.detail) for c in result.checks),
    )
    for check in result.checks:
        if check.fault:
            _print(f"{check.title}: {check.fault.describe()}")
    _print("Verification passed." if result.passed else "Verification FAILED.")


def show_benchmark(result: Benchmark) -> None:
    _print(result.recommendation, result.source, result.hardware)
    headings = ("variant", "backend", "threads", "batch", "p50 ms", "p90 ms", "p99 ms", "images/s")
    _table(
        (*headings, "file to answer ms", "load s", "peak memory", "size"),
        (
            (
                *(row.variant, row.backend, str(row.threads), str(row.batch)),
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
    for profile in result.profiles:
        _show_profile(profile)


def show_comparison(result: Comparison) -> None:
    _print(f"{result.source} against the baseline {result.baseline}", result.hardware)
    headings = ("variant", "backend", "threads", "batch", "ms", "baseline ms")
    _table(
        (*headings, "change", "99% interval", "result"),
        (
            (
                " against ".join(dict.fromkeys([pair.variant, pair.baseline_variant])),
                " against ".join(dict.fromkeys([pair.backend, pair.baseline_backend])),
                *(str(pair.threads), str(pair.batch), f"{pair.ms:.2f}", f"{pair.baseline_ms:.2f}"),
                f"{pair.slowdown:+.1%}",
                "{:+.1%} to {:+.1%}".format(*pair.interval),
                "too noisy to tell" if pair.verdict == "unclear" else pair.verdict,
            )
            for pair in result.pairs
        ),
    )
    outcome = "passed" if result.passed else "FAILED"
    _print(*result.notes, f"The latency gate of {result.max_slowdown:+.1%} {outcome}.")


def _show_profile(profile: Profile) -> None:
    total = sum(profile.stages.values())
    _print("", f"Where {profile.variant} spends {total:.3g} ms, by the profiler:")
    blocks: dict[str, dict[str, float]] = {}
    for stage, ms in profile.stages.items():
        block, _, part = stage.rpartition(".")
        blocks.setdefault(block or stage, {})[part] = ms
    parts = ("attn", "merge", "mlp")
    _table(
        ("stage", *parts, "ms", "share"),
        (
            (
                name,
                *(f"{times[part]:.2f}" if part in times else "" for part in parts),
                *_with_share(sum(times.values()), total),
            )
            for name, times in blocks.items()
        ),
    )
    shown = {name: ms for name, ms in profile.operators.items() if ms >= _LEAST_SHARE * total}
    shown["others"] = total - sum(shown.values())
    _table(("operator", "ms", "share"), ((n, *_with_share(ms, total)) for n, ms in shown.items()))


def _with_share(ms: float, total: float) -> tuple[str, str]:
    return f"{ms:.2f}", f"{ms / total:.1%}"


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

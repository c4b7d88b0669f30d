import json
from types import SimpleNamespace

import numpy as np
import pytest

import vit_deploy
from tests.faults import change_weights, rehash
from vit_deploy.bundle.manifest import OpenVinoGate, Schedule
from vit_deploy.measure import latency
from vit_deploy.measure.benchmark import slower_than_plainer
from vit_deploy.measure.recommendation import recommend


def test_bench_covers_pytorch_and_each_variant(small_bundle, cli, tmp_path):
    outcome = cli(
        "bench",
        small_bundle,
        "--batch",
        "1,3",
        "--rounds",
        "2",
        "--threads",
        "1",
        "--json",
        tmp_path / "b.json",
    )
    assert outcome.code == 0
    assert outcome.out.startswith("Ship ")
    rows = {
        (r["variant"], r["backend"], r["batch"]): r
        for r in json.loads((tmp_path / "b.json").read_text())["results"]
    }
    fastest = vit_deploy.load(small_bundle).backend.name
    systems = [("int8", fastest), ("fp32", "onnxruntime"), ("fp32", "pytorch")]
    assert {(*system, batch) for system in systems for batch in (1, 3)} <= rows.keys()
    int8 = rows["int8", fastest, 1]
    assert int8["size_bytes"] == (small_bundle / "int8.onnx").stat().st_size
    # Measured in a process of its own, not in this one with torch in it.
    assert 1e7 < int8["peak_memory_bytes"] < rows["fp32", "pytorch", 1]["peak_memory_bytes"]


def test_a_sweep_with_a_profile(small_bundle, cli):
    options = {"threads": [1, 2], "rounds": 1, "variants": ["fp32"], "profile": True}
    result = vit_deploy.bench(small_bundle, **options)
    assert [(row.variant, row.threads) for row in result.results] == [("fp32", 1), ("fp32", 2)]
    [profile] = result.profiles
    blocks = [f"blocks.{block}.{part}" for block in (0, 1) for part in ("attn", "mlp")]
    assert list(profile.stages) == ["stem", *blocks, "readout"]
    assert sum(profile.operators.values()) == pytest.approx(sum(profile.stages.values()))
    options = ["--variant", "int8", "--backend", "onnxruntime", "--rounds", "1", "--profile"]
    assert "MatMulIntegerToFloat" in cli("bench", small_bundle, *options).out


def test_the_advice_gives_a_fast_variants_accuracy_on_each_backend(small_bundle):
    manifest = vit_deploy.inspect(small_bundle)
    int8 = manifest.variants[0]
    worse = OpenVinoGate(**dict(int8.gate) | {"top1": 0.25, "reference_top1": 0.5}, bf16=False)
    changes = {"schedule": Schedule(tokens={0: 3}), "openvino": worse}
    advice = recommend(manifest, [int8.model_copy(update=changes)])
    assert f"at export: {int8.gate.describe()}." in advice
    assert "top-1 25.0% against 50.0%" in advice.partition("On OpenVINO: ")[2]


def test_the_advice_follows_the_timings_but_never_to_a_wrong_variant(bundle):
    manifest = vit_deploy.inspect(bundle)
    on_cpu = manifest.variants[:2]
    assert recommend(manifest, on_cpu, {"int8": 1.02, "fp32": 1}).startswith("Ship int8:")
    assert recommend(manifest, on_cpu, {"int8": 2, "fp32": 1}).startswith("Ship fp32:")
    change_weights(bundle / "int8.onnx", "readout.head.0.weight", np.negative)
    rehash(bundle)
    result = vit_deploy.bench(bundle, variants=["int8"], rounds=1)
    assert result.recommendation.startswith("Do not ship")
    assert "WRONG" in result.notes[0]


def test_rounds_are_interleaved_and_warm_ups_do_not_count():
    order = []

    def timer(name):
        readings = iter([9.0, 9.0, *(n / 1000 for n in range(101))])
        return lambda: order.append(name) or next(readings)

    results = latency.interleave({name: timer(name) for name in "ab"}, rounds=101, turn=0, pause=0)
    assert all(set(order[start : start + 2]) == {"a", "b"} for start in range(4, len(order), 2))
    assert [
        round(ms) for ms in (results["a"].p50_ms, results["a"].p90_ms, results["a"].p99_ms)
    ] == [50, 90, 99]


def test_a_gpu_variant_that_is_slower_than_a_plainer_one_is_flagged():
    times = {
        "gpu-fp16": 2,
        "gpu-int8": 3,
        "gpu-fp8": 1,
        "gpu-fp16-fast": 1.4,
        "gpu-int8-fast": 1.5,
        "gpu-fp8-fast": 1.2,
    }
    rows = [
        SimpleNamespace(variant=v, backend="tensorrt", batch=1, model=SimpleNamespace(p50_ms=ms))
        for v, ms in times.items()
    ]
    assert [note.split(" at batch")[0] for note in slower_than_plainer(rows)] == [
        "gpu-int8 is SLOWER than gpu-fp16",
        "gpu-int8-fast is SLOWER than gpu-fp16-fast",
        "gpu-fp8-fast is SLOWER than gpu-fp8",
    ]

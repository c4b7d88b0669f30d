"""Real engines, which tensorrt-rtx builds without a GPU."""

import numpy as np
import onnx
import onnx_ir
import pytest
from onnx.reference import ReferenceEvaluator

import vit_deploy
from tests.helpers import random_pixels, relative_error, small_vit
from vit_deploy.runtime.gpu.builder import build

GPU_VARIANTS = [f"gpu-{p}{fast}" for p in ("fp16", "int8", "fp8") for fast in ("", "-fast")]


@pytest.fixture(scope="module")
def rtx():
    return pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("variant", GPU_VARIANTS)
def test_every_variant_builds_with_fused_attention(trained_bundle, rtx, variant):
    [engine] = vit_deploy.build_engines(trained_bundle, variants=[variant], arch="sm89")
    assert variant in engine.name
    assert engine.stat().st_size > 1e6
    log = engine.with_suffix(".log").read_text()
    fused = [
        line for line in log.splitlines() if line.startswith("Name: ") and "_gemm_mha_v2" in line
    ]
    assert len(fused) >= 11  # the twelfth block computes one token


def test_an_architecture_without_fp8_gets_the_other_engines(bundle, rtx, cli):
    outcome = cli("engine", bundle, "--arch", "sm86", "--max-batch", "4")
    assert outcome.code == 0
    assert "Skipped gpu-fp8" in outcome.err
    assert len(list(bundle.glob("engines/*.sm86.*.batch4.engine"))) == 2
    assert "sm89" in cli("engine", bundle, "--arch", "sm61").err


def test_the_parsers_errors_are_passed_on(small_bundle, rtx):
    with pytest.raises(vit_deploy.DeviceError, match=r"(?s)cannot parse int8\.onnx.*type UInt8"):
        build(rtx, small_bundle / "int8.onnx", 1, ahead_for=89)


def test_ranges_that_need_data_stay_in_fp16_without_images(small_bundle, trained_bundle):
    def float_layers(bundle):
        return next(
            v for v in vit_deploy.inspect(bundle).variants if v.name == "gpu-int8"
        ).float_layers

    needing_data = {f"blocks.{n}.{layer}" for n in (0, 1) for layer in ("attn.proj", "mlp.fc2")}
    assert set(float_layers(small_bundle)) == needing_data
    assert len(float_layers(trained_bundle)) < 24


def test_the_lengths_of_merged_tokens_are_summed_in_fp32(trained_bundle):
    """ViT's tokens reach the thousands, and FP16 cannot square 256."""
    graph = onnx_ir.load(trained_bundle / "gpu-fp16-fast.onnx").graph
    lengths = [node for node in graph if node.op_type == "ReduceL2"]
    assert {node.inputs[0].dtype for node in lengths} == {onnx_ir.DataType.FLOAT}


def test_what_would_overflow_fp16_stays_in_fp32(tmp_path):
    model = small_vit()
    model.blocks[0].mlp.fc2.weight.mul_(3e5)
    vit_deploy.export(model, tmp_path, variants="gpu-fp16")
    pixels = random_pixels(2)
    # Unlike ONNX Runtime on a CPU, the reference evaluator really computes in FP16.
    evaluator = ReferenceEvaluator(onnx.load(tmp_path / "gpu-fp16.onnx"))
    values = evaluator.run(None, {"pixels": pixels.numpy()}, intermediate=True)
    arrays = [value for value in values.values() if isinstance(value, np.ndarray)]
    assert any(array.dtype == np.float16 for array in arrays)
    assert (
        max(np.abs(array).max(initial=0) for array in arrays if array.dtype == np.float32) > 65504
    )
    assert relative_error(values["logits"], model(pixels)) < 0.01

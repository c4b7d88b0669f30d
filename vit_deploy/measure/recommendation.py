"""Which variant to ship, and why. Every table and the report lead with this."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from vit_deploy.bundle.manifest import Manifest, Variant

if TYPE_CHECKING:
    from vit_deploy.measure.checks import Check

# A variant that is this close to the fastest is not worth leaving the bundle's default for.
_NOISE = 1.05


def recommend(
    manifest: Manifest, usable: Sequence[Variant], times: Mapping[str, float] | None = None
) -> str:
    """`usable` are the variants that are right on this machine; `times` are ms per image."""
    if manifest.origin.random_weights:
        return "Ship nothing: this bundle has random weights, and only sizes hardware."
    if not usable:
        return "Do not ship this: no variant is shown to be right on this machine."
    best = _fastest(usable, times)
    if times:
        reason = f"the fastest that passed here, at {times[best.name]:.3g} ms per image"
        if best.name != "fp32" and "fp32" in times:
            reason += f", {times['fp32'] / times[best.name]:.1f}× the speed of fp32"
    else:
        reason = "of those that passed, it is expected to be the fastest; `bench` measures that"
    text = f"Ship {best.name}: {reason}. Against PyTorch at export: {best.gate.describe()}."
    if best.schedule and best.openvino:  # other rounding merges other tokens
        text += f" On OpenVINO: {best.openvino.describe()}."
    whole = [variant for variant in usable if not variant.schedule]
    if best.schedule and whole:
        text += f" It trades some accuracy for speed; {_fastest(whole, times).name} trades less."
    return text


def recommend_from_checks(
    manifest: Manifest, checks: Sequence[Check], times: Mapping[str, float] | None = None
) -> str:
    failed = [check for check in checks if check.status == "failed"]
    if whole_bundle := [check.name for check in failed if not check.variant]:
        return f"Do not ship this: it failed the check '{whole_bundle[0]}'."
    passed = {(check.variant, check.backend) for check in checks if check.status == "passed"}
    usable = [
        variant
        for variant in manifest.variants
        if (variant.name, "tensorrt" if variant.device == "cuda" else "onnxruntime") in passed
        and all(check.variant != variant.name for check in failed)
    ]
    return recommend(manifest, usable, times)


def recommend_unmeasured(manifest: Manifest) -> str:
    """For a CPU, unless the bundle is only for GPUs."""
    on_cpu = [variant for variant in manifest.variants if variant.device == "cpu"]
    return recommend(manifest, on_cpu or manifest.variants)


def _fastest(variants: Sequence[Variant], times: Mapping[str, float] | None) -> Variant:
    ranked = sorted(variants, key=lambda variant: variant.device != "cuda")
    if not times:
        return ranked[0]
    least = min(times[variant.name] for variant in ranked)
    return next(variant for variant in ranked if times[variant.name] <= _NOISE * least)

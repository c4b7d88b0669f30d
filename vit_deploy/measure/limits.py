"""The gates: how far each precision may be from PyTorch in FP32."""

from vit_deploy.bundle.parity import Limit, OutputKind

EXACT = Limit(metric="relative_error", value=1e-4)


def gate_limit(variant: str, kind: OutputKind, on_probes: bool) -> Limit:
    """For a variant with all its tokens. The probes are unlike any training set, and so harder."""
    if variant == "fp32":
        return EXACT
    half = variant.startswith("gpu-fp16")
    if kind == "classes":
        return Limit(metric="kl", value=0.001 if half else 0.03 if on_probes else 0.01)
    if kind == "embedding":
        return Limit(metric="worst_cosine", value=0.999 if half else 0.99)
    return Limit(metric="relative_error", value=0.01 if half else 0.05)


def widened(limit: Limit, measured: float, factor: float) -> Limit:
    """`limit`, or `factor` times the distance that was measured, whichever allows more."""
    if limit.is_ceiling:
        return Limit(metric=limit.metric, value=max(limit.value, factor * measured))
    return Limit(metric=limit.metric, value=min(limit.value, 1 - factor * (1 - measured)))

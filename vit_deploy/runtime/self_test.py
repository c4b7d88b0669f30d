"""Run a bundle's probes, to see whether this device gives the answers that the export saw."""

import numpy as np

from vit_deploy.bundle.manifest import PROBE_IMAGE, PROBE_INPUTS, PYTORCH_OUTPUTS, Variant
from vit_deploy.bundle.parity import Floats, compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.runtime.backends import Backend
from vit_deploy.runtime.preprocess import Preprocessor

BATCH_SIZES = (1, 2, 3, 10)


def probe_outputs(bundle: Bundle, backend: Backend, singly: bool = False) -> Floats:
    probes = bundle.array(PROBE_INPUTS)
    batches = np.split(probes, len(probes) if singly else np.cumsum(BATCH_SIZES))
    return np.concatenate([backend.run(batch) for batch in batches if len(batch)])


def probe_references(bundle: Bundle, variant: Variant) -> dict[str, Floats]:
    """The variant's own recorded outputs, and PyTorch's."""
    files = {"self-test": variant.probe_outputs, "against PyTorch": PYTORCH_OUTPUTS}
    return {name: bundle.array(file) for name, file in files.items()}


def self_test_fault(
    bundle: Bundle, variant: Variant, backend: Backend, singly: bool = False
) -> str | None:
    outputs = probe_outputs(bundle, backend, singly)
    for name, reference in probe_references(bundle, variant).items():
        parity = compare(reference, outputs, bundle.manifest.output.kind)
        if not variant.tolerance.holds(parity):
            return f"{name}: {variant.tolerance.describe(parity)}"
    return None


def preprocessing_fault(bundle: Bundle, read: Preprocessor) -> str | None:
    """Decoders and resize kernels may differ by one level in 255, on average."""
    recorded, found = bundle.array(PROBE_INPUTS)[0], read(bundle.path(PROBE_IMAGE))
    if (found.shape, found.dtype) != (recorded.shape, recorded.dtype):
        return f"it gives {found.dtype} {list(found.shape)}, not {list(recorded.shape)}"
    channels = 2 if recorded.dtype == np.uint8 else 0
    recorded, found = (np.moveaxis(a, channels, 2).astype(np.float64) for a in (recorded, found))
    level = np.ptp(recorded) / 255

    def matches(values: Floats) -> bool:
        return bool(np.abs(values - recorded).mean() <= level)

    if matches(found):
        return None
    if matches(found[..., ::-1]):
        return "it swaps the red and blue channels"
    if matches(found + (recorded - found).mean(axis=(0, 1))):
        return "it shifts every pixel alike: its mean is wrong"
    return f"its pixels are {np.abs(found - recorded).mean() / level:.3g} levels off, on average"

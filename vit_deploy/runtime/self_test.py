"""Run a bundle's probes, to see whether this device gives the answers that the export saw."""

import numpy as np

from vit_deploy.bundle.manifest import PROBE_INPUTS, PYTORCH_OUTPUTS, Variant
from vit_deploy.bundle.parity import Parity, compare
from vit_deploy.bundle.reader import Bundle
from vit_deploy.runtime.backends import Backend

BATCH_SIZES = (1, 2, 3, 10)


def self_test(bundle: Bundle, variant: Variant, backend: Backend) -> dict[str, Parity]:
    """The distance to the variant's own recorded outputs, and to PyTorch's."""
    batches = np.split(bundle.array(PROBE_INPUTS), np.cumsum(BATCH_SIZES))
    outputs = np.concatenate([backend.run(batch) for batch in batches if len(batch)])
    references = {"self-test": variant.probe_outputs, "against PyTorch": PYTORCH_OUTPUTS}
    kind = bundle.manifest.output.kind
    return {name: compare(bundle.array(file), outputs, kind) for name, file in references.items()}

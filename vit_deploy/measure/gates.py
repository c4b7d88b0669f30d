"""Judge a variant's outputs against the reference's."""

from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.manifest import Gate
from vit_deploy.bundle.parity import Floats, Limit, OutputKind, compare, cosines

Z95 = NormalDist().inv_cdf(0.975)


def judge(
    reference: Floats,
    outputs: Floats,
    kind: OutputKind,
    limit: Limit,
    images: Literal["built-in probes", "user images"],
    labels: NDArray[Any] | None = None,
) -> Gate:
    parity = compare(reference, outputs, kind)
    fields: dict[str, Any] = {}
    if limit.metric == "agreement":
        fields["interval"] = wilson_interval(limit.measured(parity), len(outputs))
    elif limit.metric == "mean_cosine":
        spread = Z95 * cosines(reference, outputs).std() / np.sqrt(max(len(outputs) - 1, 1))
        fields["interval"] = parity.mean_cosine - spread, min(parity.mean_cosine + spread, 1)
    if labels is not None and kind == "classes":
        fields["top1"] = (outputs.argmax(1) == labels).mean()
        fields["reference_top1"] = (reference.argmax(1) == labels).mean()
    return Gate(images=images, limit=limit, parity=parity, **fields)


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    pull = Z95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    spread = Z95 * (share * (1 - share) / count + pull / (4 * count)) ** 0.5 / (1 + pull)
    return centre - spread, centre + spread

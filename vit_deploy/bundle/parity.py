"""How far one set of outputs is from another, and how far it may be."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.schema import Record

Floats = NDArray[np.floating]
OutputKind = Literal["classes", "multilabel", "regression", "embedding"]
Metric = Literal["relative_error", "kl", "agreement", "worst_cosine", "mean_cosine"]

_METRIC_NAMES = {"kl": "mean KL", "agreement": "top-1 agreement"}


class Parity(Record):
    images: int
    largest_error: float
    relative_error: float
    """The largest error over the largest reference value."""
    worst_cosine: float
    mean_cosine: float
    kl: float | None = None
    agreement: float | None = None
    top5_agreement: float | None = None
    """How often the reference's best class is among the five best."""


class Limit(Record):
    metric: Metric
    value: float

    @property
    def is_ceiling(self) -> bool:
        return self.metric in ("relative_error", "kl")

    def measured(self, parity: Parity) -> float:
        return float(getattr(parity, self.metric))

    def holds(self, parity: Parity) -> bool:
        found = self.measured(parity)
        within = found <= self.value if self.is_ceiling else found >= self.value
        return within and bool(np.isfinite(parity.largest_error))

    def describe(self, parity: Parity) -> str:
        name = _METRIC_NAMES.get(self.metric, self.metric.replace("_", " "))
        if not np.isfinite(parity.largest_error):
            return "the outputs hold NaN or infinity"
        sign, digits = ("≤", 2) if self.is_ceiling else ("≥", 5)
        return f"{name} {self.measured(parity):.{digits}g} (must be {sign} {self.value:.{digits}g})"


def compare(reference: Floats, outputs: Floats, kind: OutputKind) -> Parity:
    """Both are [images, outputs]."""
    reference, outputs = reference.astype(np.float64), outputs.astype(np.float64)
    with np.errstate(all="ignore"):  # NaN must reach the limit, which refuses it
        error = np.abs(outputs - reference).max()
        similarity = cosines(reference, outputs)
        classes = kind == "classes"
        return Parity(
            images=len(reference),
            largest_error=error,
            relative_error=error / max(np.abs(reference).max(), 1e-30),
            worst_cosine=float(similarity.min()),
            mean_cosine=float(similarity.mean()),
            kl=max(float(_kl(reference, outputs).mean()), 0.0) if classes else None,
            agreement=(reference.argmax(1) == outputs.argmax(1)).mean() if classes else None,
            top5_agreement=(_rank(reference.argmax(1), outputs) < 5).mean() if classes else None,
        )


def cosines(reference: Floats, outputs: Floats) -> Floats:
    lengths = np.linalg.norm(reference, axis=1) * np.linalg.norm(outputs, axis=1)
    return (reference * outputs).sum(axis=1) / np.maximum(lengths, 1e-30)


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _rank(classes: NDArray[np.integer], logits: Floats) -> NDArray[np.integer]:
    """Last if the logits are NaN."""
    return (~(logits <= np.take_along_axis(logits, classes[:, None], 1))).sum(axis=1)


def _kl(reference: Floats, outputs: Floats) -> Floats:
    expected = log_softmax(reference)
    return (np.exp(expected) * (expected - log_softmax(outputs))).sum(axis=1)

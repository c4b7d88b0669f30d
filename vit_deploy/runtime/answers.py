"""From a model's raw outputs to what users read."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from vit_deploy.bundle.parity import Floats, OutputKind, log_softmax
from vit_deploy.runtime.files import printable


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


Answer = list[Prediction] | Floats
"""The predictions for one image, or its vector if the model is an embedding model."""


@dataclass(frozen=True)
class Row:
    """One file's answer, or the reason that it has none."""

    file: str
    answer: Answer | None = None
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        if self.answer is None:
            return {"file": self.file, "error": self.error}
        if isinstance(self.answer, list):
            return {"file": self.file, "predictions": [asdict(each) for each in self.answer]}
        return {"file": self.file, "embedding": self.answer.tolist()}

    def describe(self) -> str:
        if isinstance(self.answer, list):
            lines = [f"{each.score:8.3f}  {each.label}" for each in self.answer]
        elif self.answer is None:
            lines = [str(self.error)]
        else:
            lines = [" ".join(f"{value:.5g}" for value in self.answer)]
        return printable("\n".join([self.file, *lines]))


def interpret(outputs: Floats, kind: OutputKind, labels: list[str] | None, top_k: int) -> Answer:
    if kind == "embedding":
        return outputs
    scores = outputs.astype(np.float64)
    if kind == "regression":  # values are not ranked
        order = np.arange(len(scores))
    else:
        order = np.argsort(-scores, kind="stable")[:top_k]
        scores = np.exp(log_softmax(scores) if kind == "classes" else -np.logaddexp(0, -scores))
    return [Prediction(int(i), labels[i] if labels else str(i), float(scores[i])) for i in order]

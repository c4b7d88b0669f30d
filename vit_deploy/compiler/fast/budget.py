"""The user's budget, and a steady estimate of how much of it a model spends."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vit_deploy.bundle.parity import Floats, Limit, OutputKind, cosines
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.errors import InputError
from vit_deploy.measure.gates import Z95

Indices = NDArray[np.intp]

_LEAST_HELD_OUT = 32
_ESTIMATE_ERROR = 0.2  # of `Budget.noise`, relative, on this many images or more:
_ENOUGH_TO_ESTIMATE = 325
_NINETY_NINE_IN_100 = 2.326  # standard deviations, on one side
_RIVALS = 100
_GROUPS = 4
_UNSURE_PER_CHANGE = 4  # with 7% of answers changed, 95% of them are in the least sure quarter
_MISSED = 1.15  # trained models change more answers with their own errors than with borrowed ones
_COSINE_RESERVE = 0.8


def budget_limit(options: ExportOptions, kind: OutputKind) -> Limit | None:
    if options.min_agreement and kind == "classes":
        return Limit(metric="agreement", value=options.min_agreement)
    if options.min_cosine and kind == "embedding":
        return Limit(metric="mean_cosine", value=options.min_cosine)
    if options.has_budget:
        raise InputError(
            f"This model's outputs are of the kind '{kind}'. --min-agreement is for classes and "
            "--min-cosine for embeddings; other kinds have no -fast variants."
        )
    return None


def least_held_out(limit: Limit) -> int:
    """With fewer images, even a perfect score's 95% interval would reach below the budget."""
    needed = Z95**2 * limit.value / (1 - limit.value) if limit.metric == "agreement" else 0
    return max(math.ceil(needed), _LEAST_HELD_OUT)


@dataclass(frozen=True)
class Budget:
    """Noise is in proportion to the outputs' error, so independent causes add as squares."""

    limit: Limit
    held_out: int

    @property
    def allowed_noise(self) -> float:
        """Less than the budget, so that it holds on the held-out images and on new ones."""
        slack = 1 - self.limit.value
        if self.limit.metric == "mean_cosine":
            return math.sqrt(_COSINE_RESERVE * slack)
        shares = np.linspace(0, slack, 1000)
        # The search has as many images as are held out.
        error = _ESTIMATE_ERROR * math.sqrt(max(_ENOUGH_TO_ESTIMATE / self.held_out, 1))
        variance = shares * (1 - shares) / self.held_out + (error * shares) ** 2
        unlucky = shares + _NINETY_NINE_IN_100 * np.sqrt(variance)
        return float(shares[unlucky <= slack].max())

    def noise(self, reference: Floats, outputs: Floats, scored: Indices | None = None) -> float:
        """`scored` names the images that `outputs` are for, if some were not run."""
        scored = np.arange(len(reference)) if scored is None else scored
        if self.limit.metric == "mean_cosine":
            return math.sqrt(max(1 - float(cosines(reference[scored], outputs).mean()), 0))
        return _changed_share(reference, outputs, scored)

    def most_telling(self, reference: Floats) -> Indices:
        """The images that are worth running for `noise`: sure ones seldom change their answer."""
        if self.limit.metric == "mean_cosine":
            return np.arange(len(reference))
        groups = math.ceil(_GROUPS * _UNSURE_PER_CHANGE * (1 - self.limit.value))
        return np.concatenate(_by_sureness(reference)[:groups])

    def expected(self, noise: float) -> float:
        """The budget's own metric at this much noise."""
        return 1 - (noise**2 if self.limit.metric == "mean_cosine" else noise)


def _by_sureness(reference: Floats) -> list[Indices]:
    """Groups of images, from the least sure."""
    second, first = np.sort(reference, axis=1)[:, -2:].T
    return [group for group in np.array_split(np.argsort(first - second), _GROUPS) if len(group)]


def _changed_share(reference: Floats, outputs: Floats, scored: Indices) -> float:
    """Counting changed answers is too coarse: a hundred images have three.

    So each image's errors are also tried on all that are about as sure of their answer, rank for
    rank. Those of surer images will not do: they are smaller, and fewer rivals gain from them.
    """
    rivals = np.argsort(-reference, axis=1)[:, :_RIVALS]
    logits = np.take_along_axis(reference, rivals, 1)
    errors = np.take_along_axis(outputs - reference[scored], rivals[scored], 1)
    changed = []
    for group in _by_sureness(reference):
        alike = np.isin(scored, group)
        borrowed = errors[alike] if alike.any() else errors
        changed.append(((logits[group] + borrowed[:, None]).argmax(2) > 0).mean(0))
    return min(_MISSED * float(np.concatenate(changed).mean()), 1)

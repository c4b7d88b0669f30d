"""Predict how far a schedule will be from the reference once it is repaired and quantized."""

import math
from dataclasses import dataclass

import numpy as np

from vit_deploy.bundle.parity import Floats
from vit_deploy.compiler.fast.frontier import Option
from vit_deploy.compiler.graphs import Graphs

# Of the distance before it. Fewer tokens average out less rounding, which takes some gain back.
USUAL_REPAIR = 0.9
_LEAST = 1e-12


@dataclass(frozen=True)
class Trial:
    option: Option
    graphs: Graphs
    outputs: Floats
    distance: float
    """The root of its typical divergence from the reference."""


@dataclass
class Forecast:
    unrepaired: list[Trial]
    floor: float
    """The distance of the quantized model with nothing taken out."""
    gain: float = USUAL_REPAIR

    def shipped(self, option: Option) -> float:
        return math.hypot(self.gain * self._before_repair(option), self.floor)

    def learn(self, shipped: Trial) -> None:
        own = math.sqrt(max(shipped.distance**2 - self.floor**2, 0))
        self.gain = own / self._before_repair(shipped.option)

    def _before_repair(self, option: Option) -> float:
        """It is about in proportion to the root of harm; nearby trials say by what factor."""
        harms = np.maximum([trial.option.harm for trial in self.unrepaired], _LEAST)
        own = max(option.harm, _LEAST)
        nearness = 1 / (1 + np.log(harms / own) ** 2) ** 2
        factors = np.array([trial.distance for trial in self.unrepaired]) / np.sqrt(harms)
        return float(np.average(factors, weights=nearness) * math.sqrt(own))

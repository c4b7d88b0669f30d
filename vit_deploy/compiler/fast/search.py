"""Choose a schedule for a budget, and repair the model for it."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from vit_deploy import progress
from vit_deploy.bundle.manifest import Candidate, Schedule
from vit_deploy.bundle.parity import Floats, OutputKind, compare
from vit_deploy.compiler.fast.budget import Budget
from vit_deploy.compiler.fast.frontier import Option, frontier
from vit_deploy.compiler.fast.harm import measure_harm
from vit_deploy.compiler.fast.levers import learn_levers
from vit_deploy.compiler.fast.refit import refit
from vit_deploy.compiler.fast.repair import repair
from vit_deploy.compiler.fast.timing import Timing, measure_timing
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.compiler.objective import divergence, typical
from vit_deploy.compiler.samples import Samples, run_model
from vit_deploy.model import ViT

# The search scores the schedules nearest to these shares of the full model's time.
_TIME_SHARES = (0.85, 0.7, 0.6, 0.52, 0.45, 0.38, 0.3, 0.22)
_USUAL_REPAIR = 0.82  # of the noise before it
_WORTH_ANOTHER_REPAIR = 0.88  # of the time of the schedule in hand
_WITHIN_THE_ESTIMATE = 1.1  # of the aim, which allows for the estimate's own error
_MOST_REPAIRS = 2
_LEAST = 1e-12


@dataclass(frozen=True)
class Trial:
    option: Option
    model: ViT
    outputs: Floats
    distance: float
    """The root of its typical divergence from the reference."""


@dataclass(frozen=True)
class Found:
    model: ViT | None
    """None if no schedule is expected to meet the budget."""
    schedule: Schedule
    candidates: list[Candidate]


class Search:
    """Learns on `train` and scores on `tune`. It is never shown the held-out images."""

    def __init__(
        self, graphs: Graphs, train: Samples, tune: Samples, kind: OutputKind, seed: int
    ) -> None:
        self.graphs, self.train, self.tune, self.kind, self.seed = graphs, train, tune, kind, seed
        with progress.step("Learning which tokens, neurons and directions matter"):
            inputs = torch.from_numpy(train.inputs)
            self.levers = learn_levers(graphs.model, inputs, kind, seed)

    def pinned(self, schedule: Schedule) -> Found:
        return Found(self._repaired(schedule), schedule, [])

    def fastest(self, budget: Budget, quantization_noise: float) -> Found:
        with progress.step("Timing the stages of a block"):
            timing = measure_timing(self.graphs, self.levers.describers)
        with progress.step("Searching schedules"):
            harm = measure_harm(self.levers, self.tune, self.kind)
            options = [o for o in frontier(harm, timing) if o.latency_ms < timing.of(Schedule())]
            if not options:
                return Found(None, Schedule(), [])
            room = math.sqrt(max(budget.allowed_noise**2 - quantization_noise**2, 0))
            trials = self._survey(options, timing, budget, room)
            rate = self._noise_for_distance(trials, budget, room)
        best, gain = self._settle(options, trials, room / rate)

        def candidate(trial: Trial, distance: float) -> Candidate:
            return Candidate(
                schedule=trial.option.schedule,
                latency_ms=trial.option.latency_ms,
                speedup=timing.of(Schedule()) / trial.option.latency_ms,
                parity=compare(self.tune.reference, trial.outputs, self.kind),
                expected=budget.expected(math.hypot(rate * distance, quantization_noise)),
                chosen=trial is best,
            )

        candidates = [
            candidate(t, gain * _distance(trials, t.option))
            for t in trials
            if not best or t.option != best.option
        ]
        if best is None:
            return Found(None, Schedule(), candidates)
        candidates.append(candidate(best, best.distance))
        return Found(best.model, best.option.schedule, sorted(candidates, key=lambda c: c.speedup))

    def _survey(
        self, options: list[Option], timing: Timing, budget: Budget, room: float
    ) -> list[Trial]:
        """Score ever faster schedules, unrepaired, until one is well past the budget."""
        trials: list[Trial] = []
        for share in progress.track(_TIME_SHARES, "scoring schedules"):
            option = min(options, key=lambda o: abs(o.latency_ms - share * timing.of(Schedule())))
            if all(option != trial.option for trial in trials):
                trials.append(self._trial(option, self.levers.pull(option.schedule)))
            if self._noise(trials[-1], budget) > 2 * room:
                break
        return trials

    def _noise_for_distance(self, trials: list[Trial], budget: Budget, room: float) -> float:
        """Noise is far less steady than distance, so it is measured on every image there is.

        Those for training count too: a schedule that is not repaired has hardly learned them.
        """
        # Past the budget, noise levels off while distance still grows.
        within = [t for t in trials if _USUAL_REPAIR * self._noise(t, budget) <= room]
        nearest = within[-1] if within else trials[0]
        noise = budget.noise(
            np.concatenate([self.tune.reference, self.train.reference]),
            np.concatenate([nearest.outputs, run_model(nearest.model, self.train.inputs)]),
        )
        return max(noise / _distance(trials, nearest.option), _LEAST)

    def _settle(
        self, options: list[Option], trials: list[Trial], reach: float
    ) -> tuple[Trial | None, float]:
        """Repair the fastest schedule that should be within `reach`; choose again if far off."""
        best, gain, tried = None, _USUAL_REPAIR, []
        for attempt in range(_MOST_REPAIRS):
            fitting = [o for o in options if gain * _distance(trials, o) <= reach]
            if not fitting or fitting[-1] in tried:
                break
            option = fitting[-1]
            if best and option.latency_ms > _WORTH_ANOTHER_REPAIR * best.option.latency_ms:
                break
            tried.append(option)
            trial = self._trial(option, self._repaired(option.schedule))
            gain = trial.distance / _distance(trials, option)
            fits = trial.distance <= _WITHIN_THE_ESTIMATE * reach
            if fits or (best is None and attempt == _MOST_REPAIRS - 1):
                best = trial
        return best, gain

    def _repaired(self, schedule: Schedule) -> ViT:
        with progress.step(f"Repairing for {schedule.describe()}"):
            thinned = refit(self.levers, schedule, torch.from_numpy(self.train.inputs), self.seed)
            reduced = thinned.merging(schedule.tokens, self.levers.describers)
            first = min(schedule.tokens or [max(filter(schedule.sizes, self.levers.cuts))])
            return repair(reduced, first, self.train, self.kind, self.seed)

    def _noise(self, trial: Trial, budget: Budget) -> float:
        return budget.noise(self.tune.reference, trial.outputs)

    def _trial(self, option: Option, model: ViT) -> Trial:
        outputs = run_model(model, self.tune.inputs, "scoring")
        reference = torch.from_numpy(self.tune.reference)
        harm = typical(divergence(reference, torch.from_numpy(outputs), self.kind))
        return Trial(option, model, outputs, max(math.sqrt(harm), _LEAST))


def _distance(trials: list[Trial], option: Option) -> float:
    """It is about in proportion to the root of harm; nearby trials say by what factor."""
    harms, own = (
        np.maximum([trial.option.harm for trial in trials], _LEAST),
        max(option.harm, _LEAST),
    )
    nearness = 1 / (1 + np.log(harms / own) ** 2) ** 2
    factors = np.array([trial.distance for trial in trials]) / np.sqrt(harms)
    return float(np.average(factors, weights=nearness) * math.sqrt(own))

"""Choose a schedule for a budget, and repair the model for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from vit_deploy import progress
from vit_deploy.bundle.manifest import Candidate, Schedule
from vit_deploy.bundle.parity import Floats, OutputKind, compare
from vit_deploy.compiler.fast.budget import Budget
from vit_deploy.compiler.fast.forecast import USUAL_REPAIR, Forecast, Trial
from vit_deploy.compiler.fast.frontier import Option, frontier
from vit_deploy.compiler.fast.harm import measure_harm
from vit_deploy.compiler.fast.levers import learn_levers
from vit_deploy.compiler.fast.refit import refit
from vit_deploy.compiler.fast.repair import repair
from vit_deploy.compiler.fast.timing import Timing, measure_timing
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.compiler.objective import divergence, typical
from vit_deploy.compiler.samples import Array, Samples, run_model

# The search scores the schedules nearest to these shares of the full model's time.
_TIME_SHARES = (0.8, 0.64, 0.53, 0.45, 0.38, 0.3, 0.22)
_WORTH_ANOTHER_REPAIR = 0.88  # of the time of the schedule in hand
_WITHIN_THE_ESTIMATE = 1.1  # of the aim, which allows for the estimate's own error
_MOST_REPAIRS = 2
_MOST_POOLED = 3
_LEAST = 1e-12


Deploy = Callable[[Graphs, Array], Floats]
"""Gives a model's outputs at the precision in which it will ship."""


@dataclass(frozen=True)
class Found:
    graphs: Graphs | None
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

    def fastest(self, budget: Budget, deploy: Deploy) -> Found:
        with progress.step("Timing the stages of a block"):
            timing = measure_timing(self.graphs, self.levers.describers)
        with progress.step("Searching schedules"):
            harm = measure_harm(self.levers, self.tune, self.kind)
            options = [o for o in frontier(harm, timing) if o.latency_ms < timing.of(Schedule())]
            if not options:
                return Found(None, Schedule(), [])
            trials = self._survey(options, timing, budget)
            rate = self._noise_for_distance(trials, budget)
            floor = self._distance(deploy(self.graphs, self.tune.inputs))
        forecast = Forecast(trials, floor)
        best = self._settle(options, forecast, budget.allowed_noise / rate, deploy)

        def candidate(trial: Trial) -> Candidate:
            distance = trial.distance if trial is best else forecast.shipped(trial.option)
            return Candidate(
                schedule=trial.option.schedule,
                latency_ms=trial.option.latency_ms,
                speedup=timing.of(Schedule()) / trial.option.latency_ms,
                parity=compare(self.tune.reference, trial.outputs, self.kind),
                expected=budget.expected(rate * distance),
                chosen=trial is best,
            )

        if best is None:
            return Found(None, Schedule(), [candidate(trial) for trial in trials])
        weighed = [best, *(trial for trial in trials if trial.option != best.option)]
        candidates = sorted(map(candidate, weighed), key=lambda each: each.speedup)
        return Found(best.graphs, best.option.schedule, candidates)

    def _survey(self, options: list[Option], timing: Timing, budget: Budget) -> list[Trial]:
        """Score ever faster schedules, unrepaired, until one is well past the budget."""
        trials: list[Trial] = []
        for share in progress.track(_TIME_SHARES, "scoring schedules"):
            option = min(options, key=lambda o: abs(o.latency_ms - share * timing.of(Schedule())))
            if all(option != trial.option for trial in trials):
                model = self.levers.pull(option.schedule)
                outputs = run_model(model, self.tune.inputs, "scoring")
                trials.append(self._trial(option, self.graphs.of(model), outputs))
            if self._spent(trials[-1], budget) > 2:
                break
        return trials

    def _noise_for_distance(self, trials: list[Trial], budget: Budget) -> float:
        """Noise is far less steady than distance, so it is measured on more images and trials.

        Those for training count too: a schedule that is not repaired has hardly learned them.
        """
        reference = np.concatenate([self.tune.reference, self.train.reference])
        tuned = len(self.tune)
        scored = np.union1d(np.arange(tuned), budget.most_telling(reference))
        inputs = self.train.inputs[scored[tuned:] - tuned]
        # Together they cost about one pass over the images.
        count = min(round(len(self.train) / max(len(inputs), 1)), _MOST_POOLED)
        pooled, noise = self._nearest_first(trials, budget)[:count], 0.0
        for trial in pooled:
            more = [run_model(trial.graphs.model, inputs)] if len(inputs) else []
            noise += budget.noise(reference, np.concatenate([trial.outputs, *more]), scored)
        return max(noise / sum(trial.distance for trial in pooled), _LEAST)

    def _nearest_first(self, trials: list[Trial], budget: Budget) -> list[Trial]:
        """Only near the budget is noise in proportion: look-alike images change together.

        Ranking each trial by its own noise would favour a harsh one that was lucky.
        """
        spent = sum(self._spent(trial, budget) for trial in trials)
        rate = max(USUAL_REPAIR * spent / sum(trial.distance for trial in trials), _LEAST)
        return sorted(trials, key=lambda trial: abs(math.log(rate * trial.distance)))

    def _settle(
        self, options: list[Option], forecast: Forecast, reach: float, deploy: Deploy
    ) -> Trial | None:
        """Repair the fastest schedule that should be within `reach`; choose again if far off."""
        best, tried = None, []
        for attempt in range(_MOST_REPAIRS):
            fitting = [option for option in options if forecast.shipped(option) <= reach]
            if not fitting or fitting[-1] in tried:
                break
            option = fitting[-1]
            if best and option.latency_ms > _WORTH_ANOTHER_REPAIR * best.option.latency_ms:
                break
            tried.append(option)
            graphs = self._repaired(option.schedule)
            trial = self._trial(option, graphs, deploy(graphs, self.tune.inputs))
            forecast.learn(trial)
            fits = trial.distance <= _WITHIN_THE_ESTIMATE * reach
            if fits or (best is None and attempt == _MOST_REPAIRS - 1):
                best = trial
        return best

    def _repaired(self, schedule: Schedule) -> Graphs:
        with progress.step(f"Repairing for {schedule.describe()}"):
            thinned = refit(self.levers, schedule, torch.from_numpy(self.train.inputs), self.seed)
            reduced = thinned.merging(schedule.tokens, self.levers.describers)
            first = min(schedule.tokens or [max(filter(schedule.sizes, self.levers.cuts))])
            return self.graphs.of(repair(reduced, first, self.train, self.kind, self.seed))

    def _trial(self, option: Option, graphs: Graphs, outputs: Floats) -> Trial:
        return Trial(option, graphs, outputs, self._distance(outputs))

    def _spent(self, trial: Trial, budget: Budget) -> float:
        """The share of the allowed noise."""
        return budget.noise(self.tune.reference, trial.outputs) / max(budget.allowed_noise, _LEAST)

    def _distance(self, outputs: Floats) -> float:
        reference = torch.from_numpy(self.tune.reference)
        harm = typical(divergence(reference, torch.from_numpy(outputs), self.kind))
        return max(math.sqrt(harm), _LEAST)

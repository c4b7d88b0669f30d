"""Choose a schedule for a budget, and repair the model for it."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from vit_deploy import progress
from vit_deploy.bundle.manifest import Candidate, Schedule
from vit_deploy.bundle.parity import OutputKind, Parity, compare
from vit_deploy.compiler.fast.budget import Budget
from vit_deploy.compiler.fast.frontier import Option, frontier
from vit_deploy.compiler.fast.harm import measure_harm
from vit_deploy.compiler.fast.levers import learn_levers
from vit_deploy.compiler.fast.repair import repair
from vit_deploy.compiler.fast.timing import Timing, measure_timing
from vit_deploy.compiler.graphs import Graphs
from vit_deploy.compiler.samples import Samples, run_model
from vit_deploy.model import ViT

# The search scores the schedules nearest to these shares of the full model's time.
_TIME_SHARES = (0.85, 0.7, 0.6, 0.52, 0.45, 0.38, 0.3, 0.22)
_USUAL_REPAIR = 0.8  # of the noise before it
_WORTH_ANOTHER_REPAIR = 0.92  # of the time of the schedule in hand
_MOST_REPAIRS = 2


@dataclass(frozen=True)
class Trial:
    option: Option
    model: ViT
    parity: Parity
    noise: float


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
        with progress.step("Learning which tokens and neurons matter"):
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
            room = math.sqrt(max(budget.allowed_noise**2 - quantization_noise**2, 0))
            trials = self._survey(options, timing, budget, room)
        best, gain = self._settle(options, trials, budget, room)

        def candidate(trial: Trial, noise: float) -> Candidate:
            return Candidate(
                schedule=trial.option.schedule,
                latency_ms=trial.option.latency_ms,
                speedup=timing.of(Schedule()) / trial.option.latency_ms,
                parity=trial.parity,
                expected=budget.expected(math.hypot(noise, quantization_noise)),
                chosen=trial is best,
            )

        candidates = [
            candidate(t, t.noise * gain) for t in trials if not best or t.option != best.option
        ]
        if best is None:
            return Found(None, Schedule(), candidates)
        candidates.append(candidate(best, best.noise))
        return Found(best.model, best.option.schedule, sorted(candidates, key=lambda c: c.speedup))

    def _survey(
        self, options: list[Option], timing: Timing, budget: Budget, room: float
    ) -> list[Trial]:
        """Score ever faster schedules, unrepaired, until one is well past the budget."""
        trials: list[Trial] = []
        for share in progress.track(_TIME_SHARES if options else (), "scoring schedules"):
            option = min(options, key=lambda o: abs(o.latency_ms - share * timing.of(Schedule())))
            if all(option != trial.option for trial in trials):
                model = self.levers.pull(option.schedule)
                trials.append(self._trial(option, model, budget))
            if trials[-1].noise > 2 * room:
                break
        return trials

    def _settle(
        self, options: list[Option], trials: list[Trial], budget: Budget, room: float
    ) -> tuple[Trial | None, float]:
        """Repair the fastest schedule that should fit, and choose again from what repair gained."""
        best, gain, tried = None, _USUAL_REPAIR, []
        for attempt in range(_MOST_REPAIRS):
            fitting = [o for o in options if room > 0 and gain * _smoothed_noise(trials, o) <= room]
            if not fitting or fitting[-1] in tried:
                break
            option = fitting[-1]
            if best and option.latency_ms > _WORTH_ANOTHER_REPAIR * best.option.latency_ms:
                break
            tried.append(option)
            trial = self._trial(option, self._repaired(option.schedule), budget)
            gain = trial.noise / max(_smoothed_noise(trials, option), 1e-9)
            # A tenth over is within the estimate's own error, which the aim allows for.
            if trial.noise <= 1.1 * room or (best is None and attempt == _MOST_REPAIRS - 1):
                best = trial
        return best, gain

    def _repaired(self, schedule: Schedule) -> ViT:
        with progress.step(f"Repairing for {schedule.describe()}"):
            first = min([*schedule.tokens, *schedule.neurons])
            return repair(self.levers.pull(schedule), first, self.train, self.kind, self.seed)

    def _trial(self, option: Option, model: ViT, budget: Budget) -> Trial:
        outputs, reference = run_model(model, self.tune.inputs, "scoring"), self.tune.reference
        parity = compare(reference, outputs, self.kind)
        return Trial(option, model, parity, budget.noise(reference, outputs))


def _smoothed_noise(trials: list[Trial], option: Option) -> float:
    """Noise is about in proportion to the root of harm; nearby trials say by what factor."""
    harms = np.array([max(trial.option.harm, 1e-12) for trial in trials])
    nearness = 1 / (1 + np.log(harms / max(option.harm, 1e-12)) ** 2) ** 2
    factors = np.array([trial.noise for trial in trials]) / np.sqrt(harms)
    return float(np.average(factors, weights=nearness) * math.sqrt(option.harm))

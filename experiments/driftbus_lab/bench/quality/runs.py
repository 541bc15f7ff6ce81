"""Running one scenario over several seeds, and keeping only the figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import joblib

from driftbus_lab.feddrift.metric import frozen
from driftbus_lab.feddrift.steps import run_feddrift
from driftbus_lab.scenarios import Scenario
from driftbus_lab.scoring import Scores
from driftbus_lab.scoring.prediction import mean_error
from driftbus_lab.scoring.versions import final_versions, score_versions
from driftbus_lab.trial import Trial

WINDOW = 1000
"""An alarm is a hit only within this many samples of its drift."""

T = TypeVar("T")


class Run(NamedTuple):
    """`weakest` is the lowest accuracy of a final cluster model on unseen data of its concept."""

    scores: Scores
    founded: int
    weakest: float | None


class Duel(NamedTuple):
    """Accuracy after the first step: as served, and of models frozen at each step's end."""

    guarded_served: float
    guarded_frozen: float
    feddrift: float


class Runs(list[Run]):
    """One run per seed."""

    def mean(self, figure: str) -> float:
        """Of a field of `Scores` or of its detection. Runs in which it is undefined are left out.

        If all are, it is NaN, which meets no target.
        """
        owners = (r.scores if hasattr(r.scores, figure) else r.scores.detection for r in self)
        values = [value for owner in owners if (value := getattr(owner, figure)) is not None]
        return fmean(values) if values else math.nan

    def total(self, figure: str) -> int:
        return round(self.mean(figure) * len(self))


@dataclass(frozen=True)
class Runner:
    seeds: Sequence[int]
    learner: str
    jobs: int | None

    def runs(self, scenario: Scenario, **choices: Any) -> Runs:
        return Runs(self._each(_run, scenario, **choices))

    def duels(self, scenario: Scenario) -> Duel:
        duels = self._each(_duel, scenario)
        return Duel(*map(fmean, zip(*duels, strict=True)))

    def _each(self, function: Callable[[Trial], T], scenario: Scenario, **choices: Any) -> list[T]:
        base = Trial(scenario, policy="guarded", learner=self.learner, window=WINDOW)
        trials = (replace(base, seed=seed, **choices) for seed in self.seeds)
        with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
            calls = (joblib.delayed(function)(trial) for trial in trials)
            return list(joblib.Parallel(self.jobs or joblib.cpu_count())(calls))


def _run(trial: Trial) -> Run:
    outcome = trial.run()
    scores, record = outcome.scores(), outcome.record
    final = final_versions(record.versions, record.clusters)
    accuracies = [
        version.scores[concept]
        for version in score_versions(final, outcome.plan.spec, outcome.truth.unseen)
        if (concept := scores.by_cluster[version.cluster].concept)
    ]
    founded = sum(event["type"] == "founded" and bool(event["device"]) for event in record.events)
    return Run(scores, founded, min(accuracies, default=None))


def _duel(trial: Trial) -> Duel:
    outcome, settings = trial.run(), trial.scenario.feddrift
    plan, record, step = outcome.plan, outcome.record, settings.step
    each = record.traces, frozen(plan, record, step), run_feddrift(plan, settings)
    return Duel(*(1 - mean_error(traces.values(), plan.spec.data.task, step) for traces in each))

"""The parts of `bench quality`: their scenarios, their targets, and the lines that they print."""

import math
from statistics import fmean
from typing import get_args

import click

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.quality.runs import Runner, Runs
from driftbus_lab.bench.quality.unseen import random_scenario
from driftbus_lab.scenarios import Scenario, load_scenario
from driftbus_shared.spec import GuardedPart, GuardedSpec, Task

# The longest mean delay, and the share by which the error must be lower than `retrain`'s.
_EXPERIMENTS = {
    "sine1-abrupt": (8, 0.2),
    "sine2-recurring": (8, 0.2),
    "sine2-gradual": (95, 0.05),
    "circles": (40, 0.2),
    "mixed": (12, 0.2),
}
_NOISE = 0.1
_UNSEEN: tuple[tuple[Task, int], ...] = (
    ("binary", 3),
    ("binary", 12),
    ("multiclass", 6),
    ("regression", 2),
    ("regression", 10),
)
_ABLATED = ("sine2-gradual", "circles")


class Bench:
    def __init__(self, runner: Runner, card: Scorecard) -> None:
        self._runner, self._card = runner, card
        self._title = ""

    def experiments(self) -> None:
        for name, (delay, gain) in _EXPERIMENTS.items():
            scenario = self._begin(load_scenario(name))
            runs = self._runner.runs(scenario)
            self._tracks(runs, recall=0.98, precision=0.95, poisoning=0.001)
            mean = runs.mean("delay")
            self._add("mean delay", f"{mean:.1f}", f"<= {delay}", mean <= delay)
            error = runs.mean("error")
            self._add("error", f"{error:.2%}")
            for policy, lower in (("retrain", gain), ("global", 0), ("local", 0)):
                detector = "mddm-g" if policy == "retrain" else None
                other = self._runner.runs(scenario, policy=policy, detector=detector).mean("error")
                target = f"guarded {lower:.0%} lower" if lower else "guarded lower"
                self._add(f"error of {policy}", f"{other:.2%}", target, error < (1 - lower) * other)
            weakest = fmean(run.weakest or 0 for run in runs)
            self._add("weakest cluster model", f"{weakest:.3f}", ">= 0.97", weakest >= 0.97)

    def noise(self) -> None:
        for name in _EXPERIMENTS:
            runs = self._runner.runs(self._begin(load_scenario(name), _NOISE), noise=_NOISE)
            self._tracks(runs, recall=0.95, precision=0.9, poisoning=0.01)
            self._add("mean delay", f"{runs.mean('delay'):.1f}")

    def stationary(self) -> None:
        for noise in (0.0, _NOISE):
            runs = self._runner.runs(self._begin(load_scenario("stationary"), noise), noise=noise)
            alarms, rows = runs.total("alarms"), runs.total("rows")
            measured, met = f"{alarms} in {rows:,}", alarms <= rows / 100_000
            self._add("false alarms", measured, "<= 1 in 100,000", met)
            self._ends_with_one_cluster(runs)

    def tasks(self) -> None:
        for name in ("multiclass", "regression"):
            self._new_task(load_scenario(name))

    def unseen(self) -> None:
        for task, inputs in _UNSEEN:
            self._new_task(random_scenario(task, inputs, self._runner.seeds[0]))

    def feddrift(self) -> None:
        for name in ("feddrift-sine", "feddrift-circle", "feddrift-sea"):
            served, frozen, theirs = self._runner.duels(self._begin(load_scenario(name)))
            self._add("FedDrift, by either measure", f"{theirs:.2%}")
            self._add("prequential accuracy", f"{served:.2%}", "above FedDrift", served > theirs)
            self._add("frozen for each step", f"{frozen:.2%}")

    def simultaneous(self) -> None:
        runs = self._runner.runs(self._begin(load_scenario("simultaneous")), transport="mqtt")
        self._count("one new cluster, over MQTT", [run.founded == 1 for run in runs], 1.0)

    def virtual(self) -> None:
        runs = self._runner.runs(self._begin(load_scenario("virtual-drift")))
        self._ends_with_one_cluster(runs)
        self._add("alarms", f"{runs.mean('alarms'):.1f}")

    def ablation(self) -> None:
        for name in _ABLATED:
            scenario = self._begin(load_scenario(name))
            for without in ((), *((switch,) for switch in get_args(GuardedPart))):
                guarded = GuardedSpec.model_validate({"without": without})
                policy = scenario.policy.model_copy(update={"guarded": guarded})
                runs = self._runner.runs(scenario.model_copy(update={"policy": policy}))
                figures = (
                    f"error {runs.mean('error'):.2%}, recall {runs.mean('recall'):.2f}, "
                    f"precision {runs.mean('precision'):.2f}, delay {runs.mean('delay'):.0f}, "
                    f"poisoning {runs.mean('poisoning'):.3%}, clusters {runs.mean('clusters'):.1f}"
                )
                click.echo(f"      {'without ' + without[0] if without else 'whole':<20} {figures}")

    def _new_task(self, scenario: Scenario) -> None:
        runs = self._runner.runs(self._begin(scenario))
        self._tracks(runs, recall=0.95, precision=0.9, poisoning=0.005)
        self._add("mean delay", f"{runs.mean('delay'):.1f}")

    def _tracks(self, runs: Runs, recall: float, precision: float, poisoning: float) -> None:
        for figure, least in (("recall", recall), ("precision", precision), ("participation", 0.8)):
            mean = runs.mean(figure)
            self._add(figure, f"{mean:.3f}", f">= {least}", mean >= least)
        mean = runs.mean("poisoning")
        self._add("poisoning", f"{mean:.3%}", f"<= {poisoning:.1%}", mean <= poisoning)
        each = [bool(run.scores.one_cluster_per_concept) for run in runs]
        self._count("one cluster per concept", each, 0.8)

    def _ends_with_one_cluster(self, runs: Runs) -> None:
        self._count("one cluster at the end", [run.scores.clusters == 1 for run in runs], 1.0)

    def _count(self, name: str, held: list[bool], share: float) -> None:
        needed = math.ceil(share * len(held))
        self._add(name, f"{sum(held)} of {len(held)}", f">= {needed} seeds", sum(held) >= needed)

    def _begin(self, scenario: Scenario, noise: float = 0.0) -> Scenario:
        self._title = scenario.name + (f", {noise:.0%} noise" if noise else "")
        click.echo()
        return scenario

    def _add(self, name: str, measured: str, target: str = "", met: bool | None = None) -> None:
        self._card.add(f"{self._title}: {name}", measured, target, met)

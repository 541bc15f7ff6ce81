"""One run of one scenario, as `run`, `demo` and `sweep` all do it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from driftbus_agent.policies import Membership
from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_lab.run_folder import write_run
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scenarios import Scenario, build
from driftbus_lab.scenarios.building import fleet_spec
from driftbus_lab.scoring import Scores, score
from driftbus_lab.scoring.costs import DeviceCosts
from driftbus_lab.timing import TimedRetrain
from driftbus_lab.truth import Truth
from driftbus_shared.spec import FleetSpec


@dataclass(frozen=True)
class Trial:
    """The choices are those of `build`. An alarm is a hit only within `window` of its drift."""

    scenario: Scenario
    seed: int = 0
    policy: str | None = None
    detector: str | None = None
    hidden: tuple[int, ...] | None = None
    learner: str = "auto"
    noise: float | None = None
    thesis: bool = False
    transport: Literal["mqtt", "memory"] = "memory"
    window: int | None = None

    @property
    def _choices(self) -> dict[str, Any]:
        """Those that decide the spec."""
        return {name: getattr(self, name) for name in ("policy", "detector", "hidden", "thesis")}

    def spec(self) -> FleetSpec:
        return fleet_spec(self.scenario, **self._choices)

    def run(self, broker: str | None = None, observer: Observer | None = None) -> "Outcome":
        plan, truth = build(
            self.scenario, self.seed, learner=self.learner, noise=self.noise, **self._choices
        )
        timed: dict[str, TimedRetrain] = {}

        def make_timed(device: str, membership: Membership) -> TimedRetrain:
            timed[device] = TimedRetrain(membership)
            return timed[device]

        if plan.spec.policy.name == "retrain":
            plan = replace(plan, policy=make_timed)
        record = run_fleet(plan, self.transport, broker, observer)
        return Outcome(self, plan, truth, record, {name: p.costs for name, p in timed.items()})


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    plan: Plan
    truth: Truth
    record: Record
    costs: dict[str, DeviceCosts]

    def scores(self) -> Scores:
        task = self.plan.spec.data.task
        return score(self.record, task, self.truth, self.trial.window, costs=self.costs)

    def write(self, folder: Path) -> Run:
        trial, scenario = self.trial, self.trial.scenario
        return write_run(
            folder,
            self.plan,
            self.record,
            self.truth,
            title=f"{scenario.name} under {policy_label(self.plan.spec)}",
            window=trial.window,
            costs=self.costs,
            config={
                "scenario": scenario.name,
                "transport": trial.transport,
                "noise": scenario.noise if trial.noise is None else trial.noise,
                "thesis": trial.thesis,
            },
        )


def policy_label(spec: FleetSpec) -> str:
    policy = spec.policy
    return f"retrain ({policy.retrain.detector})" if policy.name == "retrain" else policy.name

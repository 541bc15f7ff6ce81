"""What a privacy budget costs the devices that have no labels, by the size of the fleet."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

import numpy as np

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.real.conditions import UNLABELLED, scored, under
from driftbus_lab.bench.real.datasets import RANGES, Setting
from driftbus_lab.plan import Plan, Trace
from driftbus_lab.scoring.prediction import mean_error
from driftbus_shared.spec import FleetSpec

EPSILONS = (None, 8, 4, 1)
_SMALLER_FLEETS = (4, 12)


def check(setting: Setting, name: str, card: Scorecard) -> None:
    """A smaller fleet has devices from all over the list. The constant is the median of all the
    labelled devices' labels, which no device could know in advance."""
    whole = setting.plan(name)
    devices = list(whole.streams)
    for size in [*(size for size in _SMALLER_FLEETS if size < len(devices)), len(devices)]:
        chosen = (devices[at * len(devices) // size] for at in range(size))
        plan = under(
            replace(whole, streams={one: whole.streams[one] for one in chosen}), UNLABELLED
        )
        title = f"{name}, {size} devices"
        for epsilon in EPSILONS:
            plans = (_with_budget(plan, name, epsilon, seed) for seed in setting.seeds)
            runs = [scored(plan, setting.run(one).traces) for one in plans]
            card.add(f"{title}: {f'epsilon {epsilon}' if epsilon else 'no budget'}", *_errors(runs))
        labels = [one.y for device, one in plan.streams.items() if device not in plan.unlabelled]
        constant = np.nanmedian(np.concatenate(labels))
        flat = [one._replace(prediction=np.full_like(one.label, constant)) for one in runs[0]]
        card.add(f"{title}: a constant", *_errors([flat]))


def _with_budget(plan: Plan, name: str, epsilon: float | None, seed: int) -> Plan:
    spec = plan.spec.model_dump()
    spec["privacy"] = {"epsilon": epsilon}
    spec["data"]["ranges"] = {
        column: bounds
        for column, bounds in RANGES[name].items()
        if not plan.spec.data.words(column)
    }
    return replace(plan, spec=FleetSpec.model_validate(spec), seed=seed)


def _errors(runs: list[list[Trace]]) -> tuple[str, str]:
    def later(run: list[Trace]) -> Iterable[Trace]:
        return (trace.since(len(trace.label) // 2) for trace in run)

    whole = fmean(mean_error(run, "regression") for run in runs)
    second = fmean(mean_error(later(run), "regression") for run in runs)
    return f"{whole:.4g}", f"{second:.4g} in the second half of each log"

"""One data set under one way of getting its labels: the default's error, and its rivals'."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from driftbus_lab.bench.real.datasets import Setting
from driftbus_lab.choices import choose
from driftbus_lab.compare import POLICIES, alone
from driftbus_lab.compare.names import ALONE
from driftbus_lab.compare.rivals import RIVALS
from driftbus_lab.history_choice import choose_history, describe, with_history
from driftbus_lab.plan import Plan, Trace
from driftbus_lab.scoring.prediction import mean_error

_UNLABELLED_EVERY = 4
_WARM_UP = 100


class Condition(NamedTuple):
    title: str
    delay: int = 0
    every: int = 1
    unlabelled: bool = False
    horizon: str | None = None


PROMPT = Condition("a label with each row")
LATE = Condition("labels 100 rows late", delay=100)
SPARSE = Condition("one label in 20", every=20)
UNLABELLED = Condition("devices never labelled", unlabelled=True)
DELAYS = (
    PROMPT,
    Condition("labels 10 rows late", 10),
    LATE,
    Condition("labels 1,000 rows late", 1000),
)
FORECAST = Condition("24 h ahead", horizon="24h")


class Error(NamedTuple):
    """Over `all` labels, and over those of the rows that came once a label could be `known`."""

    all: float
    known: float


class Result(NamedTuple):
    """Means over the seeds. `coverage` and `width` are of the intervals, and NaN without any."""

    ours: Error
    rivals: dict[str, Error]
    coverage: float
    width: float
    history: str


def measure(
    setting: Setting, name: str, condition: Condition, rivals: Iterable[str]
) -> Result | None:
    """None if the logs are too short for the delay. History is chosen once, as `replay` does."""
    plan = under(setting.plan(name), condition)
    if median(len(stream.y) for stream in plan.streams.values()) < 2 * condition.delay:
        return None
    plan = with_history(plan, choose_history(plan))
    plans = [replace(plan, seed=seed) for seed in setting.seeds]
    runs = [scored(plan, setting.run(one).traces) for one in plans]
    others = {}
    for rival in rivals:
        if rival in POLICIES:
            variants = (replace(one, spec=choose(one.spec, rival)) for one in plans)
            traces = [setting.run(variant).traces for variant in variants]
        else:
            traces = list(map(alone, plans)) if rival == ALONE else [RIVALS[rival].predict(plan)]
        others[rival] = _error(plan, [scored(plan, one) for one in traces])
    intervals = _intervals([trace for run in runs for trace in run])
    return Result(_error(plan, runs), others, *intervals, describe(plan.spec.data))


def under(plan: Plan, condition: Condition) -> Plan:
    unlabelled = list(plan.streams)[::_UNLABELLED_EVERY] if condition.unlabelled else []
    data = plan.spec.data.model_copy(update={"horizon": condition.horizon})
    return replace(
        plan,
        spec=plan.spec.model_copy(update={"data": data}),
        label_delay=condition.delay,
        label_every=condition.every,
        unlabelled=frozenset(unlabelled),
    )


def scored(plan: Plan, traces: Mapping[str, Trace]) -> list[Trace]:
    return [t for device, t in traces.items() if device in plan.unlabelled or not plan.unlabelled]


def _error(plan: Plan, runs: list[list[Trace]]) -> Error:
    """For a device without labels, the second figure leaves out 100 rows or a tenth."""

    def known(trace: Trace) -> Trace:
        if plan.unlabelled:
            return trace.since(max(_WARM_UP, len(trace.label) // 10))
        return trace.since(int(plan.label_delay) + plan.label_every)

    task = plan.spec.data.task
    return Error(
        fmean(mean_error(run, task) for run in runs),
        fmean(mean_error(map(known, run), task) for run in runs),
    )


def _intervals(traces: list[Trace]) -> tuple[float, float]:
    """Of the answers that had one. Before its fleet's first label, a device can give none."""
    if traces[0].width is None:
        return np.nan, np.nan
    width = np.concatenate([trace.width for trace in traces if trace.width is not None])
    miss = np.concatenate([abs(trace.label - trace.prediction) for trace in traces])
    rows = ~np.isnan(width + miss)
    return float((miss[rows] <= width[rows]).mean()), 2 * float(width[rows].mean())

"""Running every policy and the obvious alternatives on the same rows, with the same label delay."""

from collections.abc import Callable
from dataclasses import replace

from driftbus_lab.choices import choose
from driftbus_lab.compare.verdict import verdict
from driftbus_lab.plan import Plan, Record
from driftbus_lab.scoring.comparison import Comparison, Contender

POLICIES = {
    "guarded": "clusters, and a mixture of their models",
    "retrain": "clusters, retrained after each drift",
    "global": "one model for the fleet",
    "local": "one model per device, nothing shared",
}

Runner = Callable[[str, Plan], Record]
"""Runs a plan, under a name to show while it goes."""


def compare(plan: Plan, run: Runner, done: Record | None = None) -> Comparison:
    """`done` is the record of `plan` itself, if that has been run.

    `guarded` differs from `global` in more than clustering. So if it made several clusters, it runs
    once more, held to one, and the verdict rests on the difference between those two runs.
    """
    from driftbus_lab.compare.baselines import BASELINES  # river is slow to import

    task = plan.spec.data.task
    contenders, control = [], None
    for name, note in POLICIES.items():
        variant = replace(plan, spec=choose(plan.spec, name))
        record = done if done and name == plan.spec.policy.name else run(name, variant)
        alarms = sum(event["type"] == "drift" for event in record.events)
        contenders.append(
            Contender.of(
                name, record.traces, task, note=note, clusters=len(record.clusters), alarms=alarms
            )
        )
        if name == "guarded" and sum(event["type"] == "founded" for event in record.events) > 1:
            held = replace(variant, settings=plan.settings.model_copy(update={"max_clusters": 1}))
            control = Contender.of(name, run("guarded, held to one cluster", held).traces, task)
    for name, (note, predict) in BASELINES.items():
        contenders.append(Contender.of(name, predict(plan), task, note=note))
    return Comparison(
        contenders=tuple(contenders), verdict=verdict(contenders, control, plan.label_delay)
    )

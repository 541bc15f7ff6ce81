"""The parts of `bench faults`. Each adds its figures to a scorecard."""

from collections import Counter
from collections.abc import Iterable, Sequence

import click

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.faults.invariants import INVARIANTS, Broken
from driftbus_lab.bench.faults.liars import LIES, MASKED_LIES, LyingFleet
from driftbus_lab.bench.faults.storm import Storm
from driftbus_lab.fleet.bus import Faults
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Record
from driftbus_lab.scenarios import build, load_scenario
from driftbus_lab.scoring.prediction import mean_error
from driftbus_shared.spec import PrivacySpec

_POINT = 0.01


def accuracy(record: Record, without: Iterable[str] = ()) -> float:
    traces = [trace for name, trace in record.traces.items() if name not in without]
    return 1 - mean_error(traces, "binary")


def storms(
    card: Scorecard, seeds: range, policies: Sequence[str], privacy: PrivacySpec | None
) -> None:
    """The seed chooses among the policies, so that one seed can be run again alone."""
    broken: Counter[str] = Counter()
    injected: Counter[str] = Counter()
    opened: Counter[str] = Counter()
    versions = findings = 0
    for done, seed in enumerate(seeds, 1):
        policy = policies[seed % len(policies)]
        storm = Storm(seed, policy, privacy)
        try:
            storm.weather()
        except Broken as failure:
            broken[failure.invariant] += 1
            click.echo(f"--first {seed} --seeds 1 --policy {policy}: {failure}")
        injected += storm.injected
        opened += storm.sums.opened
        versions += len(storm.simulation.record.versions)
        findings += storm.invariants.findings
        if done % 100 == 0:
            click.echo(f"{done} of {len(seeds)} seeds", err=True)
    for fault, count in sorted(injected.items()):
        card.add(f"injected: {fault}", f"{count:,}")
    for which, count in sorted(opened.items()):
        card.add(f"sums opened: {which}", f"{count:,}")
    card.add("versions made", f"{versions:,}")
    card.add("findings reported", f"{findings:,}")
    for invariant in INVARIANTS:
        card.add(
            invariant, f"{broken[invariant]} broken", f"0 of {len(seeds)}", not broken[invariant]
        )


def loss(card: Scorecard, seed: int, privacy: PrivacySpec) -> None:
    plan, _ = build(load_scenario("mixed").model_copy(update={"privacy": privacy}), seed)
    clean = accuracy(MemoryFleet(plan).run())
    card.add("mixed, lossless", f"{clean:.2%}")
    lossy = accuracy(MemoryFleet(plan, faults=Faults(loss=0.2)).run())
    card.add(
        "mixed, 20% of messages lost", f"{lossy:.2%}", "within a point", lossy >= clean - _POINT
    )


def liars(card: Scorecard, seed: int, privacy: PrivacySpec, samples: int | None) -> None:
    scenario = load_scenario("stationary")
    changes = {"privacy": privacy, "samples": samples or scenario.samples}
    plan, _ = build(scenario.model_copy(update=changes), seed)
    faulty = frozenset(list(plan.streams)[:2])
    clean = accuracy(MemoryFleet(plan).run(), faulty)
    card.add("13 of 15 devices, all honest", f"{clean:.2%}")
    for name, lie in (MASKED_LIES if plan.spec.masks_weights else LIES).items():
        lied = accuracy(LyingFleet(plan, faulty, lie).run(), faulty)
        card.add(f"beside 2 liars: {name}", f"{lied:.2%}", "within a point", lied >= clean - _POINT)

"""Seeded faults on the memory bus, and proof that the invariants can be broken."""

import dataclasses
import functools
import sys

import pytest
from click.testing import CliRunner

from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.rewinding import Rewinder
from driftbus_agent.core.scaling_summand import ScalingSummand
from driftbus_agent.learning.model_cache import ModelCache
from driftbus_agent.monitor.silence import Silence
from driftbus_coordinator.core import contributions, findings, rounds
from driftbus_coordinator.core.clock_setting import ClockSetting
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.verdicts import Verdicts
from driftbus_lab.bench.faults import invariants
from driftbus_lab.bench.faults.liars import LIES, LyingFleet
from driftbus_lab.bench.faults.measures import accuracy
from driftbus_lab.bench.faults.storm import FAULTS, POLICIES, Storm, plan_for
from driftbus_lab.cli import main
from driftbus_lab.fleet.bus import Bus, Faults
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.scenarios import build
from driftbus_shared import masks
from driftbus_shared.topics import Publication
from tests.small_scenario import small


@pytest.mark.parametrize("seed", [*range(22), 147, 335, 654, 560, 651, 880, 987, 1035, 1073])
def test_the_invariants_hold_in_a_storm(seed):
    storm = Storm(seed, POLICIES[seed % len(POLICIES)])
    storm.weather()
    assert storm.injected and storm.simulation.record.versions


def test_storms_open_a_target_s_sum_and_retried_ones_and_several_in_a_generation():
    lacking = {"target", "retried without a member", "beside another group's"}
    for seed in range(21, 500):  # The first that opens all three.
        plan = plan_for(seed, "global")
        if len(plan.streams) >= 6 and plan.spec.data.task == "regression":
            (storm := Storm(seed, "global")).weather()
            lacking -= set(+storm.sums.opened)
        if not lacking:
            break
    assert not lacking


def replace(monkeypatch, guard, without):
    """Put `without` in the place of a function, a method or a property."""
    function = getattr(guard, "fget", guard)
    *owners, name = function.__qualname__.split(".")
    owner = functools.reduce(getattr, owners, sys.modules[function.__module__])
    monkeypatch.setattr(owner, name, without)


def take_any_version(cache, version, take=ModelCache.take_version):
    cache.models.pop(version.cluster, None)
    take(cache, version)


def believe_any_time(silence, now, gap=Silence._since_last):
    last = silence.state.last
    return max(gap(silence, now), now.time - last.time if now.time and last else 0.0)


def own_mask_only(vector, recipe, seed, private, keys, invitation, masked=masks.masked):
    return masked(vector, recipe, seed, private, [masks.public_key(private)], invitation)


GUARDS = {
    invariants.ONCE: {
        contributions.counted_before: lambda device, update: False,
        DeviceMembership.note_spent: lambda membership, spent: None,
    },
    invariants.SAME_CLUSTER: {contributions.base_scaling: lambda cluster, _: cluster.model.scaling},
    invariants.FORWARD: {ModelCache.take_version: take_any_version},
    invariants.STORED: {Effects.changes_state: property(lambda effects: not effects.versions)},
    invariants.ROUNDS_END: {
        rounds.overdue: lambda fleet, round: False,
        rounds.Rounds._only_slow_left: lambda rounds, cluster, round: False,
    },
    invariants.QUARANTINE: {Fleet.quarantined: lambda fleet, name: False},
    invariants.NO_COPY: {Outbox.in_flight: lambda outbox, ticket: False},
    invariants.FINDINGS: {findings._lasts: lambda entry: False},
    invariants.NO_FAILURE: {Fleet.believed: lambda fleet, count: 0},
    invariants.NEW_WORK: {Rewinder.tick: lambda rewinder, rows: None},
    invariants.HEARD: {findings._left_out: lambda report, entries: entries},
    invariants.CLOCK: {ClockSetting._correction: lambda setting: 0.0},
    invariants.SILENCE: {Silence._since_last: believe_any_time, Silence._leaps: lambda *_: False},
    invariants.SPEC: {Fleet.resend_spec: lambda fleet, device: None},
    invariants.VERDICTS: {Verdicts.send: lambda verdicts, device, held: None},
    invariants.THREE: {Fleet.few_devices: lambda fleet: True},
    invariants.LABEL_ONCE: {ScalingSummand.spent: lambda summand, subject, mark: None},
    invariants.HIDDEN: {masks.masked: own_mask_only},
    invariants.CONVERGENCE: {ModelCache.clear: lambda cache: None},
}

FIRST_SEEDS = {
    invariants.SAME_CLUSTER: 13,
    invariants.FORWARD: 3,
    invariants.QUARANTINE: 1,
    invariants.NEW_WORK: 11,
    invariants.CLOCK: 1,
    invariants.SPEC: 31,
    invariants.CONVERGENCE: 2,
}
"""Where a search starts, if not at 0. A change to the cores may move the storm that breaks an
invariant. The search then goes on, and prints the seed to put here."""


def remove_guards(monkeypatch, invariant):
    for guard, without in GUARDS[invariant].items():
        replace(monkeypatch, guard, without)


@pytest.mark.parametrize("invariant", invariants.INVARIANTS)
def test_without_its_guard_an_invariant_breaks(monkeypatch, invariant):
    remove_guards(monkeypatch, invariant)
    first = FIRST_SEEDS.get(invariant, 0)
    for seed in [*range(first, 100), *range(first)]:
        print("seed", seed)
        try:
            Storm(seed, "global").weather()
        except invariants.Broken as broken:
            if broken.invariant == invariant:
                return
    pytest.fail("no storm noticed")


def test_the_benchmark_exits_1_and_names_the_seed_that_breaks(monkeypatch):
    command = ["bench", "faults", "--only", "storms", "--seeds", "4", "--policy", "global"]
    assert CliRunner().invoke(main, command).exit_code == 0
    remove_guards(monkeypatch, invariants.NO_FAILURE)
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1 and "--seeds 1 --policy global: no message makes" in result.stdout


def test_the_bus_loses_repeats_and_reorders():
    bus = Bus(0, FAULTS)
    bus.subscribe("a", frozenset(["t/+"]), 0)
    for number in range(2000):
        bus.publish(Publication(f"t/{number}", b"x"), number / 100)
    arrived = [int(publication.topic[2:]) for _, publication in bus.deliveries(99)]
    assert len(arrived) == pytest.approx(2000 * 1.1 * 0.8, rel=0.05)
    assert len(set(arrived)) < len(arrived) and arrived != sorted(arrived)


def test_the_same_seed_gives_the_same_run_faults_and_all():
    def play(seed):
        storm = Storm(seed, "guarded")
        storm.weather()
        record = storm.simulation.record
        return record.events, [trace.prediction.tobytes() for trace in record.traces.values()]

    assert play(3) == play(3) != play(4)


def test_losing_a_fifth_of_all_messages_costs_under_a_point():
    plan, _ = build(small(samples=3000))
    clean, lossy = (MemoryFleet(plan, faults=Faults(loss=loss)).run() for loss in (0, 0.2))
    assert lossy.events != clean.events
    assert accuracy(lossy) > accuracy(clean) - 0.01


def cost_of(lie, policy, **settings):
    """The accuracy that 13 devices lose beside two liars in their cluster."""
    schedule = {"staggered": {"devices": 15, "order": ["A"]}}
    plan, _ = build(small(samples=600, schedule=schedule), policy=policy)
    liars = frozenset(list(plan.streams)[:2])
    changed = dataclasses.replace(plan, settings=plan.settings.model_copy(update=settings))
    record = LyingFleet(changed, liars, LIES[lie]).run()
    parts = [part for event in record.events for part in event.get("contributions", ())]
    assert sum(part["device"] in liars for part in parts) >= 8
    return accuracy(MemoryFleet(plan).run(), liars) - accuracy(record, liars)


@pytest.mark.parametrize("lie", LIES)
def test_two_liars_among_fifteen_cost_under_a_point(lie):
    assert cost_of(lie, "guarded") < 0.01


def test_it_is_the_coordinator_that_keeps_plain_fedavg_safe():
    assert cost_of("random", "global") < 0.01
    assert cost_of("random", "global", clip=0, aggregator="median") < 0.01
    assert cost_of("random", "global", clip=0) > 0.05

"""What a device holds to be normal outlasts a migrated spec, a wild timestamp and a crash."""

import numpy as np
import pytest

from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from tests.health.kit import START, findings, pump, spec, stream, summary

COLUMNS = ("speed", "current", "flow", "power", "heat")
USUAL = ("speed", "current", "flow")
CHANGES = {
    "added": ("speed", "heat", "current", "flow"),
    "dropped": ("current", "flow"),
    "reordered": ("flow", "speed", "current"),
}
CHANGE, END = 2400, 3600
ACROSS, JUST_AFTER = slice(CHANGE - 200, CHANGE + 200), slice(CHANGE + 10, CHANGE + 500)


def table(seed, deviating=slice(0)):
    """A pump with a column for each of `COLUMNS`, whose flow reads too high in some rows."""
    rows = pump(seed, END)
    heat = 40 + rows[:, 1] + np.random.default_rng(seed + 100).normal(0, 0.5, END)
    rows[deviating, 2] += 2 * rows[:, 2].std()
    return np.column_stack([rows, heat])


def fleet_of(tables, features=USUAL, *, policy="global", seed=0, lost=slice(0)):
    """It is not connected yet. The rows `lost` never reach it."""
    at, streams = [COLUMNS.index(name) for name in features], {}
    for n, rows in enumerate(tables):
        parts = rows[:, at], rows[:, 3], START + np.arange(len(rows))
        streams[f"d{n}"] = Stream(*(np.delete(part, lost, 0) for part in parts))
    plan = Plan(spec(policy, features=features), streams, rate=1.0, learner="numpy", seed=seed)
    return MemoryFleet(plan, connect=False)


def restart(first, then, saved_at=CHANGE, stopped_at=CHANGE, **resumed):
    """Run `first`, and go on as `then` with its store and checkpoints. Gives the whole record.

    `resumed` replaces fields of each checkpoint.
    """
    old, new = first.simulation, then.simulation
    first.connect_all()
    while old.players["d0"].agent.rows < saved_at:
        first.step()
    saved = {name: player.agent.checkpoint() for name, player in old.players.items()}
    while old.players["d0"].agent.rows < stopped_at:
        first.step()
    new.store.close()
    new.store, new.steps, new.record.events = old.store, old.steps, old.record.events
    new.coordinator = new.new_coordinator()
    for name, player in new.players.items():
        player.replace(new.new_agent(name, saved[name].model_copy(update=resumed)))
    then.connect_all()
    return then.run()


def migrate(tables, features, policy="global"):
    then = fleet_of(tables, features, policy=policy, seed=1)
    return restart(fleet_of(tables, policy=policy), then)


def is_told_once(record, during):
    assert summary(record) == [(state, "d0", "deviates", "flow") for state in ("open", "closed")]
    opened, closed = findings(record)
    assert during.start <= opened["index"] < during.start + 136
    assert during.stop <= closed["index"] < during.stop + 150


@pytest.mark.parametrize("change", CHANGES)
def test_a_healthy_fleet_has_no_finding_after_a_migration(change):
    assert summary(migrate([table(seed) for seed in range(3)], CHANGES[change])) == []


@pytest.mark.parametrize("during", [ACROSS, JUST_AFTER], ids=["across", "just after"])
def test_a_deviation_is_told_once_across_a_restart(during):
    is_told_once(migrate([table(0, during)], USUAL, "local"), during)


@pytest.mark.parametrize("change", CHANGES)
def test_a_deviation_stays_open_through_a_migration(change):
    is_told_once(migrate([table(0, ACROSS)], CHANGES[change], "local"), ACROSS)


@pytest.mark.parametrize("change", CHANGES)
def test_a_deviation_just_after_a_migration_is_told(change):
    is_told_once(migrate([table(0, JUST_AFTER)], CHANGES[change], "local"), JUST_AFTER)


@pytest.mark.parametrize("stamp", [None, 0.0, 4_070_908_800.0], ids=["right", "1970", "2099"])
def test_an_input_that_stops_is_told_however_a_few_rows_were_stamped(stamp):
    x, y, time = stream(pump(0, 3000))
    if stamp is not None:
        for first in (2000, 2200, 2400):
            time[first : first + 2] = stamp + np.arange(2)
    fleet = MemoryFleet(Plan(spec(), {"d0": stream(pump(0, 3001))}, rate=1.0, learner="numpy"))
    player = fleet.simulation.players["d0"]
    for readings, label, at in zip(x.tolist(), y.tolist(), time.tolist(), strict=True):
        player.agent.learn(player.agent.observe(readings, at, label), label)
        fleet.step(samples=False)
    record = fleet.simulation.record
    before = len(findings(record))
    for _ in range(600):
        fleet.step(samples=False)
    assert summary(record)[before:] == [("open", "d0", "input_stopped", None)]


def test_a_crash_minutes_after_the_checkpoint_is_no_finding():
    """The input is live, so the rows since the checkpoint do not come again."""
    tables, lost = [table(0)], slice(2000, 2280)
    first, then = (
        fleet_of(tables, policy="local"),
        fleet_of(tables, policy="local", seed=1, lost=lost),
    )
    assert summary(restart(first, then, lost.start, lost.stop)) == []


def test_counting_on_beyond_the_checkpoint_is_no_lack_of_labels():
    """After a crash, an agent skips the indices of the samples that still wait on its disk."""
    first, then = (fleet_of([table(0)], policy="local", seed=seed) for seed in range(2))
    told = summary(restart(first, then, 2000, 2280, rows=2280))
    assert "labels_stopped" not in [kind for _, _, kind, _ in told]

"""Each kind of finding opens once, names its column and its start, and closes when it is over."""

import numpy as np
import pytest

from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_lab.fleet import run_fleet
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared import codec
from tests.health.kit import COLUMNS, START, findings, pump, run, spec, stream, summary

DURING = slice(2000, 2300)
FAULTS = {
    "missing": lambda x: x * np.nan,
    "stuck": lambda x: x * 0 + x[0],
    "out_of_range": lambda x: x + 9000,
    "deviates": lambda x: x + 2 * x.std(),
}


def faulty(seed, kind, column="flow", during=DURING, count=3000):
    table, at = pump(seed, count), COLUMNS.index(column)
    table[during, at] = FAULTS[kind](table[during, at])
    return table


def test_a_healthy_fleet_has_none():
    assert not findings(run(pump(0), pump(1), pump(2)))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("kind", FAULTS)
def test_a_faulty_sensor_is_told_once_with_or_without_labels(kind, labelled):
    record = run(faulty(0, kind), unlabelled=frozenset([] if labelled else ["d0"]))
    assert summary(record) == [(state, "d0", kind, "flow") for state in ("open", "closed")]
    opened, closed = findings(record)
    assert opened["finding"] == closed["finding"] and "flow" in opened["text"]
    assert abs(opened["since_index"] - 2000) <= 8
    assert opened["index"] < (2136 if kind == "deviates" else 2048)
    assert opened["since"] == START + opened["since_index"]
    assert 2300 <= closed["index"] < (2556 if kind == "deviates" else 2380)


def test_a_wrong_gain_of_the_target_is_given_as_a_share():
    table = pump(0)
    table[2000:, 3] *= 1.6
    (opened,) = findings(run(table))
    assert opened["text"].startswith("power has been higher than expected, at first by about ")
    assert opened["column"] == "power" and opened["text"].endswith("%")
    assert 45 <= float(opened["text"].split()[-1].strip("%")) <= 75


def test_labels_and_an_input_that_stop():
    x, y, time = stream(pump(1))
    gap = Stream(*(np.delete(part, DURING, 0) for part in (x, y, time)))
    assert summary(run(faulty(0, "missing", "power"), gap)) == [
        ("open", "d0", "labels_stopped", "power"),
        ("open", "d1", "input_stopped", None),
        ("closed", "d1", "input_stopped", None),
        ("closed", "d0", "labels_stopped", "power"),
    ]


def test_nights_are_not_stuck():
    table = pump(0, 4000)
    table[np.arange(4000) % 100 >= 55] = 0.0
    assert not [event for event in findings(run(table)) if event["index"] > 200]


def test_what_most_devices_show_at_once_is_told_once_as_the_fleets():
    record = run(*(faulty(seed, "deviates") for seed in range(4)), pump(4))
    assert summary(record) == [(state, None, "deviates", "flow") for state in ("open", "closed")]
    assert findings(record)[0]["devices"] == ["d0", "d1", "d2", "d3"]


def test_a_new_device_is_judged_by_what_is_normal_in_the_fleet():
    """Alone, it would take a sensor that was wrong from its first row for normal."""
    x, y, time = stream(faulty(9, "deviates", during=slice(None), count=600))
    newcomer = Stream(x, y, time + 2400)
    record = run(pump(0), pump(1), pump(2), newcomer, spec_=spec("global"))
    assert ("open", "d3", "deviates", "flow") in summary(record)
    assert not findings(run(newcomer, spec_=spec("global")))


@pytest.mark.parametrize("seed", range(3))
def test_a_newcomers_gross_offset_is_not_learned_before_it_is_judged(seed):
    """At this rate a block is a whole period, which a young device learns at once."""
    table = pump(9 + seed, 500)
    table[:, 1] += 100
    x, y, time = stream(table)
    streams = {f"d{n}": stream(pump(n, 1200)) for n in range(3)} | {"d3": Stream(x, y, time + 700)}
    record = run_fleet(Plan(spec("global"), streams, rate=100.0, learner="numpy"), "memory")
    assert summary(record) == [("open", "d3", "deviates", "current")]


def test_a_newcomers_column_is_not_compared_with_fewer_than_three_peers():
    tables = [pump(n, 1200) for n in range(4)]
    for table in tables[1:]:
        table[:, 2] = np.nan
    x, y, time = stream(faulty(9, "deviates", during=slice(None), count=500))
    optional = spec("global", optional=["flow"])
    assert not findings(run(*tables, Stream(x, y, time + 700), spec_=optional))


@pytest.mark.parametrize("value", [0.0, 71.3])
def test_a_sensor_that_was_dead_before_the_fleet_began_is_stuck(value):
    tables = [pump(n, 1000) for n in range(5)]
    tables[4][:, 2] = value
    assert summary(run(*tables, spec_=spec("global"))) == [("open", "d4", "stuck", "flow")]


def test_a_loose_contact_is_one_finding():
    table, loose = pump(0, 5000), np.arange(1000, 4000)
    table[loose[np.random.default_rng(0).random(len(loose)) > 0.01], 2] = np.nan
    record = run(table)
    assert summary(record) == [(state, "d0", "missing", "flow") for state in ("open", "closed")]
    assert 4000 <= findings(record)[1]["index"] < 4010


def test_a_finding_outlives_a_restart_and_time_offline():
    fleet = MemoryFleet(Plan(spec(), {"d0": stream(faulty(0, "stuck"))}, rate=1.0, learner="numpy"))
    simulation, player = fleet.simulation, fleet.simulation.players["d0"]
    while player.agent.rows < 2200:
        if player.agent.rows == 1900:
            fleet.disconnect("d0")
        fleet.step()
    saved = codec.decode(codec.encode(player.agent.checkpoint()), Checkpoint)
    player.replace(simulation.new_agent("d0", saved))
    fleet.connect("d0")
    opened, closed = findings(fleet.run())
    assert opened["at"] < START + 2048 and (closed["state"], closed["index"]) == ("closed", 2300)

"""Machines that park, charge, wear and have coarse sensors: the right column, or no finding."""

import numpy as np
import pytest

from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec
from tests.health.kit import START, findings, pump, summary

BUS = ("speed", "current", "voltage", "battery")


def monitor(columns, *tables, times=None, health=None, **data):
    spec = FleetSpec(fleet="depot", data={"features": columns, **data}, health=health or {})
    streams = {
        f"d{n}": Stream(
            table,
            np.full(len(table), np.nan),
            START + (np.arange(len(table)) if times is None else times),
        )
        for n, table in enumerate(tables)
    }
    return run_fleet(Plan(spec, streams, rate=1.0), "memory")


def notes(record):
    return [event for event in record.events if event["type"] == "note"]


def bus(seed, count=4000, charging=slice(0)):
    """Its battery's temperature is a whole number, which changes in under 1% of the rows."""
    rng = np.random.default_rng(seed)
    speed = np.maximum(60 * (1 - abs(1 - rng.normal(0, 0.05, count).cumsum() % 2)) - 8, 0)
    current = 2 * speed + rng.normal(0, 10, count)
    speed[charging], current[charging] = 0, rng.normal(-150, 2, count)[charging]
    voltage = 600 - 0.2 * current + rng.normal(0, 1.5, count)
    battery = np.round(28 + 3 * np.sin(np.arange(count) / 500 + seed))
    return np.column_stack([speed, current, voltage, battery])


def once(column, *states):
    return [(state, "d0", "deviates", column) for state in states]


def test_a_hot_battery_is_named_at_once_and_for_as_long_as_it_is_hot():
    hot = bus(0)
    assert (np.diff(hot[:, 3]) != 0).mean() < 0.01
    hot[2000:, 3] += 40
    record = monitor(BUS, hot, bus(1), bus(2))
    assert summary(record) == once("battery", "open")
    assert findings(record)[0]["index"] < 2032 and findings(record)[0]["size"] > 5


def test_a_lasting_offset_stays_on_its_column_until_it_ends():
    table = bus(0, 9000)
    table[2000:8000, 2] += 30
    record = monitor(BUS, table)
    assert summary(record) == once("voltage", "open", "closed")
    assert 8000 <= findings(record)[1]["index"] < 8150


@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_another_confirms_is_not_blamed(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 3000))
    table = np.column_stack([a, b, a + b, 3 * a + b]) + rng.normal(0, 0.1, (3000, 4))
    table[2000:, 2] += 1.5
    record = monitor([*"abcy"], table)
    assert summary(record) == once("c", "open") and "cause" not in findings(record)[0]


def test_of_two_columns_that_disagree_it_says_that_the_cause_cannot_be_told():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(3000, 1)) + rng.normal(0, 0.1, (3000, 2))
    table[2000:] += np.minimum(np.arange(1000) / 100, 1)[:, None] * [0.5, -0.5]
    (opened,) = findings(monitor(["left", "right"], table))
    assert opened["cause"] == "unclear" and "cannot be told" in opened["text"]


def test_a_brief_or_slight_deviation_is_no_finding():
    table = pump(0)
    table[1500:1506, 2] += 2.5 * table[:, 2].std()
    table[2000:, 1] += 0.2 * table[:, 1].std()
    record = monitor([*"abcd"], table)
    assert not findings(record)
    assert any(note["column"] == "c" and 1500 <= note["index"] < 1510 for note in notes(record))


def test_a_load_that_returns_to_normal_closes_its_finding_and_opens_none():
    table = pump(0, 6000)
    table[2000:4000, 3] *= 1.5
    assert summary(monitor([*"abcd"], table)) == once("d", "open", "closed")


def test_a_first_long_charge_is_no_finding():
    assert not findings(monitor(BUS, bus(0, 7000, charging=slice(3000, 6000))))


@pytest.mark.parametrize("peers_heat", [True, False])
def test_what_peers_often_show_is_no_finding(peers_heat):
    def heated(seed, rows):
        table = pump(seed, 6000)
        table[rows, 1] += 8
        return table

    often = (np.arange(70, 6070) % 200 < 100) & peers_heat  # Both ways, from their first rows.
    record = monitor([*"abcd"], heated(0, slice(5000, 5400)), heated(1, often), heated(2, often))
    assert summary(record) == ([] if peers_heat else once("b", "open", "closed"))


def test_a_first_charge_is_no_finding_where_peers_charge():
    peers = [bus(seed, charging=np.arange(4000) % 1000 >= 700) for seed in (1, 2)]
    record = monitor(BUS, bus(0, charging=slice(3000, 3600)), *peers)
    assert not findings(record)


def test_a_night_in_the_depot_is_no_stopped_input_but_a_silence_on_the_road_is():
    table = bus(0, charging=slice(1990, 2000))
    moving = 3000 + int((table[3000:, 0] > 0).argmax())
    times = np.arange(4000.0)
    times[2000:] += 3000
    times[moving + 1 :] += 3000
    record = monitor(BUS, table, times=times, time="time")
    assert summary(record) == [(state, "d0", "input_stopped", None) for state in ("open", "closed")]
    assert findings(record)[0]["since_index"] == moving


def test_an_engine_that_is_switched_off_is_not_stuck():
    table = pump(0)
    table[2000:2600] = 0.0
    assert not findings(monitor([*"abcd"], table))


def engine(seed, wear):
    rng = np.random.default_rng(seed)
    worn = wear * np.exp((np.arange(250) - 250) / 40)
    return rng.normal(size=(250, 8)) + np.outer(worn, [1, -1, 1, 1, -1, 1, 1, -1])


@pytest.mark.parametrize("wear", [0, 8])
def test_wear_is_found_before_the_end(wear):
    record = monitor([*"abcdefgh"], engine(0, wear), engine(1, 0), health={"confirm": 32})
    found = [(e["device"], e["cause"], 100 < e["index"] < 240) for e in findings(record)]
    assert found == [("d0", "wear", True)] * bool(wear)


def test_a_log_that_is_too_short_is_said_to_be():
    record = monitor([*"abcd"], pump(0, 100))
    assert record.unjudged == {"d0": dict.fromkeys("abcd", "young")}


@pytest.mark.parametrize("confirm", [64, 256, "200s"])
def test_a_deviation_must_last_for_confirm(confirm):
    table, rows = pump(0), 200 if confirm == "200s" else confirm
    table[2000:, 2] += 1.5 * table[:, 2].std()
    (opened,) = findings(monitor([*"abcd"], table, health={"confirm": confirm}, time="time"))
    assert rows <= opened["index"] - 1999 < rows + 16 and opened["since_index"] <= 2004

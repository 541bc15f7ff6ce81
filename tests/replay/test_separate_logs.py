"""Logs that follow one another in time, as in a folder of trips."""

from collections import Counter

import numpy as np
import pytest

from driftbus_agent.core.agent import Agent
from driftbus_lab.fleet import run_fleet
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.overlap import are_separate, devices_at_once
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec
from tests.health.kit import START, pump
from tests.replay.test_command import replay, write

DAY = 86_400
MONITOR = FleetSpec(fleet="plant", data={"features": ["a"], "time": "t"})


def logs(*times):
    return {
        f"d{n}": Stream(np.zeros((len(own), 1)), np.full(len(own), np.nan), START + own)
        for n, own in enumerate(map(np.array, times))
    }


def replay_pumps(tmp_path, spans):
    files = []
    for n, (start, rows) in enumerate(spans):
        table = np.column_stack([START + start + np.arange(rows), pump(n, rows).round(2)])
        files.append(write(tmp_path / f"pump{n}.csv", table.tolist(), "time,a,b,c,d"))
    return replay(tmp_path / "run", *files, "--time", "time")[0]


def test_the_end_of_a_trip_is_no_stopped_input(tmp_path):
    """A trip's last row is played with the next one's first, and every fifth step has a tick."""
    output = replay_pumps(tmp_path, [(n * DAY, 300) for n in range(6)])
    assert "No device stands out" in output and "separate recordings" in output


def test_nor_is_that_of_a_log_whose_times_count_from_its_own_start(tmp_path):
    output = replay_pumps(tmp_path, [(-START, 300), (-START, 600), (-START, 900)])
    assert "No device stands out" in output


def test_a_log_that_ends_while_the_others_go_on_is_one(tmp_path):
    output = replay_pumps(tmp_path, [(0, 300), (0, 900), (0, 900)])
    assert "1 of 3 devices" in output and "pump0: the input has stopped" in output
    assert "separate recordings" not in output


def test_a_few_wild_stamps_do_not_make_logs_overlap():
    times = [START + n * DAY + np.arange(500.0) for n in range(4)]
    for own in times:
        own[100], own[200] = 0, np.nan
    assert are_separate(times) and are_separate(3 * times[:2])
    assert not any(map(are_separate, (times[:1], [None, None], [times[0], times[0] + 100])))


@pytest.mark.parametrize("seed", range(5))
def test_each_step_plays_the_rows_that_come_before_any_next_but_one(seed):
    rng = np.random.default_rng(seed)
    times = [np.sort(rng.integers(0, 60, rng.integers(1, 40))) + 20.0 * n for n in range(5)]
    simulation = MemoryFleet(Plan(MONITOR, logs(*times))).simulation
    left = {f"d{n}": list(own) for n, own in enumerate(times)}
    while left := {name: own for name, own in left.items() if own}:
        first = min(own[0] for own in left.values())
        second = min([*own, np.inf][1] for own in left.values())
        due = {name for name, own in left.items() if own[0] < second or own[0] == first}
        assert not simulation.finished
        assert simulation.due() == due and simulation.data_time == START + first
        for name in due:
            simulation.players[name].step()
            del left[name][0]
    assert simulation.finished


def test_ten_times_the_trips_take_ten_times_the_ticks(monkeypatch):
    ticks, tick = Counter(), Agent.tick
    monkeypatch.setattr(Agent, "tick", lambda *given: ticks.update([count]) or tick(*given))
    for count in (24, 240):
        streams = logs(*(n * DAY + np.arange(20.0) for n in range(count)))
        assert devices_at_once(streams.values()) < 1.1
        run_fleet(Plan(MONITOR, streams), "memory")
    assert 8 < ticks[240] / ticks[24] < 12

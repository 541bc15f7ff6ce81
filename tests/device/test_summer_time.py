"""A restart within the hour that comes twice when summer time ends."""

import json
import subprocess
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from driftbus_agent import Device
from driftbus_agent.formats import times
from tests.device.kit import SPEC, agent_toml, append, logged, run_to_end, running

BERLIN = {"timezone": "Europe/Berlin"}
CHANGE = datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp()
DATA = {"features": ["a"], "target": "y", "task": "regression", "time": "t"}
RESTARTS = {
    "in the second pass": (range(-70, 10), range(10, 70)),
    "in the first pass": (range(-70, -50), range(-50, 70)),
    "late in the first pass": (range(-55, -5), range(-5, 30)),
    "at the change": (range(-70, 0), range(30)),
    "away over the change": (range(-70, -40), range(5, 30)),
}
restarts = pytest.mark.parametrize("runs", RESTARTS.values(), ids=RESTARTS)


def local(minute):
    moment = datetime.fromtimestamp(CHANGE + 60 * minute, ZoneInfo("Europe/Berlin"))
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def lines(minutes):
    return "".join(f"{local(n)},{n % 7},{n % 5}\n" for n in minutes)


def minutes_logged(folder):
    return [(float(row["time"]) - CHANGE) / 60 for row in logged(folder)]


@restarts
@pytest.mark.parametrize("how", ["grown", "new file", "rotated"])
async def test_a_log_goes_on_with_the_right_times(tmp_path, runs, how):
    kind, path = "follow" if how == "rotated" else "file", tmp_path / "in.csv"
    source = {"kind": kind, "path": "in.csv", **BERLIN}
    config, count = agent_toml(tmp_path, source, spec=SPEC | {"data": DATA}), 0
    for minutes in runs:
        if count and how != "grown":
            path.rename(tmp_path / "in.csv.1")
        append(path, "t,a,y\n" * (not path.exists()) + lines(minutes))
        count += len(minutes)
        if kind == "file":
            await run_to_end(config)
        else:
            async with running(config) as agent:
                await agent.has(count)
    assert minutes_logged(tmp_path) == [*runs[0], *runs[1]]


def test_standard_input_goes_on_with_the_right_times(tmp_path, processes):
    config = agent_toml(tmp_path, {"kind": "stdin", **BERLIN}, spec=SPEC | {"data": DATA})
    for minutes in RESTARTS["in the second pass"]:
        agent = processes.agent(config, stdin=subprocess.PIPE)
        agent.popen.communicate(f"t,a,y\n{lines(minutes)}".encode())
        stamps = [json.loads(line)["time"] for line in agent.lines]
        assert stamps == [CHANGE + 60 * n for n in minutes]


@pytest.mark.parametrize("minute", [-50, -1, 0, 10, 59])
def test_a_live_sample_with_none_before_it_is_placed_by_the_clock(tmp_path, monkeypatch, minute):
    class Clock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.fromtimestamp(CHANGE + 60 * minute + 2, zone)

    monkeypatch.setattr(times, "datetime", Clock)
    with Device(agent_toml(tmp_path, spec=SPEC | {"data": DATA | {"reading": BERLIN}})) as device:
        assert device.answer({"t": local(minute), "a": 1}).time == CHANGE + 60 * minute

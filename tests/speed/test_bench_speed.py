"""The measuring tools of `bench speed`, at small sizes. No test here depends on a speed."""

import gzip
import re
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_lab.bench.speed import PARTS, scripted, startup, steps, traffic
from driftbus_lab.bench.speed.large import large_model
from driftbus_lab.bench.speed.memory import agent_footprint
from driftbus_lab.bench.speed.monitoring import MonitoringFleet
from driftbus_lab.bench.speed.parts import Bench
from driftbus_lab.bench.speed.relay import relay_to
from driftbus_lab.bench.speed.rounds import Rounds, fleet_rounds
from driftbus_lab.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", "speed", *map(str, arguments)])


def test_every_part_exists_and_says_what_it_measures():
    assert all(getattr(Bench, part).__doc__ for part in PARTS)


@pytest.mark.parametrize(("seconds", "code"), [(0.29, 0), (0.31, 1)])
def test_a_miss_exits_1(monkeypatch, seconds, code):
    monkeypatch.setattr(startup, "help_seconds", lambda name: {name: 0.1, f"{name} x": seconds})
    result = bench("--part", "startup")
    assert (result.exit_code, result.output.count("MISS")) == (code, 3 * code)


def test_a_missing_reference_is_not_measured_and_the_rest_still_runs(monkeypatch, tmp_path):
    ours = Rounds(0.001, {}, 50.0, 0, None, 0)
    monkeypatch.setattr("driftbus_lab.bench.speed.parts.fleet_rounds", lambda **sizes: ours)
    monkeypatch.setattr(startup, "help_seconds", lambda name: {name: 0.1})
    result = bench("--part", "round", "--part", "startup", "--flower", tmp_path)
    assert result.exit_code == 1
    assert "round (not measured)" in result.output and "edge-agent --help" in result.output


@pytest.mark.parametrize("package", startup.COMMANDS.values())
def test_no_help_imports_a_heavy_library(package):
    script = (
        f"import sys, click; from {package}.cli import main\n"
        "def visit(command):\n"
        "    command.get_help(context := click.Context(command))\n"
        "    for name in getattr(command, 'list_commands', lambda _: ())(context):\n"
        "        visit(command.get_command(context, name))\n"
        "visit(main); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "aiohttp", "rich", "torch", "matplotlib"} & set(loaded)


def test_a_race_takes_turns_and_leaves_out_the_first():
    clock = iter([100, 100, 1, 2, 3, 4, 5, 6])
    turn = lambda: next(clock)  # noqa: E731
    assert steps.race(turn, turn, turns=3) == (3, 4)


def test_the_timed_agents_know_four_clusters_and_take_part_in_rounds():
    fleet = steps.GuardedFleet("numpy", samples=700)
    before = len(fleet.simulation.record.versions)
    assert fleet() > 0
    assert len({version.cluster for version in fleet.simulation.record.versions[before:]}) == 4


def test_the_timed_monitors_judge_by_their_fleets_normal_and_keep_renewing_it():
    fleet = MonitoringFleet(columns=6, samples=700, settling=600)
    agents = [player.agent for player in fleet.simulation.players.values()]
    before = [agent.monitor.fleet_normal for agent in agents]
    assert fleet() > 0
    for agent, serial in zip(agents, before, strict=True):
        assert agent.rows == 1300 and agent.monitor.fleet_normal > serial > 0
        assert not agent.monitor.journal.findings


def test_the_agent_and_river_are_timed_on_the_given_trips(tmp_path):
    table = np.random.default_rng(0).normal(size=(120, 5))
    lines = [f"trip{at // 60}," + ",".join(map(str, row)) for at, row in enumerate(table)]
    header = "trip,speed_kmh,throttle_pct,accel_ms2,ambient_c,power_kw"
    (tmp_path / "bmw_i3").mkdir()
    with gzip.open(tmp_path / "bmw_i3" / "trips_1hz.csv.gz", "wt") as file:
        file.write("\n".join([header, *lines]))
    output = bench("--part", "river", "--data", tmp_path).output
    times = [float(time) for time in re.findall(r"(\S+) µs", output)[:3]]
    assert "120 rows of bmw_i3" in output and len(times) == 3 and min(times) > 0, output
    assert "river (not measured)" in bench("--part", "river").output


def test_the_relay_counts_each_direction():
    def triple(listener):
        with listener.accept()[0] as connection:
            connection.sendall(3 * connection.makefile("rb").read())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=triple, args=(listener,), daemon=True).start()
        with (
            relay_to(listener.getsockname()[1]) as relay,
            socket.create_connection(("127.0.0.1", relay.port)) as client,
        ):
            client.sendall(b"hello")
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == 3 * b"hello"
    assert [(tap.up, tap.down) for tap in relay.taps] == [(5, 15)]


@pytest.mark.usefixtures("mosquitto")
class TestOnMosquitto:
    def test_a_round_loses_no_update(self):
        rounds = fleet_rounds(processes=2, each=3, rounds=2)
        assert rounds.lost == 0
        assert all(seconds > 0 for seconds in (rounds.seconds, *rounds.cpu.values()))

    def test_the_masked_sum_of_scripted_members_is_right(self):
        rounds = fleet_rounds(processes=1, each=80, rounds=1, worker=scripted.__name__, masked=True)
        assert rounds.lost == 0
        assert abs(rounds.step - scripted.mean_update(80)).max() < 5e-7

    def test_a_masked_round_carries_a_part_up_and_a_model_down(self):
        rounds = fleet_rounds(processes=1, each=5, rounds=2, masked=True, count_bytes=True)
        assert rounds.lost == 0 and (4 + 2) * 337 < rounds.bytes < 13_000

    def test_traffic_holds_a_model_each_way(self):
        scenario = traffic.four_concepts().model_copy(update={"samples": 1500})
        up, down, _ = traffic.device_traffic(scenario)
        # A fleet this young has a generation of its shared model every few hundred labels.
        assert 337 < up < 14_000 and 2 * 337 < down < 20_000

    def test_an_agents_memory(self):
        footprint = agent_footprint(10_000)
        assert footprint.early > 20 and 20 < footprint.late <= footprint.peak
        assert 0 < footprint.early_cpu < 10 * footprint.cpu

    def test_the_real_commands_complete_a_round(self):
        seconds, lost = large_model(hidden=(64, 64), agents=2, rounds=1)
        assert seconds and not lost

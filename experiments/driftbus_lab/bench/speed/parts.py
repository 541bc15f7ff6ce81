"""The parts of `bench speed`: their sizes, their targets, and the lines that they print."""

import compileall
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from statistics import median

import click
import numpy as np

from driftbus_lab.bench._targets import Scorecard
from driftbus_lab.bench.real.datasets import DATA_SETS, load_plan
from driftbus_lab.bench.speed import scripted, startup, steps, traffic
from driftbus_lab.bench.speed.flower import Flower, Measured
from driftbus_lab.bench.speed.large import large_model
from driftbus_lab.bench.speed.memory import agent_footprint
from driftbus_lab.bench.speed.monitoring import MonitoringFleet
from driftbus_lab.bench.speed.rounds import Rounds, fleet_rounds
from driftbus_shared.errors import DriftbusError, missing_extra

_TURN = 20
"""Flower and Driftbus take turns of this many rounds, as a machine's speed wanders."""
_RIVER_ROWS = 20_000
"""The first trips, one after the other. river needs about a minute for them."""


class Bench:
    def __init__(
        self, card: Scorecard, flower: Path | None, agents: int, data: Path | None, release: str
    ) -> None:
        self._card, self._flower_folder, self._agents = card, flower, agents
        self._data, self._release = data, release
        # pip compiles what it installs. A checkout may lack that, which costs time and memory.
        for package in (*startup.COMMANDS.values(), "driftbus_shared"):
            (folder,) = importlib.import_module(package).__path__
            compileall.compile_dir(folder, quiet=2)

    def run(self, part: str) -> None:
        method = getattr(self, part)
        click.echo(f"\n{part}: {method.__doc__}")
        with self._or_not_measured(part):
            method()

    def learner(self) -> None:
        """predict and learn, 2-16-16-1, batch 1"""
        for name, target in (("numpy", 12), ("numba", 100)):
            with self._or_not_measured(f"{name} learner"):
                self._against_torch(f"{name} learner", steps.learner_step(name), target)

    def agent(self) -> None:
        """the whole guarded agent per sample: mature with 4 known clusters, and at its busiest"""
        for name, target in (("numpy", 5), ("numba", 10)):
            with self._or_not_measured(f"agent with {name}"):
                self._against_torch(f"agent with {name}", steps.GuardedFleet(name), target)
        with self._or_not_measured("young agent"):
            self._against_torch("young agent with numpy", steps.young_agent("numpy"), 1)

    def monitor(self) -> None:
        """a mature device that only monitors, per row of 32 correlated columns"""
        ours = MonitoringFleet(columns=32)
        self._against_torch("monitoring agent", ours, 5)
        wide, narrow = steps.race(MonitoringFleet(columns=320), ours, turns=5)
        title, ratio = f"ten times the columns: {_us(wide)}", wide / narrow
        self._card.add(title, f"{ratio:.1f}×", "linear: at most 12×", ratio <= 12)

    def river(self) -> None:
        """a lone agent with NumPy, against an adaptive random forest and half-space trees"""
        if self._data is None:
            raise DriftbusError("give --data, the folder that has bmw_i3")
        plan = load_plan(self._data, "bmw_i3")
        x = np.concatenate([trip.x for trip in plan.streams.values()])[:_RIVER_ROWS]
        y = np.concatenate([trip.y for trip in plan.streams.values()])[:_RIVER_ROWS]
        lone, member, theirs = steps.against_river(plan.spec, x, y)
        add, ratio = self._card.add, theirs / lone
        add(f"river, on {len(y):,} rows of bmw_i3", _us(theirs))
        add(f"without a broker: {_us(lone)}", f"{ratio:.1f}×", "at least 25× faster", ratio >= 25)
        add(f"with rounds and sums: {_us(member)}", f"{theirs / member:.1f}×")

    def replay(self) -> None:
        """the whole command on pv_india, by the clock, with each release's defaults"""
        if not (self._data and self._release):
            raise DriftbusError("it needs --data and --release")
        request = DATA_SETS["pv_india"].request(self._data)
        logs, weather = list(map(str, request.files)), ["--features", ",".join(request.features)]
        ours = [sys.executable, "-m", "driftbus_lab"]
        for title, flags in (("the weather", weather), ("all columns", [])):
            arguments = [*logs, "--target", request.target, *flags]
            new, old = (_replay_seconds(lab, arguments) for lab in (ours, [self._release]))
            figures = f"from {title}: {new:.1f} s, release {old:.1f} s"
            self._card.add(figures, f"{new / old:.2f}×", "at most 0.6×", new <= 0.6 * old)
        self._card.add("without a target", f"{_replay_seconds(ours, logs):.1f} s")

    def round(self) -> None:
        """15 agents as processes, 337 weights"""
        ours, theirs = self._rounds_beside_flower(turns=8, their_turn=_TURN, masked=False)
        ratio = ours.seconds / median(theirs.seconds)
        self._card.add("a round's time over Flower's", f"{ratio:.2f}×", "under 1×", ratio < 1)

    def masked(self) -> None:
        """the same with privacy.mask_weights, against SecAgg+, both through a counting relay"""
        add = self._card.add
        ours, theirs = self._rounds_beside_flower(turns=2, their_turn=4, masked=True)
        ratio = ours.seconds / median(theirs.seconds)
        add("a round's time over SecAgg+'s", f"{ratio:.2f}×", "at most 0.5×", ratio <= 0.5)
        title = f"bytes per device and round: {ours.bytes:,.0f}, SecAgg+ {theirs.bytes:,.0f}"
        ratio = ours.bytes / theirs.bytes
        add(title, f"{ratio:.2f}×", "under 1×", ratio < 1)

    def fleet(self) -> None:
        """many agents in one process, each on its own connection to Mosquitto"""
        ours = fleet_rounds(processes=1, each=self._agents, rounds=3)
        self._report_rounds(ours, f"{self._agents:,} agents")
        ratio = ours.cpu["coordinator"] / ours.cpu["broker"]
        self._card.add("coordinator's CPU time over Mosquitto's", f"{ratio:.2f}×")

    def members(self) -> None:
        """masked rounds of scripted members, each on its own connection to Mosquitto"""
        add, runs = self._card.add, []
        for count, rounds in ((self._agents, 3), (10 * self._agents, 2)):
            runs.append(
                ours := fleet_rounds(1, count, rounds, worker=scripted.__name__, masked=True)
            )
            self._report_rounds(ours, f"{count:,} members")
            error = abs(ours.step - scripted.mean_update(count)).max()
            add("largest error of a mean update", f"{error:.0e}", "under 5e-07", error < 5e-7)
        few, many = runs
        for title, ratio in (
            ("time for ten times the members", many.seconds / few.seconds),
            ("  the coordinator's CPU time", many.cpu["coordinator"] / few.cpu["coordinator"]),
        ):
            add(title, f"{ratio:.1f}×", "linear: at most 12×", ratio <= 12)

    def memory(self) -> None:
        """`edge-agent run` with the base install's learner, over 5 million samples"""
        add, ours = self._card.add, agent_footprint(5_000_000)
        add("agent's peak memory", f"{ours.peak:.1f} MiB", "at most 72 MiB", ours.peak <= 72)
        growth = ours.late - ours.early
        add("growth after the first tenth", f"{growth:+.2f} MiB", "flat: under 1 MiB", growth < 1)
        add("CPU time per sample, from CSV in to JSON out", _us(ours.cpu))
        ratio = 10 * ours.cpu / ours.early_cpu
        add("CPU time for ten times the samples", f"{ratio:.1f}×", "at most 12×", ratio <= 12)
        theirs = self._flower.measure(clients=2, rounds=100).client_mib
        add(f"a client of {self._flower.name}", f"{theirs:.1f} MiB")
        ratio = ours.peak / theirs
        add("the agent's memory over Flower's", f"{ratio:.2f}×", "under 0.6×", ratio < 0.6)

    def traffic(self) -> None:
        """bytes per device and round, at 10 samples a second and T = 300"""
        add, scenario = self._card.add, traffic.four_concepts()
        up, down, clusters = traffic.device_traffic(scenario)
        add("clusters", str(clusters), "at least 4", clusters >= 4)
        title, total = f"Driftbus: {up:,.0f} up and {down:,.0f} down", up + down
        add(title, f"{total:,.0f} B", "at most 4,500 B", total <= 4500)
        half, single = (traffic.accuracy(scenario, p, range(3)) for p in ("half", "single"))
        add("accuracy in half and in single precision", f"{half:.2%}, {single:.2%}")
        cost = 100 * (single - half)
        add("accuracy lost", f"{cost:+.2f} points", "at most 0.2", cost <= 0.2)
        theirs = self._flower.measure(clients=2, rounds=100, count_bytes=True).bytes
        add(self._flower.name, f"{theirs:,.0f} B")
        add("bytes over Flower's", f"{total / theirs:.2f}×")

    def large(self) -> None:
        """1,005,001 weights, one cluster, 5 agents as processes"""
        add, (seconds, lost) = self._card.add, large_model(hidden=(1000, 1000), agents=5, rounds=5)
        add("rounds with all 5 agents", str(len(seconds)), "5", len(seconds) >= 5)
        add("the slowest of them", _ms(max(seconds, default=0)))
        add("connections lost", str(lost), "0", not lost)

    def startup(self) -> None:
        """--help, the slowest of each command and its subcommands"""
        for name in startup.COMMANDS:
            line, seconds = max(startup.help_seconds(name).items(), key=lambda item: item[1])
            self._card.add(f"{line} --help", _ms(seconds), "under 300 ms", seconds < 0.3)

    @cached_property
    def _flower(self) -> Flower:
        return Flower(self._flower_folder)

    def _against_torch(self, name: str, ours: steps.Contender, target: int) -> None:
        seconds, torch = steps.race(ours, steps.torch_step())
        ratio = torch / seconds
        figures = f"{name}: {_us(seconds)}, torch {_us(torch)}"
        self._card.add(figures, f"{ratio:.1f}×", f"at least {target}× faster", ratio >= target)

    def _rounds_beside_flower(
        self, turns: int, their_turn: int, masked: bool
    ) -> tuple[Rounds, Measured]:
        taken: list[Measured] = []
        with self._flower.running(15, their_turn, count_bytes=masked, masked=masked) as turn:

            def alternate(round: int) -> None:
                if round % _TURN == 0:
                    taken.append(turn())

            ours = fleet_rounds(15, 1, turns * _TURN, alternate, masked=masked, count_bytes=masked)
        seconds = [each for one in taken for each in one.seconds[1:]]  # The first follows a pause.
        theirs = taken[-1]._replace(seconds=seconds, cpu=median(one.cpu for one in taken))
        self._report_rounds(ours)
        self._card.add(self._flower.name, _ms(median(seconds)))
        self._card.add("  CPU time of its server and clients", _ms(theirs.cpu))
        return ours, theirs

    def _report_rounds(self, rounds: Rounds, name: str = "Driftbus") -> None:
        self._card.add(name, _ms(rounds.seconds))
        for part, seconds in rounds.cpu.items():
            self._card.add(f"  CPU time of the {part}", _ms(seconds))
        self._card.add("  peak memory of the coordinator", f"{rounds.coordinator_mib:.0f} MiB")
        self._card.add("updates lost", str(rounds.lost), "0", not rounds.lost)

    @contextmanager
    def _or_not_measured(self, name: str) -> Iterator[None]:
        """A figure or a reference that cannot be had is a miss, and the other parts still run."""
        try:
            try:
                yield
            except ModuleNotFoundError as error:
                raise missing_extra(error) from None
        except DriftbusError as error:
            self._card.add(f"{name} (not measured)", "", str(error), met=False)


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms"


def _replay_seconds(lab: list[str], arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        start, command = time.perf_counter(), [*lab, "replay", *arguments, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise DriftbusError(f"{lab[0]} failed: {done.stderr.strip()}")
        return time.perf_counter() - start


def _us(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs"

"""A memory fleet whose agents are dealt out to several processes, and which gives the same record.

This process keeps the bus and the coordinator. An agent affects others only through the bus, so
all can take their turns at once, if what they send is then put on the bus in the order of turns.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

from driftbus_lab.fleet.memory import COORDINATOR, MemoryFleet
from driftbus_lab.forking import forked
from driftbus_lab.plan import Observer, Plan, Record
from driftbus_shared.topics import Publication

_Turn: TypeAlias = tuple[str, Publication | tuple[bool, bool] | None]
"""A device, and a delivery for it; or whether it gets a tick and a row; or None at the end."""
_Job: TypeAlias = tuple[float, float | None, list[_Turn]]
"""The fleet's clock, its data time, and the turns of one process's devices."""


class SpreadFleet(MemoryFleet):
    """It can only `run`. Of an agent in another process, this one knows only the count of rows."""

    def __init__(self, plan: Plan, observer: Observer, processes: int) -> None:
        super().__init__(plan, observer, connect=False, stored=False)
        shortest_first = sorted(plan.streams, key=lambda name: len(plan.streams[name].y))
        self._process_of = {name: at % processes for at, name in enumerate(shortest_first)}
        self._processes = processes
        self.connect_coordinator()
        for name in plan.streams:
            self.connect(name)

    def run(self) -> Record:
        with forked(self._work, self._processes) as self._run_jobs:
            self.deliver()
            while not self.simulation.finished:
                self.step()
            names = list(self.simulation.players)
            played = self._take([(name, None) for name in names])
        return self.simulation.close(dict(zip(names, played, strict=True)))

    def play(self, tick: bool, due: set[str]) -> None:
        players = self.simulation.players
        turns = [(name, (tick, name in due)) for name in self.simulation.in_turn(tick, due)]
        for (name, _), sent in zip(turns, self._take(turns), strict=True):
            if self._process_of[name] and name in due:
                players[name].agent.rows += 1
            if sent:
                self.send(name, *sent)

    def deliver(self) -> None:
        while wave := list(self.bus.deliveries(self.simulation.now)):
            sent = iter(self._take([turn for turn in wave if turn[0] != COORDINATOR]))
            for client, publication in wave:
                if client == COORDINATOR:
                    self.deliver_to_coordinator(publication)
                else:
                    self.simulation.record.bytes_down += publication.size
                    self.send(client, *next(sent))

    def _take(self, turns: Sequence[_Turn]) -> list[Any]:
        """What `_work` gives for each turn, in their order."""
        now, data_time = self.simulation.now, self.simulation.data_time
        jobs: dict[int, _Job] = defaultdict(lambda: (now, data_time, []))
        for turn in turns:
            jobs[self._process_of[turn[0]]][2].append(turn)
        results = {process: iter(own) for process, own in self._run_jobs(jobs).items()}
        return [next(results[self._process_of[name]]) for name, _ in turns]

    def _work(self, job: _Job) -> list[object]:
        """For each turn: the agent's subscriptions and what it has sent, or its player's result."""
        now, self.simulation.data_time, turns = job
        results: list[object] = []
        for name, turn in turns:
            player = self.simulation.players[name]
            agent = player.agent
            if turn is None:
                results.append(player.result())
            elif isinstance(turn, Publication):
                agent.receive(turn.topic, turn.payload, now)
                results.append((agent.subscriptions, agent.drain()))
            else:
                tick, row = turn
                if tick:
                    agent.tick(now)
                if row:
                    player.step()
                results.append((agent.subscriptions, agent.drain()) if agent.outbox.queue else None)
        return results

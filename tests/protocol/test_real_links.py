"""A slow line, and vehicles that connect only while parked: on a real broker, in real time."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager, closing

from driftbus_agent.runtime.connection import Connection
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_lab.fleet.bus import Line
from driftbus_lab.fleet.simulation import Simulation
from driftbus_lab.plan import Observer
from driftbus_lab.scenarios import build
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.broker import BrokerSettings
from tests.links import Peer, running, until
from tests.protocol.throttle import throttled
from tests.small_scenario import small


@asynccontextmanager
async def served(broker, devices, **changes):
    """A simulation whose coordinator is on the broker. Its devices are the test's to connect."""
    schedule = {"staggered": {"devices": devices, "order": ["A"]}}
    plan, _ = build(small(schedule=schedule, **changes))
    with closing(Simulation(plan, Observer())) as simulation:
        settings = BrokerSettings(url=broker.url)
        service = CoordinatorService(simulation.coordinator, settings, time.monotonic)
        async with running(service, wait=False):
            await until(lambda: service.link.connected and service.link.idle)
            yield simulation


def parts_of(events, name):
    parts = (part for event in events for part in event.get("contributions", ()))
    return [part for part in parts if part["device"] == name]


async def test_through_a_throttled_link_a_large_model_counts_and_holds_nobody_up(broker):
    """Both devices have work for every round. All of `[rounds]` is at its default."""
    model = {"hidden": [90, 90], "precision": "single"}
    rate, changes = 45, {"samples": 10_000, "rounds": {}, "model": model}
    listener = Peer(broker.url, "listener", ["driftbus/+/up/+/update"])
    async with (
        served(broker, 2, **changes | {"policy": {"name": "global"}}) as simulation,
        throttled(broker.port, Line(64_000, 0.6)) as throttle,
    ):
        fast, slow = players = list(simulation.players.values())
        connections = [
            Connection(player.agent, BrokerSettings(url=url))
            for player, url in ((fast, broker.url), (slow, throttle.url))
        ]
        async with running(listener, *connections, wait=False):
            await until(lambda: all(player.agent.membership.base for player in players), 90)
            began = time.monotonic()
            while len(rounds := [e for e in simulation.record.events if "round" in e]) < 10:
                await asyncio.sleep(0.1)
                while fast.agent.rows < (time.monotonic() - began) * rate:
                    for player, connection in zip(players, connections, strict=True):
                        player.step(), connection.flush()
            await until(lambda: connections[1].link.idle)
            sent = throttle.up

    name = slow.agent.device
    updates = [p.payload for p in listener.heard if f"/{name}/" in p.topic]
    offers = {codec.decode(update, m.Update).span.first: len(update) for update in updates}
    waited = sum(event["seconds"] for event in rounds)
    counted = parts_of(rounds, name)
    print(f"\nin {len(counted)} of {len(rounds)} rounds, which were open for {waited:.1f} s;")
    print(f"sent {sent:,} bytes for {len(offers)} updates of {max(offers.values()):,}")
    assert min(offers.values()) > 34_000
    assert len(counted) >= len(rounds) / 2 and len(parts_of(rounds, fast.agent.device)) >= 9
    assert len(counted) >= len(offers) - 1 and sent <= 1.5 * sum(offers.values())
    assert waited <= simulation.plan.spec.rounds.deadline


async def test_three_vehicles_that_connect_only_while_parked_get_their_samples_counted(broker):
    """The fleet starts cold, and no vehicle has been online before its first trip."""
    trips, rows = 6, 2000
    timing = {"min_interval": 0.05, "retry": 0.3, "heartbeat": 1.0, "deadline": 2.0}
    async with served(broker, 3, samples=trips * rows, pretrain=0, rounds=timing) as simulation:
        events = simulation.record.events
        for trip in range(1, trips + 1):
            for name, player in simulation.players.items():
                connection = Connection(player.agent, BrokerSettings(url=broker.url))
                for _ in range(rows):
                    player.step(), connection.flush()

                def shared(name=name, last=trip * rows - 200):
                    """The newest samples wait for their clearance."""
                    return any(part["last"] >= last for part in parts_of(events, name))

                async with running(connection, wait=False):
                    await until(shared)

    counted = Counter()
    for name in simulation.players:
        counted[name] = sum(part["count"] for part in parts_of(events, name)) / (trips * rows)
    print("\nshares counted:", dict(counted))
    assert min(counted.values()) > 0.9

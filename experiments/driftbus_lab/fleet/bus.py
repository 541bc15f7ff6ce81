"""A broker in memory: the same topics and bytes, on a virtual clock, with faults from a seed."""

import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from paho.mqtt.client import topic_matches_sub

from driftbus_shared.topics import Publication

_Kind = Literal["delivery", "upload", "confirmation"]


@dataclass(frozen=True)
class Faults:
    """The chance that a delivery is lost or doubled, and its longest delay in seconds."""

    loss: float = 0.0
    duplication: float = 0.0
    delay: float = 0.0


@dataclass(frozen=True)
class Line:
    """A client's way to the broker: bits a second in each direction, and a round trip's seconds."""

    speed: float
    round_trip: float = 0.0


@dataclass
class _Connection:
    """Each direction carries one message at a time, and is busy until `up` or `down`."""

    line: Line
    up: float = 0.0
    down: float = 0.0
    unconfirmed: int = 0

    def upload(self, size: int, now: float) -> float:
        """When `size` bytes that set out now have arrived."""
        self.up = max(self.up, now) + 8 * size / self.line.speed
        return self.up + self.line.round_trip / 2

    def download(self, size: int, now: float) -> float:
        self.down = max(self.down, now) + 8 * size / self.line.speed
        return self.down + self.line.round_trip / 2


class _Transit(NamedTuple):
    """A delivery to `client`; or, on a line, its `upload` or the confirmation of that."""

    arrival: float
    order: int
    kind: _Kind
    client: str
    connection: _Connection | None
    publication: Publication


class Bus:
    """A client is connected while it has subscriptions. Random delays also reorder messages.

    Messages take no time, except those of a client in `lines`. What is on a line is lost when its
    client disconnects, and a change of line takes effect at the next connection.
    """

    def __init__(self, seed: int, faults: Faults) -> None:
        self.faults = faults
        self.lines: dict[str, Line] = {}
        self._connections: dict[str, _Connection] = {}
        self._random = random.Random(seed)
        self._filters: dict[str, frozenset[str]] = {}
        self._subscribers: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.retained: dict[str, Publication] = {}
        self._order = itertools.count()
        self._queue: list[_Transit] = []

    def connected(self, client: str) -> bool:
        return bool(self._filters.get(client))

    def subscribe(self, client: str, filters: frozenset[str], now: float) -> None:
        """Set all of a client's filters. A wildcard may only stand at the last level."""
        before, self._filters[client] = self._filters.get(client, frozenset()), filters
        if filters == before:
            return
        if not filters:
            self._connections.pop(client, None)
        elif not before and client in self.lines:
            self._connections[client] = _Connection(self.lines[client])
        for pattern in before - filters:
            del self._subscribers[pattern][client]
        for pattern in sorted(filters - before):
            self._subscribers[pattern][client] = None
            for topic, publication in self.retained.items():
                if topic_matches_sub(pattern, topic):
                    self._post(client, publication, now)

    def unconfirmed(self, client: str) -> int | None:
        """How many of its publications the broker has yet to confirm, if it is on a line."""
        if connection := self._connections.get(client):
            return connection.unconfirmed
        return 0 if client in self.lines else None

    def publish(self, publication: Publication, now: float, sender: str = "") -> None:
        if connection := self._connections.get(sender):
            connection.unconfirmed += 1
            self._carry(connection.upload(publication.size, now), "upload", sender, publication)
            return
        topic = publication.topic
        if publication.retain:
            self.retained[topic] = publication
            if not publication.payload:
                del self.retained[topic]
            publication = Publication(topic, publication.payload)
        levels = topic.split("/")
        patterns = ["/".join([*levels[:depth], "#"]) for depth in range(len(levels))]
        for pattern in (topic, "/".join([*levels[:-1], "+"]), *patterns):
            for client in self._subscribers.get(pattern, ()):
                self._post(client, publication, now)

    def pending(self, now: float) -> bool:
        return bool(self._queue) and self._queue[0][0] <= now

    def deliveries(self, now: float) -> Iterator[tuple[str, Publication]]:
        """What has arrived by `now`, including what is published meanwhile."""
        while self.pending(now):
            arrival, _, kind, client, connection, publication = heapq.heappop(self._queue)
            if connection is not self._connections.get(client) or not self.connected(client):
                continue
            if connection is None or kind == "delivery":
                yield client, publication
            elif kind == "upload":
                self._carry(connection.download(0, arrival), "confirmation", client, publication)
                self.publish(publication, arrival)
            else:
                connection.unconfirmed -= 1

    def _post(self, client: str, publication: Publication, now: float) -> None:
        faults, chance = self.faults, self._random.random
        for _ in range(1 + (chance() < faults.duplication)):
            if chance() >= faults.loss:
                connection = self._connections.get(client)
                arrival = connection.download(publication.size, now) if connection else now
                self._carry(arrival + faults.delay * chance(), "delivery", client, publication)

    def _carry(self, arrival: float, kind: _Kind, client: str, publication: Publication) -> None:
        connection = self._connections.get(client)
        transit = _Transit(arrival, next(self._order), kind, client, connection, publication)
        heapq.heappush(self._queue, transit)

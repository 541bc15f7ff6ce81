"""A broker in memory: the same topics and bytes, on a virtual clock, with faults from a seed."""

import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from paho.mqtt.client import topic_matches_sub

from driftbus_shared.topics import Publication


@dataclass(frozen=True)
class Faults:
    """The chance that a delivery is lost or doubled, and its longest delay in seconds."""

    loss: float = 0.0
    duplication: float = 0.0
    delay: float = 0.0


class Bus:
    """A client is connected while it has subscriptions. Random delays also reorder messages."""

    def __init__(self, seed: int, faults: Faults) -> None:
        self.faults = faults
        self._random = random.Random(seed)
        self._filters: dict[str, frozenset[str]] = {}
        self._subscribers: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.retained: dict[str, Publication] = {}
        self._order = itertools.count()
        self._queue: list[tuple[float, int, str, Publication]] = []

    def connected(self, client: str) -> bool:
        return bool(self._filters.get(client))

    def subscribe(self, client: str, filters: frozenset[str], now: float) -> None:
        """Set all of a client's filters. A wildcard may only stand at the last level."""
        before, self._filters[client] = self._filters.get(client, frozenset()), filters
        for pattern in before - filters:
            del self._subscribers[pattern][client]
        for pattern in sorted(filters - before):
            self._subscribers[pattern][client] = None
            for topic, publication in self.retained.items():
                if topic_matches_sub(pattern, topic):
                    self._post(client, publication, now)

    def publish(self, publication: Publication, now: float) -> None:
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
            _, _, client, publication = heapq.heappop(self._queue)
            if self.connected(client):
                yield client, publication

    def _post(self, client: str, publication: Publication, now: float) -> None:
        faults, chance = self.faults, self._random.random
        for _ in range(1 + (chance() < faults.duplication)):
            if chance() >= faults.loss:
                arrival = now + faults.delay * chance()
                heapq.heappush(self._queue, (arrival, next(self._order), client, publication))

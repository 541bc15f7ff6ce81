"""A worker with members that learn nothing, so that one process can hold ten thousand.

Each has the agent's own `SumClient`, and adds the same update to every masked round.
"""

import asyncio
import gc
import math
import time

import numpy as np

from driftbus_agent.core.outbox import Outbox
from driftbus_agent.core.sum_client import SumClient
from driftbus_lab.bench.speed.job import CLUSTER, round_spec
from driftbus_lab.bench.speed.worker import Start, serve_orders
from driftbus_shared import codec, masks, migration, weights_sum
from driftbus_shared import messages as m
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.masked_sums import Addend, Recipe, Samples, Subject
from driftbus_shared.model import Array
from driftbus_shared.mqtt.link import Link
from driftbus_shared.spec import MIN_SAMPLES
from driftbus_shared.topics import Publication, Topics

_AT_ONCE = 200
_SPEC = round_spec(masked=True)
_TOPICS, _SAMPLES = Topics(_SPEC.fleet), _SPEC.rounds.samples


def update_of(number: int) -> Array:
    return np.random.default_rng(number).normal(0, 0.01, _SPEC.weight_count)


def mean_update(members: int) -> Array:
    return np.asarray(np.mean([update_of(number) for number in range(members)], 0))


class _Member:
    """It is its own `Summand`. It repeats nothing, since loopback loses nothing."""

    def __init__(self, crowd: "Scripted", number: int, url: str) -> None:
        name = f"device-{number}"
        self._crowd, self._update = crowd, update_of(number)
        self._version = self._catalog = self._reported = 0
        self.last_sent = math.inf
        self._outbox = Outbox(_SPEC, name, 2**31, 0)
        self._sums = SumClient(_SPEC, self._outbox, None, masks.system_random)
        self._sums.summands["weights"] = self
        self.link = Link(
            BrokerSettings(url=url), name, on_message=self._hear, on_connect=self._hello
        )
        self.link.subscribe([_TOPICS.down(name, "+"), _TOPICS.cluster(CLUSTER, "model")])

    @property
    def answered(self) -> bool:
        return self._outbox.welcomed and not self._outbox.open(m.Up)

    def beat(self) -> None:
        beat = {"cluster": CLUSTER, "version": self._version, "catalog": self._catalog}
        self._outbox.send(self._outbox.make(m.Heartbeat, None, **beat))
        self._flush()

    def report(self, samples: int) -> None:
        self._reported = samples
        self._sums.hurry()
        self._flush()

    def news(self) -> dict[Subject, Samples]:
        count = self._reported
        return {Subject("weights", CLUSTER): Samples(count, count)} if count else {}

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend:
        first = self._version * _SAMPLES
        span = m.Span(first=first, last=first + _SAMPLES - 1, count=_SAMPLES)
        fields = {"span": span, "scores": [m.Score(CLUSTER, self._version, 0.1, _SAMPLES)]}
        numbers = weights_sum.numbers(self._update, _SAMPLES, recipe)
        return Addend(numbers, Samples(_SAMPLES, _SAMPLES), span.last + 1, fields)

    def spent(self, subject: Subject, mark: int) -> None:
        self._reported = 0

    def _hello(self) -> None:
        fields = {"stream": 1, "release": m.RELEASE, "layout": migration.announced(_SPEC)}
        self._outbox.send(self._outbox.make(m.Hello, None, **fields))
        self._flush()

    def _hear(self, publication: Publication) -> None:
        outbox, kind = self._outbox, codec.kind_on(_TOPICS, publication.topic)
        if kind is m.Version:
            if not publication.retain:
                self._version += 1
                self._crowd.count()
            return
        message = codec.decode(publication.payload, kind)
        if isinstance(message, m.Assignment):
            outbox.epoch, outbox.welcomed = message.epoch, True
            self._catalog = message.catalog.serial
        elif isinstance(message, m.Catalog):
            self._catalog = message.serial
        elif isinstance(message, m.Ack):
            outbox.settle(message.seq)
        self._sums.receive(message)
        self._flush()

    def _flush(self) -> None:
        while self._outbox.queue:
            self.link.publish(self._outbox.queue.pop(0))
            self.last_sent = time.monotonic()


class Scripted:
    def __init__(self, url: str, first: int, count: int, masked: bool) -> None:
        assert masked
        members = [_Member(self, first + n, url) for n in range(count)]
        self._batches = [members[at : at + _AT_ONCE] for at in range(0, count, _AT_ONCE)]
        self._count, self._behind, self._done = count, 0, asyncio.Event()

    async def connect(self, start: Start) -> None:
        start(self._stay_online())
        for batch in self._batches:
            for member in batch:
                start(member.link.run())
            await _answered(batch)
        gc.freeze()  # Or the collector's walks over all these clients would be timed.

    async def _stay_online(self) -> None:
        """A member sends a heartbeat only if it has long had nothing else to say."""
        heartbeat = _SPEC.rounds.heartbeat
        while True:
            await asyncio.sleep(heartbeat / 4)
            since = time.monotonic() - 2 * heartbeat
            for member in (one for batch in self._batches for one in batch):
                if member.last_sent < since:
                    member.beat()

    async def prepare(self) -> None:
        """Each has enough samples for a part, and none has enough to call for a round."""
        for batch in self._batches:
            for member in batch:
                member.report(MIN_SAMPLES)
            await _answered(batch)
        self._behind = self._count
        self._done.clear()

    async def lead(self) -> tuple[float, float]:
        began = time.monotonic()
        self._batches[0][0].report(_SAMPLES)
        await self._done.wait()
        return began, time.monotonic()

    def count(self) -> None:
        self._behind -= 1
        if not self._behind:
            self._done.set()


async def _answered(members: list[_Member]) -> None:
    for member in members:
        while not member.answered:
            await asyncio.sleep(0.005)


if __name__ == "__main__":
    serve_orders(Scripted)

"""A worker with members that only speak the protocol, so that one process can hold ten thousand."""

import asyncio
import time
from typing import Any

import numpy as np

from driftbus_agent.core.outbox import Outbox
from driftbus_lab.bench.speed.crowd import crowd_spec
from driftbus_lab.bench.speed.job import CLUSTER, hello_fields, update_fields
from driftbus_lab.bench.speed.worker import Start, serve_orders
from driftbus_shared import codec
from driftbus_shared import messages as m
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt.link import Link
from driftbus_shared.topics import Publication, Topics

_AT_ONCE = 200


class _Member:
    """Says hello, and answers each call with the `update` that was made for it."""

    def __init__(self, crowd: "Scripted", name: str, url: str) -> None:
        self.outbox = Outbox(crowd.spec, name, 2**31, 0)
        self.update: Publication | None = None
        self.welcomed = asyncio.Event()
        self._crowd = crowd
        self.link = Link(
            BrokerSettings(url=url), name, on_message=self._hear, on_connect=self._hello
        )
        topics = Topics(crowd.spec.fleet)
        self.link.subscribe([topics.down(name, "assignment"), topics.cluster(CLUSTER, "+")])

    def say(self, kind: type[m.Up], **fields: Any) -> Publication:
        return self.outbox.publication(self.outbox.make(kind, **fields))

    def _hello(self) -> None:
        self.link.publish(self.say(m.Hello, **hello_fields(self._crowd.spec)))

    def _hear(self, message: Publication) -> None:
        if message.topic.endswith("assignment"):
            self.outbox.epoch = codec.decode(message.payload, m.Assignment).epoch
            self.welcomed.set()
        elif not message.topic.endswith("collect"):
            self._crowd.count()
        elif self.update:
            self.link.publish(self.update)
            self.update = None


class Scripted:
    def __init__(self, url: str, first: int, count: int) -> None:
        self.spec, self._rng = crowd_spec(), np.random.default_rng(first)
        self._members = [_Member(self, f"device-{first + n}", url) for n in range(count)]
        self._base, self._behind, self._done = -1, 0, asyncio.Event()

    async def connect(self, start: Start) -> None:
        for first in range(0, len(self._members), _AT_ONCE):
            batch = self._members[first : first + _AT_ONCE]
            for member in batch:
                start(member.link.run())
            for member in batch:
                await member.welcomed.wait()

    async def prepare(self) -> None:
        """A heartbeat is due from each, and is over before the round is timed."""
        self._base += 1
        fields = update_fields(self.spec, self._rng, self._base)
        for member in self._members:
            beat = {"cluster": CLUSTER, "version": self._base, "catalog": 1, "rows": 0}
            member.link.publish(member.say(m.Heartbeat, **beat))
            member.update = member.say(m.Update, **fields)
            await asyncio.sleep(0)
        await asyncio.sleep(len(self._members) / 5000)
        self._behind = len(self._members)
        self._done.clear()

    async def lead(self) -> tuple[float, float]:
        began, first = time.monotonic(), self._members[0]
        first.link.publish(first.say(m.Request, cluster=CLUSTER, version=self._base))
        await self._done.wait()
        return began, time.monotonic()

    def count(self) -> None:
        self._behind -= 1
        if not self._behind:
            self._done.set()


if __name__ == "__main__":
    serve_orders(Scripted)

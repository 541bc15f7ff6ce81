"""`driftbus check-broker`: tries each thing that Driftbus needs of a broker.

It uses the coordinator's login, and topics below `driftbus/<fleet>/check/` that no one else reads.
A broker may allow an account only one connection, so no check depends on having two.
"""

import asyncio
import math
import secrets
import time
from contextlib import AbstractAsyncContextManager, closing, suppress

from driftbus_coordinator.runtime.lease import INTERVAL
from driftbus_shared.accounts import account
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.checklist import Checklist, Verdict
from driftbus_shared.errors import UserError
from driftbus_shared.mqtt import problems
from driftbus_shared.mqtt.one_shot import OneShotConnection, connect_once
from driftbus_shared.mqtt.problems import LinkProblem
from driftbus_shared.mqtt.session import Session
from driftbus_shared.spec import FleetSpec
from driftbus_shared.topics import MAX_PAYLOAD, Publication, Topics

PATIENCE = 5.0
_SLOWEST = 100_000
"""Bytes a second. A large message gets this much longer to come back."""
_MESSAGES_PER_DEVICE = 2
"""When a round closes, a device's update and one more message of its may wait at the broker."""
_FIRST_BURST = 2_000
_LONGEST_BURST = 30.0
"""Seconds. The full burst is not sent if the first shows that it would take longer."""
_LARGEST_BURST = 60_000
"""MQTT can number 65,535 messages that await their acknowledgement."""


def _size_needed(spec: FleetSpec) -> int:
    """A model in single precision, with room for each input's statistics and for the rest."""
    return min(4 * spec.weight_count + 64 * spec.data.inputs + 32 * 1024, MAX_PAYLOAD)


class BrokerCheck:
    def __init__(
        self, spec: FleetSpec, broker: BrokerSettings, max_devices: int, checklist: Checklist
    ) -> None:
        self._max_devices = max_devices
        self._spec, self._broker, self._list = spec, broker, checklist
        token = secrets.token_hex(4)
        self._id = f"driftbus{token}"  # a form that every broker must accept
        self._root = f"{Topics(spec.fleet).root}check/{token}"
        self._nodes: list[BrokerSettings] = []

    async def run(self) -> None:
        await self._spare_the_coordinator()
        for node in self._broker.nodes():
            try:
                async with self._connect(node):
                    self._list.note("login", "ok", f"at {node.address}")
                self._nodes.append(node)
            except LinkProblem as problem:
                self._list.note("login", "FAIL", str(problem))
        usable = bool(self._nodes)
        for name, check in (
            ("topic rights", self._rights),
            ("retained", self._retained),
            ("wills", self._wills),
            ("message size", self._size),
            ("queue", self._queue),
            ("client ids", self._client_ids),
        ):
            verdict: Verdict
            try:
                verdict, text = await check() if usable else ("skip", "not reached")
            except LinkProblem as problem:
                verdict, text = "FAIL", str(problem)
            self._list.note(name, verdict, text)
            usable &= not (name == "topic rights" and verdict == "FAIL")

    def _connect(self, node: BrokerSettings) -> AbstractAsyncContextManager[OneShotConnection]:
        return connect_once(node, self._id)

    async def _spare_the_coordinator(self) -> None:
        """A running one renews its lease. Without a probe, this look may itself push it off."""
        topic, broker = Topics(self._spec.fleet).coordinator, self._broker
        for login in filter(None, (broker.probe(), broker)) if broker.identified else ():
            lease = None
            try:
                async with self._connect(login) as connection:
                    await connection.subscribe([topic])
                    lease = await connection.receive(topic, INTERVAL / 2)
                    if not (lease and await connection.receive(topic, 2.5 * INTERVAL)):
                        return
            except LinkProblem:
                if not lease:
                    continue
            raise UserError(
                f"a coordinator is serving the fleet {self._spec.fleet}, and checking with its "
                "login could disconnect it. Stop it first"
            )

    async def _rights(self) -> tuple[Verdict, str]:
        if not await self._echoes(1):
            raise problems.dropped(f"{self._root}/echo", self._broker)
        return "ok", f"it can use {self._broker.on_wire(Topics(self._spec.fleet).root)}#"

    async def _echoes(self, size: int) -> bool:
        topic = f"{self._root}/echo"
        async with self._connect(self._nodes[0]) as connection:
            await connection.subscribe([topic])
            connection.link.publish(Publication(topic, bytes(size)))
            with suppress(LinkProblem):
                return await connection.receive(topic, PATIENCE + size / _SLOWEST) is not None
        return False

    async def _retained(self) -> tuple[Verdict, str]:
        topic, first = f"{self._root}/kept", self._nodes[0]
        need = "devices would never get the spec or the models"
        try:
            await self._retain(topic, b"kept")
        except LinkProblem:
            return "FAIL", f"{first.address} hangs up on a retained message, so {need}"
        try:
            for node in self._nodes:
                if await self._finds(node, f"{self._root}/+", topic):
                    continue
                if await self._finds(node, topic, topic):
                    return "FAIL", f"{node.address} gives wildcard filters none, so {need}"
                return "FAIL", f"what {first.address} was given is not at {node.address}, so {need}"
        finally:
            await self._retain(topic, b"")
        return "ok", "retained messages reach wildcard filters, at every address"

    async def _retain(self, topic: str, payload: bytes) -> None:
        async with self._connect(self._nodes[0]) as connection:
            await connection.send(Publication(topic, payload, retain=True))

    async def _finds(self, node: BrokerSettings, topic_filter: str, topic: str) -> bool:
        async with self._connect(node) as connection:
            await connection.subscribe([topic_filter])
            return await connection.receive(topic, PATIENCE) is not None

    async def _wills(self) -> tuple[Verdict, str]:
        topic, node = f"{self._root}/will", self._nodes[0]
        try:
            async with self._connect(node) as listener:
                await listener.subscribe([topic])
                await self._vanish(Publication(topic, b"gone"))
                sent = await listener.receive(topic, PATIENCE) is not None
        except LinkProblem:  # one connection at a time: a retained will can be read afterwards
            await self._vanish(Publication(topic, b"gone", retain=True))
            sent = await self._finds(node, topic, topic)
            await self._retain(topic, b"")
        if not sent:
            return "FAIL", "no will came, so a lost device would look online until it times out"
        return "ok", "a client that vanishes is announced"

    async def _vanish(self, will: Publication) -> None:
        node = self._nodes[0]
        with closing(Session(node, node.client_id or f"{self._id}w", will)) as session:
            await session.open()

    async def _size(self) -> tuple[Verdict, str]:
        needed = size = _size_needed(self._spec)
        need = f"this fleet's model needs {_kib(needed)}"
        if not await self._echoes(needed):
            return "FAIL", f"{need}, and that does not pass; raise the broker's limit"
        while size < MAX_PAYLOAD:
            larger = min(8 * size, MAX_PAYLOAD)
            if not await self._echoes(larger):
                return "ok", f"{need}; the limit lies between {_kib(size)} and {_kib(larger)}"
            size = larger
        return "ok", f"{need}; Driftbus's largest, {_kib(size)}, passes too"

    async def _queue(self) -> tuple[Verdict, str]:
        devices = self._max_devices
        needed = _MESSAGES_PER_DEVICE * devices
        full = min(needed, _LARGEST_BURST)
        for sent in sorted({min(_FIRST_BURST, full), full}):
            started = time.monotonic()
            if (arrived := await self._burst(sent)) < sent:
                break
            if sent == full:
                return "ok", f"{sent:,} messages at once all arrive"
            rate = sent / (time.monotonic() - started)
            if full / rate > _LONGEST_BURST:
                return "warn", (
                    f"{sent:,} messages at once all arrive, but only {rate:,.0f} a second, so the "
                    f"{needed:,} that coordinator.max_devices needs were not tried"
                )
        return "FAIL", (
            f"only {arrived:,} of {sent:,} messages at once arrive, so a round of over "
            f"{arrived // _MESSAGES_PER_DEVICE:,} devices may lose updates. Raise the broker's "
            f"queue for a client to {needed:,} or more (in Mosquitto: max_queued_messages), or "
            f"lower coordinator.max_devices from {devices:,}"
        )

    async def _burst(self, count: int) -> int:
        """How many of `count` messages come back, if all are sent before any is acknowledged.

        The broker must queue them meanwhile. A marker that comes back shows that no more will.
        """
        topic, node = f"{self._root}/burst", self._nodes[0]
        heard: set[bytes] = set()
        session = Session(
            node, node.client_id or self._id, on_message=lambda _, one: heard.add(one.payload)
        )
        with closing(session):
            await session.open()
            await session.subscribe([topic], 1)
            for number in range(count):
                session.send(Publication(topic, b"%d" % number))
            progress, deadline = None, math.inf
            while len(heard) < count and b"marker" not in heard and time.monotonic() < deadline:
                if (await asyncio.wait([session.ended], timeout=0.05))[0]:
                    break
                if progress != (progress := (len(heard), session.in_flight)):
                    deadline = time.monotonic() + PATIENCE
                elif not session.in_flight:
                    session.send(Publication(topic, b"marker"))
        return len(heard - {b"marker"})

    async def _client_ids(self) -> tuple[Verdict, str]:
        longest = account(self._spec.fleet, "device", self._id.ljust(64, "x"))
        try:
            async with self._connect(self._nodes[0].model_copy(update={"client_id": longest})):
                return "ok", f"it accepts dots, and {len(longest)} characters"
        except LinkProblem:
            text = "it refuses long ids with dots; give every client its own broker.client_id"
            return "warn" if self._broker.client_id else "FAIL", text


def _kib(size: int) -> str:
    return f"{math.ceil(size / 1024):,} KiB"

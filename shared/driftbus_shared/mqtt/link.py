"""The connection to the broker, which comes back by itself, at any of the broker's addresses.

A `Link` makes one `Session` after another. Only MQTT 3.1.1 features are used. An acknowledged
publication is still not a delivery: the protocol above confirms and repeats what matters.

There is no incoming queue to bound. A message is handed over as it is read, so a slow reader slows
the socket, and the backlog waits in the broker's bounded queue.

Sessions are clean, so subscribing with QoS 1 buys only that bound, and never a second delivery. A
cluster may replicate each such subscription, and then fail to make one while a node is down: NATS
fails one in three. So with several addresses, or once a subscription has failed, it asks for QoS 0.
"""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing

from paho.mqtt.client import topic_matches_sub

from driftbus_shared.broker import Address, BrokerSettings
from driftbus_shared.errors import UserError
from driftbus_shared.mqtt import problems
from driftbus_shared.mqtt.problems import LinkProblem
from driftbus_shared.mqtt.session import KEEPALIVE as KEEPALIVE
from driftbus_shared.mqtt.session import Session
from driftbus_shared.topics import MAX_PAYLOAD, Publication

log = logging.getLogger(__name__)

MAX_WAITING = 50_000
MAX_WAITING_BYTES = 8 * MAX_PAYLOAD
BACKOFF = (0.1, 4.0)
"""The first and the longest pause, in seconds, while the broker is merely away."""
REFUSED_PAUSE = 60.0
"""The longest pause once every attempt has been refused for this long. Until then a refusal may be
a node going down or an accounts database that is away: MQTT 3.1.1 has the same answers for both."""
SILENCE = 10.0
_DISCONNECT_TIMEOUT = 2.0
_IN_FLIGHT = 100
_SHORT_LIVED = 10.0


class Link:
    """Keeps one client connected and subscribed. Use it from its event loop's thread only.

    `on_connect` is called after each connect, once subscribed and before any `on_message`. An
    exception in either callback ends `run` with that exception. `client_id` applies unless the
    settings choose one. `warn_of_silence` is for clients that expect a message at once.
    `may_lag` is false for those that hear too little to need a bound on their backlog.
    """

    def __init__(
        self,
        broker: BrokerSettings,
        client_id: str,
        *,
        on_message: Callable[[Publication], None],
        on_connect: Callable[[], None],
        will: Publication | None = None,
        warn_of_silence: bool = False,
        may_lag: bool = True,
    ) -> None:
        self.broker, self.client_id, self.will = broker, broker.client_id or client_id, will
        self.dropped = 0
        """Messages given up: while disconnected, beyond the bounds, or unconfirmed at a loss."""
        self.problem: str | None = None
        self._on_message, self._on_connect = on_message, on_connect
        self._warn_of_silence = warn_of_silence
        self._nodes = deque(broker.nodes())
        self._qos = 1 if may_lag and len(self._nodes) == 1 else 0
        self._live: Session | None = None
        self._waiting: deque[Publication] = deque()
        self._waiting_bytes = 0
        self._early: list[Publication] = []
        self._wanted: frozenset[str] = frozenset()
        self._subscribed: frozenset[str] = frozenset()
        self._changing = self._reconnects = False
        self._changed = asyncio.Event()
        self._since: float | None = None

    @property
    def connected(self) -> bool:
        return self._live is not None

    @property
    def address(self) -> Address:
        """Where it is connected, or will try first."""
        return self._nodes[0].address

    @property
    def idle(self) -> bool:
        """Whether the broker has confirmed every publication and subscription so far."""
        return not (self.unconfirmed or self._changing) and self._wanted == self._subscribed

    @property
    def unconfirmed(self) -> int:
        """How many of the newest publications the broker has yet to confirm."""
        return len(self._waiting) + (self._live.in_flight if self._live else 0)

    def subscribe(self, filters: Iterable[str]) -> None:
        """Set all the filters wanted from now on. Overlapping ones may deliver twice."""
        if (wanted := frozenset(filters)) != self._wanted:
            self._wanted = wanted
            self._changed.set()

    def publish(self, publication: Publication) -> None:
        """Send with QoS 1, in order and after any change of subscriptions. Never blocks."""
        size = len(publication.payload)
        full = len(self._waiting) >= MAX_WAITING or self._waiting_bytes + size > MAX_WAITING_BYTES
        if size > MAX_PAYLOAD:  # the broker would hang up
            log.error("not sent: %d bytes on %s, over %d", size, publication.topic, MAX_PAYLOAD)
            self.dropped += 1
        elif self._live is None or full:
            self.dropped += 1
        else:
            self._waiting.append(publication)
            self._waiting_bytes += size
            self._send_waiting()

    async def run(self) -> None:
        """Stay connected until cancelled; then send what waits, and the will."""
        self._reconnects, failures, short_lived = True, 0, 0
        refused_since = time.monotonic()
        while True:
            problem = await self.attempt()
            lasted = None if self._since is None else time.monotonic() - self._since
            brief = lasted is not None and lasted < _SHORT_LIVED
            short_lived = short_lived + 1 if brief else 0
            failures = failures + 1 if lasted is None or brief else 0
            text = str(problem)
            if short_lived >= 3:
                text += (
                    f" {short_lived} times in a row, soon after connecting: another client "
                    f"probably uses the name {self.broker.username or self.client_id!r}, as a "
                    "cloned device would"
                )
            if text != self.problem:
                log.warning("%s: %s", self.client_id, text)
            self.problem = text
            if lasted is not None or not problem.lasting:
                refused_since = time.monotonic()
            first, longest = BACKOFF
            if time.monotonic() - refused_since > REFUSED_PAUSE:
                longest = REFUSED_PAUSE
            await asyncio.sleep(
                min(longest, first * 2 ** min(failures, 10)) * random.uniform(0.5, 1)
            )

    async def attempt(self) -> LinkProblem:
        """Connect once, and return why that failed or ended. For tools that should not retry.

        Each address is tried in turn. After a loss, the next attempt starts at the next one.
        """
        self._since, failed = None, []
        for _ in range(len(self._nodes)):
            failed.append(await self._use_address(self._nodes[0]))
            self._nodes.rotate(-1)
            if self._since is not None:
                return failed[-1]
        return problems.all_of(failed)

    async def _use_address(self, node: BrokerSettings) -> LinkProblem:
        try:
            session = Session(node, self.client_id, self.will, self._receive, self._send_waiting)
        except UserError as error:
            return problems.unreachable(error, node)
        work = asyncio.create_task(self._serve(session))
        silence_timer = asyncio.get_running_loop().call_later(SILENCE, self._warn_if_silent, node)
        try:
            reason = await asyncio.shield(session.ended)
            if not isinstance(reason, LinkProblem):
                await self._disconnect(session)
                raise reason
        except asyncio.CancelledError:
            await self._disconnect(session)
            raise
        finally:
            work.cancel()
            silence_timer.cancel()
            session.close()
            self.dropped += len(self._waiting) + session.in_flight
            self._live, self._subscribed, self._changing = None, frozenset(), False
            self._waiting, self._waiting_bytes, self._early = deque(), 0, []
        if reason.stage == "rights":
            self._qos = 0
        if reason.stage == "login" and await _probe_logs_in(node):
            return problems.revoked(node)
        return reason

    async def _serve(self, session: Session) -> None:
        try:
            await session.open()
            await self._resubscribe(session)
            if session.ended.done():
                return
            self._live, self._since = session, time.monotonic()
            worth_logging = self._reconnects and (self.problem or self.broker.identified)
            level = logging.INFO if worth_logging else logging.DEBUG
            log.log(level, "%s: connected to %s", self.client_id, self.address)
            self.problem = None
            self._on_connect()
            early, self._early = self._early, []
            for publication in early:
                self._receive(session, publication)
            while not session.ended.done():
                await self._changed.wait()
                await self._resubscribe(session)
                self._send_waiting()
        except Exception as error:
            session.end(error)

    async def _resubscribe(self, session: Session) -> None:
        self._changing = True
        while (wanted := self._wanted) != self._subscribed:
            if old := sorted(self._subscribed - wanted):
                await session.unsubscribe(old)
            if new := sorted(wanted - self._subscribed):
                await session.subscribe(new, self._qos)
            self._subscribed = wanted
        self._changing = False
        self._changed.clear()

    def _receive(self, session: Session, publication: Publication) -> None:
        if session.ended.done() or (publication.retain and not self._asked_for(publication.topic)):
            return
        self._warn_of_silence = False
        if self._live is not None:
            try:
                self._on_message(publication)
            except Exception as error:
                session.end(error)
        elif len(self._early) < MAX_WAITING:
            self._early.append(publication)
        else:
            self.dropped += 1

    def _warn_if_silent(self, node: BrokerSettings) -> None:
        """Under a wrong prefix nothing fails, and many brokers deny a topic by passing nothing."""
        if self._warn_of_silence and self._live and self._wanted:
            log.warning("%s: %s", self.client_id, problems.silence(min(self._wanted), node))

    def _asked_for(self, topic: str) -> bool:
        """Some brokers hand a new client the retained messages of other clients' filters."""
        return any(topic_matches_sub(name, topic) for name in self._wanted | self._subscribed)

    def _send_waiting(self) -> None:
        """A request waits for the subscription that its answer needs."""
        session = self._live
        if session is None or self._changed.is_set():
            return
        while self._waiting and session.in_flight < _IN_FLIGHT:
            publication = self._waiting.popleft()
            self._waiting_bytes -= len(publication.payload)
            session.send(publication)

    async def _disconnect(self, session: Session) -> None:
        """A clean disconnect discards the will, so publish it first. If that stalls, just drop."""
        if self._live is None:
            return
        session.end(LinkProblem("lost", "stopped"))  # no more callbacks
        if self.will:
            self.publish(self.will)
        deadline = time.monotonic() + _DISCONNECT_TIMEOUT
        while session.is_open and time.monotonic() < deadline:
            self._changed.clear()
            self._send_waiting()
            if not session.in_flight:
                session.close(cleanly=True)
                return
            await asyncio.sleep(0.005)


async def _probe_logs_in(node: BrokerSettings) -> bool:
    if ".device." not in (node.username or "") or (probe := node.probe()) is None:
        return False
    try:
        with closing(Session(probe, probe.client_id or probe.username or "")) as session:
            await session.open()
    except (UserError, LinkProblem):
        return False
    return True

"""One coordinator per fleet.

A running coordinator renews a retained lease on `driftbus/<fleet>/coordinator` every second. A
lease that is seen to advance has a live owner; one that stands still was left by a crash. So a new
coordinator looks before it connects, and if two meet all the same, the younger one stops.

On one store, the store's lock says who leads, so a successor does not wait for the old lease. A
lease that keeps advancing there shows that the lock has failed, and again the younger one stops.
"""

import asyncio
import logging
import secrets
import socket
import time

from pydantic import Field, ValidationError

from driftbus_coordinator.storage.database import Database
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.config import Frozen
from driftbus_shared.errors import UserError
from driftbus_shared.mqtt.one_shot import connect_once
from driftbus_shared.mqtt.problems import LinkProblem
from driftbus_shared.topics import Publication, Topics

log = logging.getLogger(__name__)

INTERVAL = 1.0
_RETRY = 0.5
_PATIENCE = 2.5 * INTERVAL
_RENEWALS_OF_A_LEADER = 4
"""A deposed leader's last renewals may arrive late, but not so many, one after the other."""


class Notice(Frozen):
    """`since` is the Unix time of the start, and `beat` counts the renewals."""

    v: int = 1
    host: str = Field(max_length=255)
    store: str = Field(max_length=4096)
    since: float
    beat: int


class Lease:
    def __init__(self, fleet: str, db: Database) -> None:
        self.topic = Topics(fleet).coordinator
        self.problem: str | None = None
        """Why the look has not reached the broker yet."""
        self.yielded = False
        self._fleet = fleet
        self._spans_hosts = db.spans_hosts
        self._own = Notice(host=socket.gethostname(), store=db.place, since=time.time(), beat=0)
        self._seen: Notice | None = None
        self._on_own_store: list[tuple[Notice, float]] = []
        """The last renewals of another coordinator of this store, and when each was heard."""

    def renewal(self) -> Publication:
        self._own = self._own.model_copy(update={"beat": self._own.beat + 1})
        return Publication(self.topic, self._own.model_dump_json().encode(), retain=True)

    def release(self) -> Publication:
        return Publication(self.topic, b"", retain=True)

    def hear(self, payload: bytes) -> bool:
        """Whether this is another coordinator's lease. Raises if this one must give way."""
        try:
            other = Notice.model_validate_json(payload)
        except ValidationError:
            return False
        if _identity(other) == _identity(self._own):
            return False
        if other.store == self._own.store and (self._spans_hosts or other.host == self._own.host):
            alive = self._keeps_advancing(other)
        else:
            before, self._seen = self._seen, other
            alive = before is not None and _advanced(before, other)
        if alive and (self._own.beat == 0 or _identity(other) < _identity(self._own)):
            self.yielded = True
            raise UserError(
                f"another coordinator is serving the fleet {self._fleet}, on {other.host!a} with "
                f"its store in {other.store!a}. Stop it first, or give this fleet another name"
            )
        return True

    def _keeps_advancing(self, other: Notice) -> bool:
        heard, now = self._on_own_store, time.monotonic()
        if not heard or _identity(heard[-1][0]) != _identity(other):
            heard[:] = [(other, now)]
        elif _advanced(heard[-1][0], other) and now - heard[-1][1] > INTERVAL / 2:
            heard[:] = [*heard, (other, now)][-_RENEWALS_OF_A_LEADER:]
        return len(heard) == _RENEWALS_OF_A_LEADER

    async def look(self, broker: BrokerSettings) -> None:
        """Return once no other coordinator is at work, however long the broker takes to appear.

        A broker may allow one connection per account, so this logs in as the account's probe. With
        no probe it may have pushed a rival off the broker, and gives it the time to come back.
        """
        probe = broker.probe()
        while True:
            try:
                await self._watch(probe or broker, patient=broker.identified and not probe)
            except LinkProblem as problem:
                if probe and problem.stage in ("login", "rights"):
                    probe = None
                    continue
                if str(problem) != self.problem:
                    log.warning("%s", problem)
                self.problem, probe = str(problem), broker.probe()
                await asyncio.sleep(_RETRY * (10 if problem.lasting else 1))
            else:
                self.problem = None
                return

    async def _watch(self, broker: BrokerSettings, patient: bool) -> None:
        async with connect_once(broker, f"{self._fleet}.look.{secrets.token_hex(4)}") as there:
            await there.subscribe([self.topic])
            await there.subscribe([])  # A retained lease arrives before the broker confirms this.
            self.hear(await there.receive(self.topic, 0) or b"")
            if patient or self._seen:
                await there.subscribe([self.topic])
                deadline = time.monotonic() + _PATIENCE
                while (left := deadline - time.monotonic()) > 0:
                    self.hear(await there.receive(self.topic, left) or b"")


def _advanced(before: Notice, after: Notice) -> bool:
    return _identity(before) == _identity(after) and after.beat > before.beat


def _identity(notice: Notice) -> tuple[float, str, str]:
    return notice.since, notice.host, notice.store

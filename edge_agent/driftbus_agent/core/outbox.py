"""The device's outgoing messages, and the repeating of those that need an answer.

The broker confirms publications in order, and behind whatever it was already sending to the device.
So nothing is repeated until it has been confirmed, and a question only once an empty probe, sent
when its answer was overdue, has been confirmed too: by then a large answer would have arrived.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

from driftbus_agent.core.exit import Exit
from driftbus_shared import codec
from driftbus_shared.member_state import MemberState
from driftbus_shared.messages import MAX_TIME, Errors, Hello, Reason, Report, Up
from driftbus_shared.model import Array
from driftbus_shared.spec import FleetSpec
from driftbus_shared.topics import Publication, Topics

U = TypeVar("U", bound=Up)
R = TypeVar("R", bound=Report)

_MAX_QUESTIONS = 64


@dataclass
class _Question:
    message: Up
    asked: float
    due: float = 0.0
    tries: int = 0
    ticket: int = 0
    probe: int | None = None


class Outbox:
    """Until the coordinator has answered `hello`, nothing else goes out."""

    def __init__(self, spec: FleetSpec, device: str, boot: int, epoch: int) -> None:
        self.boot = boot
        self.epoch = epoch
        self.now = 0.0
        """Seconds since the first time that it was given. Rows may come before that."""
        self._first_time: float | None = None
        self.data_time: float | None = None
        """That of the newest sample, if it has one."""
        self.exit = Exit(spec.data.task, spec.data.circular)
        self.welcomed = False
        self.rewinding = False
        """A rewind is due or unanswered. No work counts until then, so normals, which are large and
        can wait, are neither offered nor asked for."""
        self.attendance = MemberState.PROMPT
        """It depends on the link, so it outlasts a change of cluster."""
        self.queue: list[Publication] = []
        self._topics = Topics(spec.fleet)
        self._device = device
        self._probe = Publication(self._topics.up(device, "doctor"), b"")
        self._timing = spec.rounds
        self._seq = 0
        self._tickets = 0
        self._confirmed = math.inf
        self._questions: dict[int, _Question] = {}

    @property
    def slow(self) -> bool:
        return self.attendance is MemberState.SLOW

    def set_time(self, now: float) -> None:
        """`now` is any steady clock's seconds."""
        if self._first_time is None:
            self._first_time = now
        self.now = now - self._first_time

    def make(self, kind: type[U], scored_on: Array | None = None, **fields: Any) -> U:
        """From exact figures, which the exit rounds or withholds. See `Exit.release`.

        One that may not leave takes no `seq`, since the gap would tell of it.
        """
        seq = 0
        if self.exit.permits(kind, fields):
            seq = self._seq = self._seq + 1
        fields = self.exit.release(kind, fields, scored_on)
        return kind(epoch=self.epoch, boot=self.boot, seq=seq, **fields)

    def report(self, kind: type[R], index: int, reason: Reason, **fields: Any) -> R:
        """What the policy has just decided."""
        time = self.data_time
        at = time if time is not None and abs(time) <= MAX_TIME else None
        return self.make(kind, index=index, reason=reason, at=at, **fields)

    def publication(self, message: Up) -> Publication:
        if message.epoch != self.epoch:
            message = message.model_copy(update={"epoch": self.epoch})
        return Publication(self._topics.up(self._device, message.kind), codec.encode(message))

    def send(self, message: Up) -> int:
        """Send once. The result is a ticket for `in_flight`."""
        return self._post(self.publication(message)) if self._may_send(message) else 0

    def in_flight(self, ticket: int) -> bool:
        return ticket > self._confirmed

    def ask(self, message: Up) -> None:
        """Send until `settle`. After a long time offline, the oldest reports are given up."""
        if not self.exit.permits(type(message), vars(message)):
            return
        if len(self._questions) >= _MAX_QUESTIONS:
            self.settle(next(m.seq for m in self.open(Up) if not isinstance(m, Hello)))
        question = self._questions[message.seq] = _Question(message, self.now)
        self._repeat(question)

    def question(self, seq: int) -> Up | None:
        return self._questions[seq].message if seq in self._questions else None

    def open(self, *kinds: type[Up]) -> list[Up]:
        """The unanswered messages of these kinds, oldest first."""
        return [q.message for q in self._questions.values() if isinstance(q.message, kinds)]

    def on_its_way(self, question: Up) -> bool:
        """Whether the broker has yet to confirm this unanswered message."""
        return self.in_flight(self._questions[question.seq].ticket)

    def settle(self, seq: int) -> None:
        self._questions.pop(seq, None)

    def withdraw(self, *kinds: type[Up]) -> None:
        for message in self.open(*kinds):
            self.settle(message.seq)

    def reconnected(self) -> None:
        """Whatever was on its way has arrived or is lost."""
        self._confirmed = max(self._confirmed, self._tickets)
        self.repeat_all()

    def repeat_all(self) -> None:
        """The way to the coordinator has just opened: do not wait for the next retry."""
        for question in self._questions.values():
            question.tries = 0
            if not self.in_flight(question.ticket):
                self._repeat(question)

    def tick(self, unconfirmed: int | None) -> None:
        """`unconfirmed` publications are still with the link. None is a link that takes no time."""
        if unconfirmed is not None:
            self._confirmed = self._tickets - len(self.queue) - unconfirmed
        probe = None
        for question in self._questions.values():
            if self.in_flight(question.ticket):
                question.due = max(question.due, self.now + self._timing.retry)
            elif self.now < question.due or not self._may_send(question.message):
                pass
            elif question.probe is None and unconfirmed is not None:
                question.probe = probe = probe or self._post(self._probe)
            elif not self.in_flight(question.probe or 0):
                self._repeat(question)

    def _may_send(self, message: Up) -> bool:
        permitted = self.exit.permits(type(message), vars(message))
        return permitted and (self.welcomed or isinstance(message, Hello))

    def _post(self, publication: Publication) -> int:
        self.queue.append(publication)
        self._tickets += 1
        return self._tickets

    def _repeat(self, question: _Question) -> None:
        message = question.message
        ago = round(self.now - question.asked, 3)
        if isinstance(message, Report | Errors) and ago > 0:
            message = message.model_copy(update={"ago": ago})
        question.ticket, question.probe = self.send(message), None
        question.tries += 1
        question.due = self.now + self._timing.retry * min(1 + question.tries // 4, 3)

"""One group of a masked sum, from its invitation until its sum is open.

    collecting --all parts are in--> revealing --all seeds are in--> opened

Only the running total is kept, never a part. A group that is collecting can be tried again with
fewer members. One that is revealing cannot, since a late seed would then open two sums that differ
by a device.
"""

import base64
from collections import defaultdict, deque
from dataclasses import dataclass, field

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import SUM_GROUPS, PartWork, SumGroup
from driftbus_coordinator.core.summation import Group, OpenedSum
from driftbus_shared import masks
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import MIN_MEMBERS, Recipe, Samples, Subject

_LONGEST_PAUSE = 3
"""Heartbeats between two calls to a member that is online."""


@dataclass
class Generation:
    """Its `id` is that of its first group. A `patient` one has members that were offline.

    The `queued` groups are yet to be invited, and that was looked into at the `last_turn`. They are
    not stored: after a restart, their members wait for the next generation.
    """

    subject: Subject
    id: int
    recipe: Recipe
    patient: bool
    groups: dict[int, "OpenGroup"] = field(default_factory=dict)
    unopened: dict[int, "OpenGroup"] = field(default_factory=dict)
    queued: deque[Group] = field(default_factory=deque)
    last_turn: float = 0.0

    def suffices(self, group: Group) -> bool:
        least = 1 if self.recipe.alone else MIN_MEMBERS
        return len(group.members) >= least and group.new >= self.recipe.least_new


class OpenGroup:
    """All that matters is in its stored `record`."""

    def __init__(self, fleet: Fleet, generation: Generation, id: int) -> None:
        self.generation, self.id = generation, id
        self.boots: dict[str, int] = {}
        """The boot that each part came from."""
        self.quick: set[str] = set()
        """Those whose parts came within a round's deadline."""
        self._fleet = fleet
        self._calls = 0
        self.next_call = self.record["since"] + fleet.spec.rounds.retry
        self._copies: dict[str, int] = defaultdict(int)
        """How many invitations each member has been sent."""

    @property
    def record(self) -> SumGroup:
        return self._fleet.records(SUM_GROUPS)[str(self.id)]

    @property
    def collecting(self) -> bool:
        return self.record["step"] == "collecting"

    @property
    def awaited(self) -> list[str]:
        record = self.record
        done = record["parts"] if self.collecting else set(record["revealed"])
        return [name for name in record["keys"] if name not in done]

    @property
    def contributors(self) -> Group:
        parts = self.record["parts"].items()
        return Group({name: Samples(new, total) for name, (_, new, total) in parts if total})

    def opened(self) -> OpenedSum | None:
        if self.record["step"] != "opened":
            return None
        work = self.record.get("work", {})
        return OpenedSum(self.contributors.members, self.generation.recipe, self._total(), work)

    def invite(self, name: str) -> None:
        generation = self.generation
        self._copies[name] += 1
        invitation = m.Invitation(
            epoch=self._fleet.state.epoch,
            subject=generation.subject,
            group=self.id,
            generation=generation.id,
            keys=tuple(map(bytes.fromhex, self.record["keys"].values())),
            recipe=generation.recipe,
        )
        self._fleet.send(name, invitation)

    def invite_again(self, name: str, copy_number: int) -> None:
        """A reminder arrives after the invitation, however slow the line. So if the member still
        lacks that copy, it is lost."""
        if self.collecting and name in self.awaited and copy_number == self._copies[name]:
            self.invite(name)

    def call(self, name: str) -> None:
        """Ask a member for what is awaited of it, in a few bytes."""
        fleet, subject = self._fleet, self.generation.subject
        about = {"epoch": fleet.state.epoch, "subject": subject, "group": self.id}
        if self.collecting:
            fleet.send(name, m.Reminder(copy_number=self._copies[name], **about))
        else:
            fleet.send(name, m.AllIn(part=self.record["parts"][name][0], **about))

    def repeat_calls(self) -> None:
        fleet, timing = self._fleet, self._fleet.spec.rounds
        if fleet.now < self.next_call:
            return
        self._calls += 1
        pause = timing.retry * 2 ** min(self._calls // 2, 16)
        self.next_call = fleet.now + min(pause, _LONGEST_PAUSE * timing.heartbeat)
        for name in self.awaited:
            if (device := fleet.state.devices.get(name)) and device.reachable:
                self.call(name)

    def add(self, name: str, part: m.Part, samples: Samples) -> None:
        fleet = self._fleet
        self.boots[name] = part.boot
        if fleet.now - self.record["since"] <= fleet.spec.rounds.deadline:
            self.quick.add(name)
        record = self.record.copy()
        record["parts"] = record["parts"] | {name: [part.part, *samples]}
        if span := part.span:
            scores = [score[:] for score in part.scores or ()]
            work = PartWork(first=span.first, last=span.last, count=span.count, scores=scores)
            record["work"] = record.get("work", {}) | {name: work}
        self._put(record, masks.add(self._total(), part.numbers, self.generation.recipe))

    def ask_for_seeds(self) -> None:
        fleet, record = self._fleet, self.record.copy()
        record["step"], record["since"] = "revealing", fleet.now
        fleet.put(SUM_GROUPS, str(self.id), record)
        self._calls, self.next_call = 0, fleet.now
        self.repeat_calls()

    def unmask(self, name: str, seed: bytes) -> None:
        """An update's samples are spent from here on, even if the sum is never opened."""
        if work := self.record.get("work", {}).get(name):
            self._fleet.spend(self._fleet.state.devices[name], work["last"] + 1)
        record = self.record.copy()
        record["revealed"] = [*record["revealed"], name]
        if len(record["revealed"]) == len(record["keys"]):
            record["step"] = "opened"
        self._put(record, masks.without_own_mask(self._total(), seed, self.generation.recipe))

    def _total(self) -> bytes:
        return base64.b64decode(self.record["total"]) or bytes(self.generation.recipe.size)

    def _put(self, record: SumGroup, total: bytes) -> None:
        record["total"] = base64.b64encode(total).decode()
        self._fleet.put(SUM_GROUPS, str(self.id), record)

"""What must hold of masked sums, as judged by one who keeps every message, also the lost ones."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from driftbus_agent.core.agent import Agent
from driftbus_lab.bench.faults.invariants import HIDDEN, LABEL_ONCE, THREE, Broken
from driftbus_lab.bench.faults.storm_player import StormPlayer
from driftbus_shared import codec, masks
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import MAX_MEMBERS, MIN_MEMBERS, Subject
from driftbus_shared.spec import MIN_SAMPLES
from driftbus_shared.topics import Publication

_NOISE_LENGTH = 5
"""So many random integers all lie within the recipe's bound once in 128⁵ times."""


@dataclass
class _Group:
    """`parts` are by device and name, and `revealed` by device."""

    invitation: m.Invitation
    parts: dict[tuple[str, int], m.Part] = field(default_factory=dict)
    revealed: dict[str, m.Part] = field(default_factory=dict)


class SumInvariants:
    """Each method raises `Broken` at the first sign. `opened` counts the sums by kind, and those
    that were a retry or not the first of their generation."""

    def __init__(self, players: Mapping[str, StormPlayer]) -> None:
        self.opened: Counter[str] = Counter()
        self._players = players
        self._groups: dict[tuple[int, int], _Group] = {}
        self._generations: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
        """The members of their opened sums."""
        self._new: Counter[tuple[str, int, int, Subject]] = Counter()
        """The new samples of all opened sums, by device, boot, epoch and subject."""

    def from_coordinator(self, publication: Publication) -> None:
        if publication.topic.endswith("/invitation"):
            invitation = codec.decode(publication.payload, m.Invitation)
            group = self._groups.setdefault(
                (invitation.epoch, invitation.group), _Group(invitation)
            )
            if group.invitation != invitation:
                raise Broken(HIDDEN, f"group {invitation.group} has two invitations")
        elif publication.topic.endswith("/all_in"):
            call = codec.decode(publication.payload, m.AllIn)
            group = self._groups[call.epoch, call.group]
            if len({name for name, _ in group.parts}) < len(group.invitation.keys):
                raise Broken(HIDDEN, f"group {call.group} is asked for seeds, and lacks a part")

    def from_device(self, agent: Agent) -> None:
        """Looks at what the agent is about to send."""
        for publication in agent.outbox.queue:
            if publication.topic.endswith("/part"):
                part = codec.decode(publication.payload, m.Part)
                if group := self._groups.get((part.epoch, part.group)):
                    group.parts[agent.device, part.part] = part
            elif publication.topic.endswith("/reveal"):
                self._on_reveal(agent.device, codec.decode(publication.payload, m.Reveal))

    def _on_reveal(self, name: str, reveal: m.Reveal) -> None:
        group = self._groups[reveal.epoch, reveal.group]
        part, recipe = group.parts[name, reveal.part], group.invitation.recipe
        if name in group.revealed:
            if group.revealed[name].part != part.part:
                raise Broken(HIDDEN, f"{name} has revealed two parts in group {reveal.group}")
            return
        group.revealed[name] = part
        numbers = masks.doubles(masks.without_own_mask(part.numbers, reveal.seed, recipe), recipe)
        masked = len(group.invitation.keys) > 1 and recipe.length >= _NOISE_LENGTH
        if masked and np.abs(numbers).max() <= recipe.bound * (1 + 1 / MAX_MEMBERS):
            raise Broken(HIDDEN, f"the seed of {name} opens its part")
        if len(group.revealed) == len(group.invitation.keys):
            self._on_opened(group)

    def _on_opened(self, group: _Group) -> None:
        invitation = group.invitation
        what = f"the sum {invitation.subject} of group {invitation.group}"
        parts = {name: part for name, part in group.revealed.items() if part.samples.total}
        new = sum(min(part.samples) for part in parts.values())
        if len(parts) < MIN_MEMBERS or new < MIN_SAMPLES:
            raise Broken(THREE, f"{what} has {len(parts)} members and {new} new samples")
        generation = invitation.epoch, invitation.generation
        earlier = self._generations[generation]
        if twice := earlier & parts.keys():
            raise Broken(LABEL_ONCE, f"{min(twice)} is in two sums of the generation of {what}")
        self.opened["beside another group's"] += bool(earlier)
        self.opened["retried without a member"] += any(
            (one.invitation.epoch, one.invitation.generation) == generation
            and set(one.invitation.keys) > set(invitation.keys)
            for one in self._groups.values()
        )
        earlier.update(parts)
        for name, part in parts.items():
            key = name, part.boot, part.epoch, invitation.subject
            self._new[key] += part.samples.new
            if max(self._new[key], part.samples.total) > self._players[name].furthest:
                raise Broken(LABEL_ONCE, f"with {what}, {name} has counted more than it ever had")
        self.opened[invitation.subject.kind] += 1

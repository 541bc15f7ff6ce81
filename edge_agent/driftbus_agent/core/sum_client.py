"""The device's side of masked sums: it tells its news, sends a masked part, and reveals its seed.

It keeps one part for each subject. A later invitation wipes the seed of an earlier part, so that
part's sum can never be opened, and no sample is new in two sums.
"""

import math
from collections.abc import Callable
from typing import Protocol

from driftbus_agent.core.outbox import Outbox
from driftbus_shared import codec, masks
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.config import Frozen
from driftbus_shared.masked_sums import (
    MAX_SUBJECTS,
    MIN_MEMBERS,
    MODELS,
    Addend,
    BadInvitation,
    Kind,
    Recipe,
    Samples,
    Subject,
    enough_alone,
)
from driftbus_shared.spec import MIN_SAMPLES, FleetSpec

_NEWS_SHARE = 0.1
"""A device tells its news once they have grown by this share of all its samples so far, or of its
peers'. A newcomer's first few bring no sum of a mature cluster nearer."""
_NEWS_HEARTBEATS = 45
"""Or after so many heartbeats, however little they have grown."""


class Summand(Protocol):
    """One kind of sum on the device. It is entered in `SumClient.summands`."""

    def news(self) -> dict[Subject, Samples]:
        """What it has for each subject. This is asked at every tick, so it must be quick."""

    def numbers(self, subject: Subject, recipe: Recipe) -> Addend | None:
        """It changes nothing, since the sum may never be opened. Columns that stand still must be
        rounded already: a mask does not hide what all members have in common."""

    def spent(self, subject: Subject, mark: int) -> None:
        """The sum may now be opened, so the samples of the addend with this `mark` are not new."""


class HeldPart(Frozen):
    """`mark` is None if the part is all zeros. It has `new` samples, and the subject's earlier
    revealed parts had `earlier` ones."""

    subject: Subject
    generation: m.Count
    group: m.Count
    part: m.Count
    seed: m.Key
    mark: int | None = None
    new: m.Count = 0
    earlier: m.Count = 0
    revealed: bool = False

    @property
    def spent(self) -> int:
        return self.earlier + self.new * self.revealed


class SumState(Frozen):
    """The groups and generations of `parts` are those of `epoch`."""

    key: m.Key
    epoch: m.Count
    parts: tuple[HeldPart, ...] = ()


class SumClient:
    """`revision` counts the changes that a checkpoint should have soon."""

    def __init__(
        self, spec: FleetSpec, outbox: Outbox, state: SumState | None, random: masks.Random
    ) -> None:
        state = state or SumState(key=random(masks.KEY_BYTES), epoch=outbox.epoch)
        self.summands: dict[Kind, Summand] = {}
        self.peers_labels: Callable[[int], float] = lambda cluster: 0
        """How many labels a cluster's mean member has put into its shared model."""
        self.revision = 0
        self._outbox, self._random, self._timing = outbox, random, spec.rounds
        self._never_alone = MODELS if spec.masks_weights else ()
        self._private, self._public = state.key, masks.public_key(state.key)
        self._epoch = state.epoch
        self._parts = {part.subject: part for part in state.parts}
        self._answered: dict[Subject, int] = {}
        """The latest group that was sent a part since the agent started."""
        self._reveals: dict[Subject, int] = {}
        """The outbox's ticket of the latest reveal."""
        self._told: dict[Subject, Samples] | None = None
        self._told_at = -math.inf
        self._news_seq: int | None = None
        self._key_known = False

    def state(self) -> SumState:
        return SumState(key=self._private, epoch=self._epoch, parts=tuple(self._parts.values()))

    def tick(self) -> None:
        outbox = self._outbox
        if not (self.summands and outbox.welcomed) or outbox.open(m.News):
            return
        news = self._news()
        if self._worth_telling(news):
            held = (m.LatestPart(p.subject, p.group, p.revealed) for p in self._parts.values())
            parts = tuple(held) if self._told is None else None
            self._told, self._told_at = news, outbox.now
            key = None if self._key_known else self._public
            message = outbox.make(m.News, key=key, news=tuple(news.items()), parts=parts)
            self._news_seq = message.seq
            outbox.ask(message)

    def hurry(self) -> None:
        """A round may wait for the news of the sum "weights", so those do not wait for a tick."""
        if "weights" in self.summands and self._weights_untold():
            self.tick()

    def _weights_untold(self) -> bool:
        told = {s: samples for s, samples in (self._told or {}).items() if s.kind == "weights"}
        return told != self.summands["weights"].news()

    def receive(self, message: m.Message) -> None:
        """Only messages of the device's epoch."""
        outbox = self._outbox
        if self._epoch != message.epoch:
            self._epoch, self._parts, self._answered = message.epoch, {}, {}
            outbox.withdraw(m.News, m.Part)
        match message:
            case m.Assignment(welcome=True):  # The coordinator may have forgotten the device.
                self._told, self._news_seq, self._key_known = None, None, False
            case m.Ack() if message.seq == self._news_seq:
                self._key_known = True
            case m.Refusal(reason="invalid"):
                if isinstance(outbox.question(message.seq), m.News | m.Part):
                    outbox.settle(message.seq)
            case m.Invitation() | m.Reminder() if outbox.rewinding or not outbox.welcomed:
                pass  # A part would hold up the rewind on a slow line. The reminder comes again.
            case m.Invitation() | m.Reminder() if self._still_sending(message.subject):
                pass  # On a slow line, a part for each new group would pile up without end.
            case m.Invitation():
                try:
                    self._on_invitation(message)
                except BadInvitation as bad:
                    self._decline(message, "refused")
                    raise BadMessage("invalid", f"an invitation to a masked sum: {bad}") from None
            case m.Reminder() if self._answered.get(message.subject, 0) < message.group:
                self._decline(message, "uninvited", copy_number=message.copy_number)
            case m.AllIn():
                self._reveal(message)

    def _open_parts(self, subject: Subject) -> list[m.Part]:
        parts = self._outbox.open(m.Part)
        return [part for part in parts if isinstance(part, m.Part) and part.subject == subject]

    def _still_sending(self, subject: Subject) -> bool:
        return any(map(self._outbox.on_its_way, self._open_parts(subject)))

    def _news(self) -> dict[Subject, Samples]:
        every = (item for summand in self.summands.values() for item in summand.news().items())
        return dict([item for item in every if item[1].total][:MAX_SUBJECTS])

    def _worth_telling(self, news: dict[Subject, Samples]) -> bool:
        if (told := self._told) is None:
            return bool(news or self._parts)
        if news.keys() != told.keys() or ("weights" in self.summands and self._weights_untold()):
            return True
        if self._outbox.now - self._told_at >= _NEWS_HEARTBEATS * self._timing.heartbeat:
            return news != told
        return any(self._has_moved(subject, told[subject], now) for subject, now in news.items())

    def _has_moved(self, subject: Subject, told: Samples, now: Samples) -> bool:
        spent = held.spent if (held := self._parts.get(subject)) else 0
        peers = self.peers_labels(subject.cluster) if subject.cluster else 0
        least = max(1, _NEWS_SHARE * max(told.total, spent + told.new, peers))
        moved = max(abs(now.new - told.new), abs(now.total - told.total))
        return moved >= least or (now.new >= MIN_SAMPLES > told.new and not spent)

    def _on_invitation(self, invitation: m.Invitation) -> None:
        subject, recipe, group = invitation.subject, invitation.recipe, invitation.group
        held = self._parts.get(subject)
        if group <= self._answered.get(subject, 0) or (held and group < held.group):
            return
        if objection := self._objection(invitation, held):
            raise BadInvitation(objection)
        addend = self.summands[subject.kind].numbers(subject, recipe)
        if recipe.alone and not (addend and enough_alone(addend.samples)):
            addend = None
        vector = masks.fixed_point(addend.numbers, recipe) if addend else bytes(recipe.size)
        seed, part = self._random(masks.KEY_BYTES), int.from_bytes(self._random(4))
        numbers = masks.masked(
            vector, recipe, seed, self._private, invitation.keys, codec.encode(invitation)
        )
        samples = addend.samples if addend else Samples(0, 0)
        fields = {"samples": samples, "numbers": numbers, **(addend.fields if addend else {})}
        message = self._outbox.make(m.Part, subject=subject, group=group, part=part, **fields)
        for earlier in self._open_parts(subject):
            self._outbox.settle(earlier.seq)
        self._answered[subject] = group
        self._hold(
            HeldPart(
                subject=subject,
                generation=invitation.generation,
                group=group,
                part=part,
                seed=seed,
                mark=addend.mark if addend else None,
                new=samples.new,
                earlier=held.spent if held else 0,
            )
        )
        if not (addend and subject.kind == "weights"):
            self._note_told(subject)
        self._outbox.ask(message)

    def _objection(self, invitation: m.Invitation, held: HeldPart | None) -> str | None:
        keys = invitation.keys
        if invitation.subject.kind not in self.summands:
            return f"this device has no part in sums of the kind {invitation.subject.kind}"
        if self._public not in keys or len(set(keys)) != len(keys):
            return "it lacks this device's key, or has a key twice"
        alone = invitation.recipe.alone and invitation.subject.kind not in self._never_alone
        if len(keys) < MIN_MEMBERS and not alone:
            return f"its group has fewer than {MIN_MEMBERS} members"
        if held and held.revealed and held.generation >= invitation.generation:
            return "this device has already revealed a seed in its generation"
        return None

    def _reveal(self, call: m.AllIn) -> None:
        subject = call.subject
        held = self._parts.get(subject)
        if not held or (held.group, held.part) != (call.group, call.part):
            self._decline(call, "lost")
            return
        if not held.revealed:
            if held.mark is not None and subject.kind in self.summands:
                self.summands[subject.kind].spent(subject, held.mark)
            self._hold(held.model_copy(update={"revealed": True}))
        elif self._outbox.in_flight(self._reveals.get(subject, 0)):
            return  # On a slow line, a copy for each call would queue up.
        fields = {"subject": subject, "group": held.group, "part": held.part, "seed": held.seed}
        reveal = self._outbox.make(m.Reveal, None, samples=self._note_told(subject), **fields)
        self._reveals[subject] = self._outbox.send(reveal)

    def _hold(self, part: HeldPart) -> None:
        self._parts.pop(part.subject, None)
        self._parts = dict([*self._parts.items(), (part.subject, part)][-MAX_SUBJECTS:])
        self.revision += 1

    def _note_told(self, subject: Subject) -> Samples:
        """A part and a reveal carry the news of their subject. Either may be lost, so those that
        a round would wait for are told again."""
        samples = self._news().get(subject, Samples(0, 0))
        if self._told and subject.kind == "weights":
            self._told.pop(subject, None)
        elif self._told and subject in self._told:
            self._told[subject] = samples
        return samples

    def _decline(self, call: m.GroupCall, reason: str, **fields: int) -> None:
        about = {"subject": call.subject, "group": call.group, "reason": reason}
        self._outbox.send(self._outbox.make(m.Decline, None, **about, **fields))

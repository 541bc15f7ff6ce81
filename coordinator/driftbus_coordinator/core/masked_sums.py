"""The generations of each masked sum: when one starts, whom it waits for, and when it ends.

Members that are online are preferred, in large groups. If they are not enough, a *patient*
generation invites the offline ones too, in small groups. An overdue group is given up only for
something better: a retry with those that answered, the other groups' sums, or a generation without
the missing members. No round waits for a sum, unless it is one (`masked_rounds.py`).
"""

import base64
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    SUM_COUNTER,
    SUM_GROUPS,
    SUM_SUBJECTS,
    SumGeneration,
    SumGroup,
    SumSubject,
)
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.core.sum_groups import Generation, OpenGroup
from driftbus_coordinator.core.sum_news import SumNews, form_groups, subject_of
from driftbus_coordinator.core.summation import Group, Summation
from driftbus_shared import codec, masks
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import (
    MAX_MEMBERS,
    MIN_MEMBERS,
    MODELS,
    Kind,
    Recipe,
    Subject,
    enough_alone,
)

_PROMPT_DEADLINES = 2
"""How long a step waits for members that are online. It doubles with each of a member's misses."""
_PATIENT_HEARTBEATS = 15
"""How long it waits for those that are offline. It doubles with each failure of the subject."""
_PATIENT_MEMBERS = 8
_UPDATE_MEMBERS = 5
"""Groups of updates are small, so that there are several to compare."""
_SLOW_MISSES = 2
"""A member that is late in rounds is waited for as if it had missed so many."""
_MOST_MISSES = 6
_MOST_FAILURES = 12
_AWAITED_AT_ONCE = 512
"""Further groups wait their turn. So a large fleet's parts do not crowd out its updates, and a slow
coordinator does not take its own backlog for members that are late."""
_TURN_SECONDS = 0.1
_PLANNED_PER_SECOND, _HURRIED_PER_SECOND = 2000, 20_000
"""Planning looks at every holder of a subject, so a large fleet's is done less often. News that a
round may wait for hurry it."""


class _Plan(NamedTuple):
    recipe: Recipe
    groups: list[Group]
    patient: bool


@dataclass
class _Misses:
    """A member that let a group down is left out `until` then, and has to be heard `since`.
    `count` last rose when it was `counted`."""

    count: int = 0
    counted: float = -math.inf
    since: float = -math.inf
    until: float = -math.inf


class MaskedSums:
    """Each kind is entered in `summations`."""

    def __init__(self, fleet: Fleet, random: masks.Random) -> None:
        self.summations: dict[Kind, Summation] = {}
        self.news = SumNews(fleet)
        self.generations: dict[Subject, Generation] = {}
        self._fleet, self._random = fleet, random
        self._groups_of: dict[str, dict[Subject, OpenGroup]] = defaultdict(dict)
        self._misses: dict[str, _Misses] = {}
        self._next_plan: dict[Subject, float] = {}
        self._offline_needed: dict[Subject, float] = {}
        """Since when a generation has been due, but only with members that are offline."""
        self._first_heard = math.inf
        for key, record in fleet.records(SUM_SUBJECTS).items():
            if saved := record["generation"]:
                recipe = codec.from_blob(base64.b64decode(saved["recipe"]), Recipe)
                subject = subject_of(key)
                self.generations[subject] = Generation(
                    subject, saved["id"], recipe, saved["patient"]
                )
        for id, group in sorted(fleet.records(SUM_GROUPS).items(), key=lambda item: int(item[0])):
            self._enter(self.generations[subject_of(group["subject"])], int(id))
        # A restored store's open generation may have gone on, so its recipe is not used again.
        for key, record in list(fleet.records(SUM_SUBJECTS).items()):
            if (record["epoch"], record["layout"]) != (fleet.state.epoch, fleet.layout):
                self._forget(subject_of(key))

    def subjects(self) -> list[Subject]:
        stored = map(subject_of, self._fleet.records(SUM_SUBJECTS))
        return sorted({*self.news.by_subject, *stored})

    def cancel(self, subject: Subject) -> None:
        """Give up the open generation, if there is one. None of its sums is taken."""
        if generation := self.generations.pop(subject, None):
            for group in list(generation.groups.values()):
                self._remove(group)
            self._store(subject)

    def clock_set(self, seconds: float) -> None:
        self._first_heard += seconds
        for times in (self._next_plan, self._offline_needed):
            times.update({subject: time + seconds for subject, time in times.items()})
        for misses in self._misses.values():
            misses.since, misses.until = misses.since + seconds, misses.until + seconds
            misses.counted += seconds
        for generation in self.generations.values():
            for group in generation.groups.values():
                group.next_call += seconds

    # Messages

    def on_hello(self, device: DeviceRecord) -> None:
        for group in self._groups_of.get(device.name, {}).values():
            if device.name in group.awaited:
                group.call(device.name)

    def on_news(self, device: DeviceRecord, news: m.News) -> None:
        """A device that restarted from an older state may have lost its key, or a part's seed."""
        name = device.name
        self._fleet.reply(name, news, m.Ack)
        known = self.news.boot(name) == news.boot
        if not self.news.take(device, news) or known:
            return
        held = {part.group for part in news.parts or ()}
        for group in list(self._groups_of.get(name, {}).values()):
            record = group.record
            earlier = name in record["parts"] and group.boots.get(name) != news.boot
            lost = earlier and group.id not in held
            if group.collecting and (lost or record["keys"][name] != self.news.key(name)):
                self._retry(group, ())

    def on_part(self, device: DeviceRecord, part: m.Part) -> None:
        name, group = device.name, self._group(device, part)
        if group and len(part.numbers) != group.generation.recipe.size:
            self._give_up_on(group, name)
            raise self._fleet.refuse(name, part, "invalid", "its length is not the recipe's")
        self._fleet.reply(name, part, m.Ack)
        if not group and (misses := self._misses.get(name)):  # It was slow, and not gone.
            misses.count = max(misses.count, _SLOW_MISSES)
        if not (group and group.collecting):
            return
        if earlier := group.record["parts"].get(name):
            if earlier[0] != part.part:  # It was made again after a restart, with another seed.
                self._retry(group, ())
            return
        if part.span and part.span.first < device.spent:  # The receipt makes it drop that work.
            self._fleet.reply(name, part, m.Receipt, counted=False, spent=device.spent)
            self._give_up_on(group, name)
            return
        self.news.correct(name, part.subject, part.samples)
        group.add(name, part, self.news.believed(name, part.subject, part.samples))
        if not group.awaited:
            self._all_in(group)

    def on_reveal(self, device: DeviceRecord, reveal: m.Reveal) -> None:
        name, group = device.name, self._group(device, reveal)
        if not group or group.collecting or name not in group.awaited:
            return
        part, new, _ = group.record["parts"][name]
        if reveal.part == part:
            self.news.revealed(name, reveal, new)
            if name in group.quick:
                self._misses.pop(name, None)
            group.unmask(name, reveal.seed)
            if not group.awaited:
                del group.generation.unopened[group.id]
                self._end_if_done(group.generation)

    def on_decline(self, device: DeviceRecord, decline: m.Decline) -> None:
        name, group = device.name, self._group(device, decline)
        if not group or name not in group.awaited:
            return
        if decline.reason == "uninvited":
            group.invite_again(name, decline.copy_number or 0)
        elif decline.reason == ("refused" if group.collecting else "lost"):
            self._give_up_on(group, name)

    def _group(self, device: DeviceRecord, message: m.GroupAnswer) -> OpenGroup | None:
        group = self._groups_of.get(device.name, {}).get(message.subject)
        return group if group and group.id == message.group else None

    # Time

    def hurry(self, subject: Subject) -> None:
        holders = len(self.news.by_subject.get(subject, ()))
        if holders > MAX_MEMBERS:
            soon = self._fleet.now + holders / _HURRIED_PER_SECOND
            self._next_plan[subject] = min(self._next_plan.get(subject, soon), soon)
        self.advance(subject)

    def advance(self, subject: Subject) -> None:
        fleet = self._fleet
        self._first_heard = min(self._first_heard, fleet.now)
        if not self._wanted(subject):
            self._forget(subject)
            return
        if generation := self.generations.get(subject):
            for group in generation.unopened.values():
                group.repeat_calls()
            if generation.queued and abs(fleet.now - generation.last_turn) >= _TURN_SECONDS:
                self._invite_queued(generation)
        if fleet.now < self._next_plan.get(subject, -math.inf):
            return
        holders = len(self.news.by_subject.get(subject, ()))
        if subject.kind != "weights" or holders > MAX_MEMBERS:
            self._next_plan[subject] = fleet.now + holders / _PLANNED_PER_SECOND
        if generation:
            self._watch(generation)
        elif plan := self._plan(subject):
            self._start(subject, plan)

    def _wanted(self, subject: Subject) -> bool:
        return self.news.live(subject) and subject.kind in self.summations

    def _forget(self, subject: Subject) -> None:
        self.cancel(subject)
        self._fleet.drop(SUM_SUBJECTS, str(subject))

    def _watch(self, generation: Generation) -> None:
        subject = generation.subject
        if generation.recipe.alone and not self._fleet.few_devices():
            self.cancel(subject)
            return
        for group in list(generation.groups.values()):
            self._watch_group(group)
        if generation.queued or self._end_if_done(generation):
            return
        waiting = generation.unopened.values()
        overdue = all(any(self._overdue(group)) for group in waiting)
        if overdue and len(waiting) < len(generation.groups):
            self._end(generation)
        elif overdue or generation.patient:
            missing = {name for group in waiting for name in self._overdue(group)}
            if self._plan(subject, missing, offline_too=overdue):
                self._end(generation)

    def _watch_group(self, group: OpenGroup) -> None:
        if barred := [name for name in group.record["keys"] if not self.news.may_take_part(name)]:
            self._retry(group, barred)
            return
        missing = list(self._overdue(group))
        if missing and group.collecting and group.generation.suffices(self._rest(group, missing)):
            self._note_misses(group, missing)
            self._retry(group, missing)
            if group.generation.patient:
                self._store(group.generation.subject, more_failures=1)

    def _overdue(self, group: OpenGroup) -> Iterator[str]:
        """The members that the group has waited for long enough."""
        fleet = self._fleet
        late = fleet.now - group.record["since"] > self._patience(group)
        urgent = group.collecting or group.generation.subject.kind == "weights"
        prompt = urgent and not group.generation.patient
        return (name for name in group.awaited if late or (prompt and self._gone(name)))

    def _gone(self, name: str) -> bool:
        """On a slow line a long part holds up the heartbeats, so there silence shows nothing."""
        slow = name in self._misses and self._misses[name].count >= _SLOW_MISSES
        return not (slow or self._online(name))

    def _patience(self, group: OpenGroup) -> float:
        timing, generation = self._fleet.spec.rounds, group.generation
        if generation.patient:
            doublings, least = self._failures(generation.subject), timing.heartbeat
            return _PATIENT_HEARTBEATS * least * 2.0**doublings
        awaited, devices = group.awaited, self._fleet.state.devices
        misses = [self._misses[name].count for name in awaited if name in self._misses]
        misses += [_SLOW_MISSES for name in awaited if name in devices and devices[name].slow]
        return _PROMPT_DEADLINES * timing.deadline * 2.0 ** max(misses, default=0)

    def _online(self, name: str) -> bool:
        device = self._fleet.state.devices.get(name)
        return device is not None and device.reachable

    # Starting

    def _plan(
        self, subject: Subject, without: Collection[str] = (), offline_too: bool = True
    ) -> _Plan | None:
        fleet, timing = self._fleet, self._fleet.spec.rounds
        holders = self.news.holders(subject).items()
        free = {n: samples for n, samples in holders if n not in without and self._available(n)}
        online = {name: samples for name, samples in free.items() if self._online(name)}
        if fleet.few_devices():
            if fleet.spec.masks_weights and subject.kind in MODELS:
                return None
            if fleet.now - self._first_heard < timing.deadline:  # Others may be about to connect.
                return None
            alone = [Group({n: samples}) for n, samples in online.items() if enough_alone(samples)]
            return self._planned(subject, alone, patient=False)
        if suspect := self.news.sits_out(subject, online):
            del free[suspect], online[suspect]
        size = self.news.group_sizes.get(subject, MAX_MEMBERS)
        if subject.kind == "weights":
            size = min(size, _UPDATE_MEMBERS)
        plan = self._planned(subject, form_groups(online, size), patient=False)
        if plan or not offline_too:
            return plan
        if len(free) > len(online):
            size = max(MIN_MEMBERS, _PATIENT_MEMBERS - self._failures(subject))
            plan = self._planned(subject, form_groups(free, size), patient=True)
        if not plan:
            self._offline_needed.pop(subject, None)
            return None
        # A device that has only lost its link for a moment is back by then.
        return None if fleet.lately(self._offline_needed.setdefault(subject, fleet.now)) else plan

    def _planned(self, subject: Subject, groups: list[Group], patient: bool) -> _Plan | None:
        recipe = self.summations[subject.kind].plan(subject, groups) if groups else None
        groups = [group for group in groups if recipe and group.new >= recipe.least_new]
        return _Plan(recipe, groups, patient) if recipe and groups else None

    def _available(self, name: str) -> bool:
        fleet, misses = self._fleet, self._misses.get(name)
        heard = fleet.state.devices[name].heard
        return not misses or (fleet.now >= misses.until and heard > misses.since)

    def _start(self, subject: Subject, plan: _Plan) -> None:
        seed, alone = int.from_bytes(self._random(6)), len(plan.groups[0].members) == 1
        recipe = plan.recipe.model_copy(update={"seed": seed, "alone": alone})
        generation = Generation(subject, self._last_group() + 1, recipe, plan.patient)
        self.generations[subject] = generation
        self._offline_needed.pop(subject, None)
        self._store(subject)
        generation.queued += plan.groups
        self._invite_queued(generation)

    def _invite_queued(self, generation: Generation) -> None:
        """A member that is offline, or has been silent for a deadline, holds up no other group."""
        generation.last_turn = now = self._fleet.now
        oldest = now - self._fleet.spec.rounds.deadline
        recent = (one for one in generation.unopened.values() if one.record["since"] > oldest)
        awaited = sum(self._online(name) for one in recent for name in one.awaited)
        while generation.queued and awaited < _AWAITED_AT_ONCE:
            group = self._still_able(generation.subject, generation.queued.popleft().members)
            if generation.suffices(group):
                self._invite(generation, group.members)
                awaited += sum(map(self._online, group.members))

    def _invite(self, generation: Generation, members: Collection[str]) -> None:
        """Members that are offline are sent a reminder when they return."""
        fleet, id = self._fleet, self._last_group() + 1
        fleet.put(SUM_COUNTER, "group", {"last": id})
        record = SumGroup(
            subject=str(generation.subject),
            step="collecting",
            since=fleet.now,
            keys={name: self.news.key(name) for name in members},
            parts={},
            revealed=[],
            total="",
        )
        fleet.put(SUM_GROUPS, str(id), record)
        group = self._enter(generation, id)
        for name in filter(self._online, members):
            group.invite(name)

    def _enter(self, generation: Generation, id: int) -> OpenGroup:
        group = generation.groups[id] = OpenGroup(self._fleet, generation, id)
        if group.awaited:
            generation.unopened[id] = group
        for name in group.record["keys"]:
            self._groups_of[name][generation.subject] = group
        return group

    def _last_group(self) -> int:
        return self._fleet.records(SUM_COUNTER).get("group", {"last": 0})["last"]

    # Ending

    def _all_in(self, group: OpenGroup) -> None:
        """Asking for seeds spends the members' samples, so the sum must be worth opening."""
        generation, members = group.generation, group.record["keys"]
        gone = [name for name in members if not (generation.patient or self._online(name))]
        if not generation.suffices(group.contributors):
            self._remove(group)
            self._end_if_done(generation)
        elif gone and generation.suffices(self._rest(group, gone)):
            self._retry(group, gone)
        else:
            group.ask_for_seeds()

    def _rest(self, group: OpenGroup, without: Collection[str]) -> Group:
        names = (name for name in group.record["keys"] if name not in without)
        return self._still_able(group.generation.subject, names)

    def _still_able(self, subject: Subject, names: Iterable[str]) -> Group:
        known = self.news.by_subject.get(subject, {})
        names = (n for n in names if n in known and known[n].total and self.news.may_take_part(n))
        return Group({name: self.news.believed(name, subject, known[name]) for name in names})

    def _retry(self, group: OpenGroup, without: Collection[str]) -> None:
        """Once a seed has been asked for, its members have to wait for the next generation."""
        rest, collecting = self._rest(group, without), group.collecting
        self._remove(group)
        if collecting and group.generation.suffices(rest):
            self._invite(group.generation, rest.members)

    def _give_up_on(self, group: OpenGroup, name: str) -> None:
        self._note_misses(group, [name])
        self._retry(group, [name])

    def _remove(self, group: OpenGroup) -> None:
        for name in group.record["keys"]:
            del self._groups_of[name][group.generation.subject]
        del group.generation.groups[group.id]
        group.generation.unopened.pop(group.id, None)
        self._fleet.drop(SUM_GROUPS, str(group.id))

    def _note_misses(self, group: OpenGroup, names: Collection[str]) -> None:
        """One that is online and does not answer has a slow line, or is broken. It is waited for
        longer next time, but invited less often. A device is in a group of each subject, so the
        steps that were under way at its last miss are no further ones."""
        now, least = self._fleet.now, _PROMPT_DEADLINES * self._fleet.spec.rounds.deadline
        for name in names:
            misses = self._misses.setdefault(name, _Misses())
            misses.since = now
            if self._online(name) and group.record["since"] > misses.counted:
                misses.counted = now
                misses.until = now + least * (4.0**misses.count - 1)
                misses.count = min(misses.count + 1, _MOST_MISSES)

    def _end_if_done(self, generation: Generation) -> bool:
        if done := not (generation.unopened or generation.queued):
            self._end(generation)
        return done

    def _end(self, generation: Generation) -> None:
        fleet, subject, groups = self._fleet, generation.subject, generation.groups.values()
        sums = [opened for group in groups if (opened := group.opened())]
        sums = [opened for opened in sums if all(map(self.news.may_take_part, opened.members))]
        late = False
        for group in groups:
            missing = list(self._overdue(group))
            late |= bool(missing)
            self._note_misses(group, missing or [n for n in group.awaited if not self._online(n)])
        failed = generation.patient and late and 2 * len(sums) <= len(groups)
        self.cancel(subject)
        self._store(subject, 1 if failed else -1 if sums and not late else 0, taken=bool(sums))
        if not sums:
            self._next_plan[subject] = fleet.now + fleet.spec.rounds.retry
        elif self._wanted(subject):
            self.summations[subject.kind].take(subject, generation.recipe, sums)
            if subject.kind not in MODELS:
                self._start_first_models()

    def _start_first_models(self) -> None:
        """They may have waited for a scaling, and until then devices answer blindly."""
        for subject in self.subjects():
            if subject.kind == "model" and str(subject) not in self._fleet.records(SUM_SUBJECTS):
                self._next_plan.pop(subject, None)
                self.advance(subject)

    def _failures(self, subject: Subject) -> int:
        record = self._fleet.records(SUM_SUBJECTS).get(str(subject))
        return record["failures"] if record else 0

    def _store(self, subject: Subject, more_failures: int = 0, taken: bool = False) -> None:
        fleet, saved = self._fleet, None
        if generation := self.generations.get(subject):
            recipe = base64.b64encode(codec.to_blob(generation.recipe)).decode()
            saved = SumGeneration(id=generation.id, recipe=recipe, patient=generation.patient)
        earlier = fleet.records(SUM_SUBJECTS).get(str(subject))
        record = SumSubject(
            epoch=fleet.state.epoch,
            layout=fleet.layout,
            taken=taken or bool(earlier and earlier["taken"]),
            failures=min(max(self._failures(subject) + more_failures, 0), _MOST_FAILURES),
            generation=saved,
        )
        fleet.put(SUM_SUBJECTS, str(subject), record)

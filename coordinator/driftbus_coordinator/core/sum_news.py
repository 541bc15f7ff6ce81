"""What devices have for each masked sum, which of them may take part, and their grouping."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from driftbus_coordinator.core.effects import DAY
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import SUM_NEWS, DeviceNews
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.core.summation import Group
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import MAX_MEMBERS, MIN_MEMBERS, Kind, Samples, Subject
from driftbus_shared.spec import MIN_SAMPLES


class SumNews:
    """It is stored, since a device that is offline cannot repeat it after a restart."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._era = fleet, (fleet.state.epoch, fleet.layout)
        self.by_subject: dict[Subject, dict[str, Samples]] = defaultdict(dict)
        self.group_sizes: dict[Subject, int] = {}
        """For subjects whose groups are kept small, since a member spoils its own."""
        self.left_out: dict[Subject, str] = {}
        """Who sits out a subject's next generation, since it may have spoiled the last."""
        for name, record in fleet.records(SUM_NEWS).items():
            for key, samples in record["samples"].items():
                self.by_subject[subject_of(key)][name] = Samples(*samples)

    def take(self, device: DeviceRecord, news: m.News) -> bool:
        """False if it is older than what is known, or its key has yet to come."""
        fleet = self._fleet
        known = fleet.records(SUM_NEWS).get(device.name)
        key = news.key and news.key.hex()
        if known and known["boot"] == news.boot:
            if known["seq"] >= news.seq:
                return False
            key = key or known["key"]
        if not key:
            return False
        record = DeviceNews(
            boot=news.boot,
            seq=news.seq,
            epoch=fleet.state.epoch,
            layout=fleet.layout,
            key=key,
            samples={str(subject): list(samples) for subject, samples in news.news},
            revealed={},
            repeats={},
            time=fleet.now,
        )
        if known and known["epoch"] == fleet.state.epoch:
            kept = {k: part for k, part in known["revealed"].items() if self.live(subject_of(k))}
            record["revealed"] = kept
            record["repeats"] = {k: count for k, count in known["repeats"].items() if k in kept}
            if known["boot"] != news.boot and (forgotten := _forgotten(kept, news)):
                record["repeats"] |= forgotten
            else:
                record["time"] = known["time"]
        self._replace(device.name, record)
        return True

    def correct(self, name: str, subject: Subject, samples: Samples) -> None:
        if known := self._fleet.records(SUM_NEWS).get(name):
            record = known.copy()
            record["samples"] = known["samples"] | {str(subject): list(samples)}
            self._replace(name, record)

    def revealed(self, name: str, reveal: m.Reveal, new: int) -> None:
        if known := self._fleet.records(SUM_NEWS).get(name):
            record, key = known.copy(), str(reveal.subject)
            record["samples"] = known["samples"] | {key: list(reveal.samples)}
            record["revealed"] = known["revealed"] | {key: [reveal.group, new]}
            record["repeats"] = {k: count for k, count in known["repeats"].items() if k != key}
            self._replace(name, record)

    def believed(self, name: str, subject: Subject, samples: Samples) -> Samples:
        """Samples that may be in a sum already do not count as new. That ends after a day, or a
        fleet that lost its power all at once might never have enough again."""
        fleet = self._fleet
        known = fleet.records(SUM_NEWS).get(name)
        if not (known and known["repeats"]) or fleet.now - known["time"] > DAY:
            return samples
        return Samples(max(samples.new - known["repeats"].get(str(subject), 0), 0), samples.total)

    def boot(self, name: str) -> int | None:
        known = self._fleet.records(SUM_NEWS).get(name)
        return known["boot"] if known else None

    def key(self, name: str) -> str:
        return self._fleet.records(SUM_NEWS)[name]["key"]

    def may_take_part(self, name: str) -> bool:
        fleet = self._fleet
        device, news = fleet.state.devices.get(name), fleet.records(SUM_NEWS).get(name)
        if not (device and news) or (news["epoch"], news["layout"]) != self._era:
            return False
        barred = fleet.quarantined(name) or fleet.revoked(name)
        return not (barred or fleet.behind(device) or device.other_protocol is not None)

    def present(self, name: str) -> bool:
        return self.may_take_part(name) and self._fleet.state.devices[name].reachable

    def holders(self, subject: Subject) -> dict[str, Samples]:
        """Those that may take part and have something. A key that is taken counts once."""
        known = self.by_subject.get(subject, {})
        for name in [name for name in known if name not in self._fleet.state.devices]:
            self._replace(name, None)
        names = sorted(n for n, samples in known.items() if samples.total and self.may_take_part(n))
        if subject.kind == "weights":
            names = [n for n in names if self._fleet.state.devices[n].cluster == subject.cluster]
        distinct = {self.key(name): name for name in names}.values()
        return {name: self.believed(name, subject, known[name]) for name in distinct}

    def sits_out(self, subject: Subject, online: Mapping[str, Samples]) -> str | None:
        """The one that is `left_out`, unless the others are too few or have few new samples."""
        name = self.left_out.get(subject)
        if name is None or name not in online or len(online) <= MIN_MEMBERS:
            return None
        return name if 2 * online[name].new <= Group(online).new else None

    def live(self, subject: Subject) -> bool:
        return not subject.cluster or subject.cluster in self._fleet.state.clusters

    def _replace(self, name: str, record: DeviceNews | None) -> None:
        known = self._fleet.records(SUM_NEWS).get(name)
        for subject in map(subject_of, known["samples"] if known else ()):
            self.by_subject[subject].pop(name, None)
            if not self.by_subject[subject]:
                del self.by_subject[subject]
        if record is None:
            self._fleet.drop(SUM_NEWS, name)
            return
        self._fleet.put(SUM_NEWS, name, record)
        for key, samples in record["samples"].items():
            self.by_subject[subject_of(key)][name] = Samples(*samples)


def _forgotten(revealed: Mapping[str, list[int]], news: m.News) -> dict[str, int]:
    """For each subject whose last reveal the device has forgotten, the samples that it may take
    for new again: those that it has now, or those of that part, which it may read once more."""
    remembered = {str(part.subject): (part.group, part.revealed) for part in news.parts or ()}
    new = {str(subject): samples.new for subject, samples in news.news}
    return {
        key: max(count, new.get(key, 0))
        for key, (group, count) in revealed.items()
        if remembered.get(key, (0, False)) < (group, True)
    }


def subject_of(key: str) -> Subject:
    kind, cluster = key.split("/")
    return Subject(cast(Kind, kind), int(cluster))


def form_groups(holders: Mapping[str, Samples], size: int) -> list[Group]:
    """Groups of about `size` members, or more where the floor needs it, with like numbers of new
    samples. Those with the most are dealt first, each to the group that has the fewest."""
    new = {name: min(samples) for name, samples in holders.items()}
    count = min(math.ceil(len(new) / size), len(new) // MIN_MEMBERS)
    count = min(count, sum(new.values()) // MIN_SAMPLES)
    while count:
        members: list[dict[str, Samples]] = [{} for _ in range(count)]
        heap = [(False, 0, at) for at in range(count)]
        for name in sorted(new, key=lambda name: -new[name])[: count * MAX_MEMBERS]:
            _, held, at = heapq.heappop(heap)
            members[at][name] = holders[name]
            if len(members[at]) < MAX_MEMBERS:
                heapq.heappush(heap, (len(members[at]) >= MIN_MEMBERS, held + new[name], at))
        groups = [group for group in map(Group, members) if group.new >= MIN_SAMPLES]
        if len(groups) == count or (groups and count * MAX_MEMBERS < len(new) + MAX_MEMBERS):
            return groups
        count = count * 3 // 4
    return []

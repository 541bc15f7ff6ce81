"""What devices have for each masked sum, which of them may take part, and their grouping."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ENROLMENTS, SUM_NEWS, DeviceNews
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.core.summation import Group
from driftbus_shared import messages as m
from driftbus_shared.masked_sums import MAX_MEMBERS, MIN_MEMBERS, Kind, Samples, Subject
from driftbus_shared.spec import MIN_SAMPLES


class SumNews:
    """It is stored, since a device that is offline cannot repeat it after a restart."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.by_subject: dict[Subject, dict[str, Samples]] = defaultdict(dict)
        for name, record in fleet.records(SUM_NEWS).items():
            for key, samples in record["samples"].items():
                self.by_subject[subject_of(key)][name] = Samples(*samples)

    def take(self, device: DeviceRecord, news: m.News) -> bool:
        """False if it is older than what is known."""
        known = self._fleet.records(SUM_NEWS).get(device.name)
        if known and known["boot"] == news.boot and known["seq"] >= news.seq:
            return False
        samples = {str(subject): list(samples) for subject, samples in news.news}
        record = DeviceNews(
            boot=news.boot,
            seq=news.seq,
            layout=self._fleet.layout,
            key=news.key.hex(),
            samples=samples,
        )
        self._replace(device.name, record)
        return True

    def correct(self, name: str, subject: Subject, samples: Samples) -> None:
        if known := self._fleet.records(SUM_NEWS).get(name):
            record = known.copy()
            record["samples"] = known["samples"] | {str(subject): list(samples)}
            self._replace(name, record)

    def boot(self, name: str) -> int | None:
        known = self._fleet.records(SUM_NEWS).get(name)
        return known["boot"] if known else None

    def key(self, name: str) -> str:
        return self._fleet.records(SUM_NEWS)[name]["key"]

    def may_take_part(self, name: str) -> bool:
        fleet = self._fleet
        device, news = fleet.state.devices.get(name), fleet.records(SUM_NEWS).get(name)
        if not (device and news) or news["layout"] != fleet.layout:
            return False
        barred = fleet.quarantined(name) or self._revoked(name)
        return not (barred or fleet.behind(device) or device.other_protocol is not None)

    def holders(self, subject: Subject) -> dict[str, Samples]:
        """Those that may take part and have something. A key that is taken counts once."""
        known = self.by_subject.get(subject, {})
        for name in [name for name in known if name not in self._fleet.state.devices]:
            self._replace(name, None)
        names = sorted(n for n, samples in known.items() if samples.total and self.may_take_part(n))
        return {name: known[name] for name in {self.key(name): name for name in names}.values()}

    def few_devices(self) -> bool:
        """Whether the fleet is too small to hide one. Enrolled devices count before they speak."""
        names = set()
        for known in (self._fleet.state.devices, self._fleet.records(ENROLMENTS)):
            for name in known:
                if not self._revoked(name):
                    names.add(name)
                if len(names) >= MIN_MEMBERS:
                    return False
        return True

    def _revoked(self, name: str) -> bool:
        enrolment = self._fleet.records(ENROLMENTS).get(name)
        return enrolment is not None and enrolment["state"] == "revoked"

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

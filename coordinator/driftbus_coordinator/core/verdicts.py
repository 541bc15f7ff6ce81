"""The operator's verdicts: keeping them, and sending each device the list that concerns it.

A device's list has every `normal` of the fleet, and the verdicts on its own findings. One that is
undone or changed stays on it as undone, so that the device takes it back. The list's serial is a
checksum, and so means the same after a restart or a restore.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.like_cluster import like_cluster
from driftbus_coordinator.core.records import UNDONE_VERDICTS, VERDICTS, Judgement
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.errors import UserError
from driftbus_shared.finding_events import FindingEvent, Resemblance, finding_of
from driftbus_shared.findings import Finding
from driftbus_shared.verdicts import (
    MAX_VERDICTS,
    Verdict,
    Word,
    excusing,
    is_fault,
    most_alike,
    unfit,
)

MOST_NORMAL = MAX_VERDICTS // 2
"""One more is refused: to forget one would bring its false findings back on every device."""
MOST_PER_DEVICE = MAX_VERDICTS - MOST_NORMAL
"""Beyond this, the oldest of a device's other verdicts are forgotten. Undone ones count too."""
_LONGEST = 1e12


class Verdicts:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._make_room()

    def on(self, number: int | None) -> Judgement | None:
        return self._fleet.records(VERDICTS).get(str(number))

    # Changing

    def give(
        self, event: FindingEvent, findings: Mapping[str, Finding], word: Word, note: str | None
    ) -> None:
        """On the devices' `findings` behind an event. The same word again only changes the note."""
        fleet, number = self._fleet, event["finding"]
        if why := unfit(word, finding_of(event).symptom):
            raise UserError(f"`{word}` does not fit finding {number} ({event['kind']}): {why}")
        if (record := self.on(number)) and record["verdict"] == word:
            record = record | {"note": record["note"] if note is None else note or None}
        elif word == "normal" and len(self._normal) >= MOST_NORMAL:
            raise UserError(
                f"{MOST_NORMAL} findings have been judged normal, and no more can be. Undo one "
                "with `driftbus verdict N --undo`; `driftbus findings --all` lists them"
            )
        else:
            if record:
                self._keep_as_undone(record)
            lasted = event["at"] - event["since"] + fleet.now - event["time"]
            seconds = min(max(lasted, 0.0), _LONGEST) if event["kind"] == "input_stopped" else 0.0
            record = Judgement(
                verdict=word,
                note=note or None,
                time=round(fleet.now, 3),
                id=_checksum([fleet.state.epoch, fleet.state.next_event]),
                order=fleet.state.next_event,
                seconds=round(seconds, 3),
                event=event,
                findings={name: _brief(finding) for name, finding in findings.items()},
            )
        fleet.put(VERDICTS, str(number), record)
        self._announce("verdict", record, undone=False)
        self._changed()

    def undo(self, record: Judgement) -> None:
        self._fleet.drop(VERDICTS, str(record["event"]["finding"]))
        self._keep_as_undone(record)
        self._announce("verdict", record | {"note": None}, undone=True)
        self._changed()

    def extend(self, number: int | None, name: str, finding: Finding) -> None:
        """The open finding `number` now stands for this one, and so does its `fault`, if any."""
        if (record := self.on(number)) and record["verdict"] == "fault":
            known = record["findings"].get(name)
            if known is None or known.opened.index != finding.opened.index:
                findings = record["findings"] | {name: _brief(finding)}
                self._fleet.put(VERDICTS, str(number), record | {"findings": findings})
                self._changed()

    def _changed(self) -> None:
        reachable = [device for device in self._fleet.state.devices.values() if device.reachable]
        before = [self.list_for(device.name).serial for device in reachable]
        self._make_room()
        for device, serial in zip(reachable, before, strict=True):
            self.send(device, serial)

    def _make_room(self) -> None:
        """Forget the oldest. What a forgotten `replaced` has taught its device stays."""
        self._index()
        excess = [one for own in self._others.values() for one in own[:-MOST_PER_DEVICE]]
        forgotten = {one["id"]: one for one in excess}
        for id, record in forgotten.items():
            if undone := id in self._undone:
                self._fleet.drop(UNDONE_VERDICTS, str(id))
            else:
                self._fleet.drop(VERDICTS, str(record["event"]["finding"]))
            self._announce("verdict_forgotten", record, undone=undone)
        if forgotten:
            self._index()

    def _keep_as_undone(self, record: Judgement) -> None:
        order = self._fleet.state.next_event
        self._fleet.put(UNDONE_VERDICTS, str(record["id"]), record | {"order": order})

    def _announce(self, kind: str, record: Judgement, undone: bool) -> None:
        about = {"finding": record["event"]["finding"], "device": record["event"]["device"]}
        said = {"verdict": record["verdict"], "note": record["note"], "undone": undone}
        self._fleet.event(kind, **about, **said)

    def _index(self) -> None:
        """Each list of records has the oldest first."""
        fleet = self._fleet
        records = [*fleet.records(VERDICTS).values(), *fleet.records(UNDONE_VERDICTS).values()]
        self._normal: list[Judgement] = []
        self._faults: list[tuple[Finding, Judgement]] = []
        self._others: dict[str, list[Judgement]] = defaultdict(list)
        self._undone = {record["id"] for record in fleet.records(UNDONE_VERDICTS).values()}
        for record in sorted(records, key=lambda record: record["order"]):
            word = None if record["id"] in self._undone else record["verdict"]
            if word == "normal":
                self._normal.append(record)
                continue
            if word == "fault":
                self._faults.append((_largest(record), record))
            for name in record["findings"]:
                self._others[name].append(record)
        self._order = max((record["order"] for record in records), default=0)
        self._named = {name for record in records for name in record["findings"]}
        # A device that missed both a `normal` and its undoing must report again what that closed.
        undone = fleet.records(UNDONE_VERDICTS).values()
        self._undone_normal = sorted(one["id"] for one in undone if one["verdict"] == "normal")
        self._lists: dict[str | None, m.VerdictList] = {}

    # For devices

    def send(self, device: DeviceRecord, held: int) -> None:
        """Unless the device holds its present list."""
        if (message := self.list_for(device.name)).serial != held:
            self._fleet.send_large(device, message, message.serial)

    def list_for(self, name: str) -> m.VerdictList:
        if (key := name if name in self._named else None) not in self._lists:
            verdicts = [
                Verdict(
                    id=record["id"],
                    word=record["verdict"],
                    finding=record["findings"].get(name) or _largest(record),
                    own=name in record["findings"],
                    undone=record["id"] in self._undone,
                    seconds=record["seconds"],
                )
                for record in [*self._others.get(name, ()), *self._normal][-MAX_VERDICTS:]
            ]
            content = [(one.id, one.undone, one.finding.opened.index) for one in verdicts]
            serial = _checksum([*content, *self._undone_normal])
            epoch = self._fleet.state.epoch
            self._lists[key] = m.VerdictList(
                epoch=epoch, serial=serial, order=self._order, verdicts=verdicts
            )
        return self._lists[key]

    # What they mean for a finding

    def closing(self, name: str, finding: Finding, number: int | None) -> Judgement | None:
        """The one that closes this open finding: its own, or `normal` on a like one."""
        if own := self.on(number):
            return None if own["verdict"] == "fault" else own
        excuse = excusing(self.list_for(name).verdicts, finding)
        return next((one for one in self._normal if excuse and one["id"] == excuse.id), None)

    def of_cluster(self, device: DeviceRecord, finding: Finding) -> Judgement | None:
        """The `normal` that was given on a move to the cluster that explains this finding."""
        if self._normal and not is_fault(self.list_for(device.name).verdicts, finding):
            for record in self._normal:
                place = self._fleet.resolve(record["event"].get("like"))
                if place and like_cluster(self._fleet, device, finding, place.id) == place.id:
                    return record
        return None

    def resembled(self, finding: Finding, number: int | None = None) -> Resemblance | None:
        """The fault that it is most like. One that has a verdict is only like earlier ones."""
        own = self.on(number)
        known = [one for one in self._faults if not own or one[1]["order"] < own["order"]]
        for record in most_alike(finding, reversed(known)):
            event = record["event"]
            return {"finding": event["finding"], "device": event["device"], "note": record["note"]}
        return None


def _brief(finding: Finding) -> Finding:
    return finding.model_copy(update={"curve": None})


def _largest(record: Judgement) -> Finding:
    """It speaks for a finding of the fleet on the other devices."""
    return max(sorted(record["findings"].items()), key=lambda item: item[1].size or 0)[1]


def _checksum(content: Iterable[object]) -> int:
    """It is 0 for no content, as is the serial of a device that has never had a list."""
    text = "".join(map(ascii, content)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=6).digest()) if text else 0

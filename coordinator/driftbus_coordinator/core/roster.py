"""Which devices exist, which are online, and which agent speaks for each name."""

import math

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import OUTAGES, Outage
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.codec import BadMessage
from driftbus_shared.member_state import MemberEvent

_BOOTS_KEPT = 8
_DAY = 86_400.0


class Roster:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._started = fleet.now
        self._next_roll_call = 0.0
        self._outage_ended = -math.inf

    def admit(self, name: str, hello: m.Hello) -> DeviceRecord:
        """The record that this hello may speak for. If there is none, refuses it and raises."""
        fleet = self._fleet
        if (device := self._record_for(name)) is None:
            detail = f"the fleet has its {fleet.settings.max_devices} devices (max_devices)"
            raise fleet.refuse(name, hello, "busy", detail)
        if hello.boot != device.boot:
            self._take_over(device, hello)
        self.heard(device)
        return device

    def heard(self, device: DeviceRecord, other_protocol: int | None = None) -> None:
        device.heard = self._fleet.now
        device.note(MemberEvent.HEARD)
        if device.other_protocol != other_protocol:
            device.other_protocol = other_protocol
            self._fleet.effects.devices.add(device.name)
        self.set_online(device, True)

    def heard_in_other_protocol(self, name: str, version: int, *, leaving: bool) -> None:
        """The device keeps its place and all that is known of it, until one side is upgraded."""
        if leaving:
            device = self._fleet.state.devices.get(name)
            if device and device.other_protocol == version:  # Else it is an old agent's late will.
                self.set_online(device, False)
        elif device := self._record_for(name):
            if device.release == m.RELEASE:  # It has gone over to another, which it cannot name.
                device.release = None
            self.heard(device, version)

    def set_online(self, device: DeviceRecord, online: bool, **fields: float) -> None:
        fleet = self._fleet
        if device.online == online:
            return
        device.online = online
        fleet.effects.devices.add(device.name)
        fleet.event("online" if online else "offline", device=device.name, **fields)
        if not online and (cluster := fleet.resolve(device.cluster)) and cluster.round:
            cluster.round.silent.discard(device.name)

    def begin_outage(self) -> None:
        fleet = self._fleet
        if not fleet.records(OUTAGES):
            fleet.put(OUTAGES, "broker", Outage(since=round(fleet.now, 3)))
            fleet.event("broker_lost")

    def end_outage(self) -> None:
        fleet = self._fleet
        if fleet.records(OUTAGES):
            self._outage_ended = fleet.now
            fleet.drop(OUTAGES, "broker")
            fleet.event("broker_back")

    def clock_set(self, seconds: float) -> None:
        self._started += seconds
        self._next_roll_call += seconds
        self._outage_ended += seconds

    def tick(self) -> None:
        """Silence says nothing of a device while the broker is lost, or has only just returned."""
        fleet = self._fleet
        deaf = fleet.records(OUTAGES) or fleet.lately(self._outage_ended)
        if deaf or fleet.now < self._next_roll_call:
            return
        self._next_roll_call = fleet.now + fleet.spec.rounds.heartbeat / 4
        for device in [d for d in fleet.state.devices.values() if self._silent(d)]:
            self.set_online(device, False, since=round(device.heard, 3))
            if fleet.now - device.heard > fleet.settings.keep_devices_days * _DAY:
                self._forget(device)

    def _silent(self, device: DeviceRecord) -> bool:
        """One that was online when the coordinator stopped has the usual time from its start."""
        lately = self._fleet.lately
        return not (lately(device.heard) or (device.online and lately(self._started)))

    def _take_over(self, device: DeviceRecord, hello: m.Hello) -> None:
        """The newest boot holds the name, and an earlier one gets it back only after silence.

        A hello from an earlier boot may just be late. It is a clone's if the present boot has
        been at work for a heartbeat already.
        """
        fleet, former = self._fleet, device.former_boots
        if hello.boot in former and fleet.lately(device.heard):
            if device.heard - device.booted < fleet.spec.rounds.heartbeat:
                raise BadMessage("stranger", "a hello from before the device's restart")
            device.cloned = fleet.now
            if not former[hello.boot]:
                former[hello.boot] = True
                fleet.event("cloned", device=device.name)
            detail = "another agent runs under this device's name; give each a name of its own"
            raise fleet.refuse(device.name, hello, "cloned", detail)
        if device.boot is not None:
            former.setdefault(device.boot, False)
        device.former_boots = dict(list(former.items())[-_BOOTS_KEPT:])
        device.booted, device.release = fleet.now, hello.release
        device.layout = hello.layout

    def _record_for(self, name: str) -> DeviceRecord | None:
        """The device's record, which is made if need be. None if the fleet is full."""
        devices = self._fleet.state.devices
        if name not in devices and self._make_room():
            devices[name] = DeviceRecord(name)
        return devices.get(name)

    def _make_room(self) -> bool:
        """A full fleet forgets the device that has been silent for longest."""
        fleet, devices = self._fleet, self._fleet.state.devices
        if len(devices) < fleet.settings.max_devices:
            return True
        quietest = min(filter(self._silent, devices.values()), key=lambda d: d.heard, default=None)
        if quietest is None:
            return False
        self._forget(quietest)
        return True

    def _forget(self, device: DeviceRecord) -> None:
        fleet = self._fleet
        fleet.place(device, None)
        del fleet.state.devices[device.name]
        fleet.event("forgotten", device=device.name)

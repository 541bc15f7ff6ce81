"""Which conditions become alerts, and when. It has no I/O: it only fills the outboxes.

A condition that has been told is a `told` record until it is over, and then gets its closing message.
So each is told once, whatever restarts, and nothing closes that was never opened.
"""

import math
from collections.abc import Sequence

from driftbus_coordinator.alerts import handling
from driftbus_coordinator.alerts.conditions import (
    Condition,
    conditions,
    flagged,
    outage_since,
    revoked,
)
from driftbus_coordinator.alerts.outbox import Outbox
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.core.effects import Effects, Event
from driftbus_coordinator.core.fleet import Fleet
from driftbus_shared.durations import parse_seconds
from driftbus_shared.sentences import ending_text


class Dispatcher:
    """`reminding` are those of the `outboxes` whose receivers nag until an alert is over."""

    def __init__(
        self,
        fleet: Fleet,
        settings: AlertSettings,
        outboxes: Sequence[Outbox],
        reminding: Sequence[Outbox],
    ) -> None:
        self._fleet, self._settings = fleet, settings
        self._outboxes, self._reminding = outboxes, reminding
        self._offline_after = parse_seconds(settings.offline_after)
        self._broker_after = parse_seconds(settings.broker_after)
        self._hearing_since = fleet.now

    def open_alerts(self) -> list[Event]:
        """The alerts that are open and not muted."""
        return [told["alert"] for told in self._fleet.records("told").values() if not told["muted"]]

    def follow(self, effects: Effects) -> None:
        """Runs before `effects` are stored, so a finding and its alerts are stored together."""
        fleet = self._fleet
        for event in effects.events:
            kind, device = event["type"], event.get("device")
            if kind == "finding":
                condition = Condition.of(event)
                if event["state"] == "closed":
                    fleet.drop("acknowledged", condition.key)
                    self._close(condition.key, event)
                elif self._wanted(condition):
                    self._open(condition)
            elif device and kind in ("joined", "founded", "forgotten"):
                fleet.drop("entered", device)
                if kind == "joined" and flagged(fleet, event["cluster"]):
                    fleet.put("entered", device, {"time": event["time"], "event": event["id"]})

    def check(self) -> None:
        """Tell what has lasted long enough or is no longer muted, and close what is over."""
        fleet = self._fleet
        handling.expire_mutes(fleet)
        if not self._outboxes:
            return
        if deaf := outage_since(fleet) is not None:
            self._hearing_since = fleet.now
        present = {condition.key: condition for condition in conditions(fleet)}
        for key, told in list(fleet.records("told").items()):
            if key not in present:
                if not deaf:
                    self._close(key, self._ending(told["alert"]))
            elif (muted := self._muted(present[key])) != told["muted"]:
                fleet.put("told", key, told | {"muted": muted})
                silenced = {"state": "closed", "outcome": ending_text("muted")} if muted else {}
                for outbox in self._reminding:
                    outbox.add(key, told["alert"] | silenced)
        told_now = fleet.records("told")
        new = [c for key, c in present.items() if key not in told_now and self._wanted(c)]
        for condition in self._due(new):
            self._open(condition)

    def _due(self, new: list[Condition]) -> list[Condition]:
        """Devices that lost their network together fall silent up to a heartbeat apart, so the
        first to be overdue takes those along. None is overdue before it could have been heard."""
        fleet, after = self._fleet, self._offline_after
        heard_all = not fleet.lately(self._hearing_since) or fleet.now - self._hearing_since > after
        overdue = heard_all and any(c.kind == "offline" and self._age(c) >= after for c in new)
        waits = {
            "offline": after - min(fleet.spec.rounds.heartbeat, after / 2) if overdue else math.inf,
            "broker_lost": self._broker_after,
        }
        return [c for c in new if self._age(c) >= waits.get(c.kind, -math.inf)]

    def _age(self, condition: Condition) -> float:
        return 0.0 if condition.since is None else self._fleet.now - condition.since

    def _wanted(self, condition: Condition) -> bool:
        wanted = self._outboxes and self._settings.wants(condition.kind, condition.device)
        return (
            bool(wanted)
            and not revoked(self._fleet, condition.device)
            and not self._muted(condition)
        )

    def _muted(self, condition: Condition) -> bool:
        mutes = self._fleet.records("mute").values()
        return handling.muted_until(mutes, condition, self._fleet.now) is not None

    def _open(self, condition: Condition) -> None:
        fleet, now = self._fleet, round(self._fleet.now, 3)
        device = fleet.state.devices.get(condition.device or "")
        cluster = device.cluster if device else None
        alert = condition.alert(now, cluster, fleet.cluster_name(cluster))
        fleet.put("told", condition.key, {"alert": alert, "muted": False})
        for outbox in self._outboxes:
            outbox.add(condition.key, alert)

    def _ending(self, alert: Event) -> Event:
        device = alert["device"]
        if device and (revoked(self._fleet, device) or device not in self._fleet.state.devices):
            text = ending_text("gone")
        else:
            text = ending_text(alert["kind"], alert.get("column"))
        return alert | {"state": "closed", "outcome": text, "time": round(self._fleet.now, 3)}

    def _close(self, key: str, alert: Event) -> None:
        if key in self._fleet.records("told"):
            self._fleet.drop("told", key)
            for outbox in self._outboxes:
                outbox.add(key, alert)

"""Which conditions become alerts, and when. It has no I/O: it only fills the outboxes.

An alert is in `OPEN_ALERTS` until its condition is over, and then gets its closing message.
So each is sent once, whatever restarts. Each receiver's open alerts are also compared with those
records, which makes up for a full outbox, a changed route and a restored store.

A note, and the news that a finding is explained, are single messages: they open nothing.
"""

import math
from collections.abc import Sequence
from typing import cast

from driftbus_coordinator.alerts import handling
from driftbus_coordinator.alerts.conditions import (
    Condition,
    conditions,
    flagged,
    outage_since,
)
from driftbus_coordinator.alerts.outbox import Outbox, alert_id
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.core.effects import Effects, Event
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import (
    ACKNOWLEDGED,
    ALERT_GAPS,
    ENTERED,
    MUTES,
    OPEN_ALERTS,
    Entered,
    OpenAlert,
)
from driftbus_shared.durations import parse_seconds
from driftbus_shared.finding_events import FindingEvent, explained
from driftbus_shared.sentences import ending_text


class Dispatcher:
    def __init__(self, fleet: Fleet, settings: AlertSettings, outboxes: Sequence[Outbox]) -> None:
        self._fleet, self._settings, self._outboxes = fleet, settings, outboxes
        self._reminding = [outbox for outbox in outboxes if outbox.route.reminds]
        self._offline_after = parse_seconds(settings.offline_after)
        self._broker_after = parse_seconds(settings.broker_after)
        self._hearing_since = fleet.now
        self._close_unknown()

    def open_alerts(self) -> list[Event]:
        """The alerts that are open and not muted."""
        records = self._fleet.records(OPEN_ALERTS).values()
        return [record["alert"] for record in records if not record["muted"]]

    def follow(self, effects: Effects) -> None:
        """Runs before `effects` are stored, so a finding and its alerts are stored together."""
        fleet = self._fleet
        for event in effects.events:
            kind, device = event["type"], event.get("device")
            if kind == "finding":
                condition = Condition.of(cast(FindingEvent, event))
                if event["state"] == "closed":
                    fleet.drop(ACKNOWLEDGED, condition.key)
                    self._close(condition.key, event)
                elif self._wanted(condition):
                    self._open(condition)
            elif kind == "note":
                self._send_note(event)
            elif kind == "explained":
                self._explain(event)
            elif kind == "clock_set":
                self._hearing_since = fleet.now
            elif device and kind in ("joined", "founded", "forgotten"):
                fleet.drop(ENTERED, device)
                if kind == "joined" and flagged(fleet, event["cluster"]):
                    fleet.put(ENTERED, device, Entered(time=event["time"], event=event["id"]))

    def _send_note(self, event: Event) -> None:
        """A mute of its own kind covers it too, such as that of a finding on the same column."""
        note = Condition.of(cast(FindingEvent, event | {"finding": event["id"]}))
        if self._wanted(note._replace(kind="note")) and not self._muted(note):
            for outbox in self._outboxes:
                outbox.add(note.key, event)

    def _explain(self, event: Event) -> None:
        """Whoever had the finding's alert hears of its new cause, and of the fault that it
        resembles. A cluster's new name is no news."""
        key = str(event["finding"])
        if record := self._fleet.records(OPEN_ALERTS).get(key):
            alert = dict(explained(cast(FindingEvent, record["alert"]), event))
            self._fleet.put(OPEN_ALERTS, key, record | {"alert": alert})
            news = any(alert.get(k) != record["alert"].get(k) for k in ("like", "resembles"))
            if news and not record["muted"]:
                for outbox in self._outboxes:
                    outbox.add(key, alert if outbox.route.reminds else event)

    def check(self) -> None:
        """Open what has lasted long enough or is no longer muted, and close what is over."""
        fleet = self._fleet
        handling.expire_mutes(fleet)
        handling.expire_acknowledgements(fleet)
        if not self._outboxes:
            return
        if deaf := outage_since(fleet) is not None:
            self._hearing_since = fleet.now
        present = {condition.key: condition for condition in conditions(fleet)}
        for key, record in list(fleet.records(OPEN_ALERTS).items()):
            if key not in present:
                if not deaf:
                    self._close(key, self._ending(record["alert"]))
            elif (muted := self._muted(present[key])) != record["muted"]:
                fleet.put(OPEN_ALERTS, key, record | {"muted": muted})
                silenced = {"state": "closed", "outcome": ending_text("muted")} if muted else {}
                for outbox in self._reminding:
                    outbox.add(key, record["alert"] | silenced)
        opened = fleet.records(OPEN_ALERTS)
        new = [c for key, c in present.items() if key not in opened and self._wanted(c)]
        for condition in self._due(new):
            self._open(condition)
        for outbox in self._outboxes:
            self._catch_up(outbox)

    def _catch_up(self, outbox: Outbox) -> None:
        """Queue what it takes for a receiver to hold the alerts that are open, and no others."""
        opened, held = self._fleet.records(OPEN_ALERTS), outbox.open_at_receiver
        ids = {alert_id(record["alert"]): key for key, record in opened.items()}
        muted = {id for id, key in ids.items() if opened[key]["muted"]}
        may_stay = ids.keys() - muted if outbox.route.reminds else ids.keys()
        extra, lacking = held.keys() - may_stay, ids.keys() - muted - held.keys()
        if not (extra or lacking) or outbox.room <= 0:
            return
        queued = {alert_id(entry["alert"]) for entry in outbox.entries.values()}
        due = [
            (held[id]["about"], self._closing(held[id]["alert"], ending_text("untracked")))
            for id in sorted(extra - queued)
        ]
        lacking -= queued
        due += [(key, opened[key]["alert"]) for id, key in ids.items() if id in lacking]
        for about, alert in due[: outbox.room]:
            outbox.add(about, alert)

    def _close_unknown(self) -> None:
        """After a store was lost, one message closes all that opened since its backup.

        Alertmanager needs none, as it can be asked what it holds.
        """
        for key, gap in list(self._fleet.records(ALERT_GAPS).items()):
            text = ending_text("restored")
            alert = Condition("restored", "restored", None, gap["since"], text).alert(gap["time"])
            for outbox in self._outboxes:
                if not outbox.route.reminds:
                    outbox.add("restored", alert | {"state": "closed", "outcome": text})
            self._fleet.drop(ALERT_GAPS, key)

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
            and not self._fleet.revoked(condition.device)
            and not self._muted(condition)
        )

    def _muted(self, condition: Condition) -> bool:
        mutes = self._fleet.records(MUTES).values()
        return handling.muted_until(mutes, condition, self._fleet.now) is not None

    def _open(self, condition: Condition) -> None:
        fleet, now = self._fleet, round(self._fleet.now, 3)
        device = fleet.state.devices.get(condition.device or "")
        cluster = device.cluster if device else None
        alert = condition.alert(now, cluster, fleet.cluster_name(cluster))
        fleet.put(OPEN_ALERTS, condition.key, OpenAlert(alert=alert, muted=False))
        for outbox in self._outboxes:
            outbox.add(condition.key, alert)

    def _ending(self, alert: Event) -> Event:
        """A finding that is over has a closing event. One that vanished may not be over."""
        kind = "untracked" if alert["type"] == "finding" else alert["kind"]
        gone = self._fleet.gone(alert["device"])
        return self._closing(alert, ending_text("gone" if gone else kind))

    def _closing(self, alert: Event, outcome: str) -> Event:
        return alert | {"state": "closed", "outcome": outcome, "time": round(self._fleet.now, 3)}

    def _close(self, key: str, alert: Event) -> None:
        if key in self._fleet.records(OPEN_ALERTS):
            self._fleet.drop(OPEN_ALERTS, key)
            for outbox in self._outboxes:
                outbox.add(key, alert)

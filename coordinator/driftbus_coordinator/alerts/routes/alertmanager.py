"""Alerts for Prometheus Alertmanager, through its API v2.

It merges a message into the alert that has the same labels. An `endsAt` that is still ahead of its
own clock does not shorten that alert, so all times are given by its clock, not by ours.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from yarl import URL

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.routes import http
from driftbus_coordinator.alerts.routes.base import Route
from driftbus_coordinator.core.effects import Event
from driftbus_shared.sentences import ending_text

_LIFETIME = 7 * 86_400.0
"""Of an open alert. It must not resolve by itself while the coordinator is down."""
_ENDS_BY_ITSELF = {"test": 120.0, "note": 900.0}
"""The lifetimes of the kinds that get no closing message."""
_LABELLED = ("kind", "device", "column", "finding", "note")
_PATH = "/api/v2/alerts"

_Labels = frozenset[tuple[str, str]]


class Alertmanager(Route):
    kind = "alertmanager"
    reminds = True

    def __init__(self, name: str, url: str, text: MessageText) -> None:
        given = URL(url)
        super().__init__(name, text, url, f"{given.host}:{given.port}")
        path = given.path.rstrip("/").removesuffix(_PATH) + _PATH
        self._url = given.with_path(path).with_query(given.query)
        self._asked = False
        self._unconfirmed: set[_Labels] = set()
        """Alerts that were closed, and have not yet been seen to be gone."""

    async def send(self, alerts: Sequence[Event]) -> None:
        alerts = [
            a | {"kind": "note", "note": a["id"], "state": "open"} if a.get("type") == "note" else a
            for a in alerts
        ]
        async with http.request("HEAD", self._url) as answer:  # An error has a date too.
            now = http.receiver_time(answer)
        await http.post(self._url, [self._form(alert, now) for alert in alerts])
        self._unconfirmed |= {self._labels(a) for a in alerts if a["state"] == "closed"}

    async def closings_due(self, open_alerts: Sequence[Event]) -> list[Event]:
        """The first answer shows what a lost or older store left firing. From then on only our own
        closings are checked, so as not to keep closing the alerts of a fleet of the same name."""
        url = self._url.update_query(filter=f'fleet="{self._text.fleet}"')
        async with http.request("GET", url) as answer:
            if answer.status != 200 or answer.content_type != "application/json":
                self._unconfirmed.clear()  # A proxy may let only POST through.
                return []
            firing = [alert["labels"] for alert in await answer.json()]
        stale = {frozenset(labels.items()) for labels in firing if self._is_ours(labels)}
        stale -= set(map(self._labels, open_alerts))
        if self._asked:
            stale &= self._unconfirmed
        self._asked, self._unconfirmed = True, stale
        now, outcome = time.time(), ending_text("untracked")
        closing = {"state": "closed", "text": outcome, "outcome": outcome, "device": None}
        return [closing | dict(labels) | {"since": now, "time": now} for labels in stale]

    def _is_ours(self, labels: dict[str, str]) -> bool:
        """A rule in Prometheus may use the label `fleet` too."""
        return (
            labels.get("kind", "test") not in _ENDS_BY_ITSELF
            and dict(self._labels(labels)) == labels
        )

    def _labels(self, alert: Event) -> _Labels:
        labels = {
            "alertname": f"Driftbus{alert['kind'].title().replace('_', '')}",
            "severity": "critical" if alert["kind"] == "broker_lost" else "warning",
            "fleet": self._text.fleet,
            **{key: alert.get(key) for key in _LABELLED},
        }
        return frozenset((key, str(value)) for key, value in labels.items() if value is not None)

    def _form(self, alert: Event, now: float) -> dict[str, Any]:
        text, age = self._text, max(time.time() - alert["time"], 0)
        lifetime = _ENDS_BY_ITSELF.get(alert["kind"], _LIFETIME)
        return {
            "labels": dict(sorted(self._labels(alert))),
            "annotations": {"summary": text.line(alert), "description": text.body([alert])},
            "startsAt": _iso(now - age),
            "endsAt": _iso(now + lifetime if alert["state"] == "open" else now),
            "generatorURL": text.link(alert) or "",
        }


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")

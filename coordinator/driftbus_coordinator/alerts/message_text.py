"""An alert, or a storm of them, as a title and a body for people. Both are plain text."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from driftbus_coordinator.core.effects import Event
from driftbus_shared import sentences
from driftbus_shared.finding_events import finding_advice, finding_url

_LISTED = 15
_HEADINGS = {"resolved": "Resolved: ", "note": "Note: ", "update": "Update: "}


@dataclass(frozen=True)
class MessageText:
    """`place` words the cluster that a device is in, if any."""

    fleet: str
    page_url: str | None
    place: Callable[[str], str | None] = lambda _: None

    def line(self, alert: Event) -> str:
        return sentences.printable(sentences.alert_text(alert))

    def link(self, alert: Event) -> str | None:
        """To its finding, or else its device, or else the whole page."""
        if self.page_url and (number := alert.get("finding")):
            return finding_url(self.page_url, number)
        device = alert["device"]
        return f"{self.page_url}#device={device}" if self.page_url and device else self.page_url

    def title(self, alerts: Sequence[Event]) -> str:
        if len(alerts) == 1:
            return f"[{self.fleet}] {_HEADINGS.get(_what(alerts[0]), '')}{self.line(alerts[0])}"
        counts = Counter(map(_what, alerts))
        parts = ", ".join(f"{count:,} {what}" for what, count in counts.most_common())
        return f"[{self.fleet}] {len(alerts):,} alerts: {parts}"

    def body(self, alerts: Sequence[Event]) -> str:
        if len(alerts) == 1:
            lines = self._details(alerts[0])
        else:
            open_first = sorted(alerts, key=lambda alert: alert.get("state") != "open")
            lines = [self.line(alert) for alert in open_first[:_LISTED]]
            if len(alerts) > _LISTED:
                lines.append(f"And {len(alerts) - _LISTED:,} more: see driftbus status.")
        link = self.link(alerts[0]) if len(alerts) == 1 else self.page_url
        return "\n".join(filter(None, [*lines, link]))

    def _details(self, alert: Event) -> list[str]:
        number = f" This is finding {alert['finding']}." if "finding" in alert else ""
        began = sentences.time_text(alert["since"])
        lines = [f"{self.line(alert)}.", f"It began at {began}.{number}"]
        if (
            alert["device"]
            and alert["kind"] != "entered"
            and (place := self.place(alert["device"]))
        ):
            lines.append(f"The device is in {sentences.printable(place)}.")
        if _what(alert) not in ("resolved", "note"):
            lines.append(sentences.printable(finding_advice(alert)))
        return lines


def _what(alert: Event) -> str:
    if alert.get("state") == "closed":
        return "resolved"
    single = {"note": "note", "explained": "update"}
    return single.get(alert.get("type", "")) or str(alert["kind"].replace("_", " "))

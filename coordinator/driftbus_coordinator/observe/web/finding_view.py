"""What the page says at a finding's own address: its evidence, and the commands to act on it."""

import asyncio
from typing import Any, cast

from driftbus_coordinator.alerts.conditions import Condition
from driftbus_coordinator.alerts.handling import longest_mute
from driftbus_coordinator.core.effects import Effects, Event
from driftbus_coordinator.core.records import MUTES
from driftbus_coordinator.observe.finding_detail import TYPES, detail_among
from driftbus_coordinator.observe.stored_findings import TABLES
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared.errors import DriftbusError
from driftbus_shared.finding_events import FindingEvent, finding_of
from driftbus_shared.sentences import VERDICTS, Wording, peers_text
from driftbus_shared.verdicts import Word, unfit

_KEPT = 32
_BATCH = 250
_OF_MANY = ("verdict", "verdict_forgotten", "muted", "unmuted")
"""Events that may change what is said of other findings than their own."""
_STEPS = {"open": "Opened. ", "closed": "Closed. ", "explained": "Updated. "}
_EFFECTS: dict[Word, str] = {
    "fault": "It is real. It stays open, and later findings like it will name it",
    "replaced": "The sensor was replaced. It closes, and the device learns the column afresh",
    "normal": "Nothing is wrong. It closes, and the like of it is at most a note on any device",
}


class FindingViews:
    """A page asks every second, so the store is read only when an answer is out of date.

    That takes all stored findings, and must not hold up the rounds. So they are read in batches,
    and compared in a thread.
    """

    def __init__(self, coordinator: StoredCoordinator) -> None:
        self._store, self._fleet = coordinator.store, coordinator.core.fleet
        self._answers: dict[int, dict[str, Any]] = {}
        self._meanwhile: list[Event] | None = None
        """The events since the read that is under way began."""

    def note(self, effects: Effects) -> None:
        if self._meanwhile is not None:
            self._meanwhile += effects.events
        self._drop_outdated(effects.events)

    def _drop_outdated(self, events: list[Event]) -> None:
        for event in events:
            if event["type"] in _OF_MANY:
                self._answers.clear()
            elif number := event.get("finding"):
                self._answers = {
                    key: answer
                    for key, answer in self._answers.items()
                    if number not in (key, *(one["finding"] for one in answer.get("alike", ())))
                }

    async def describe(self, asked: str) -> dict[str, Any]:
        """Or else the `problem`. One call at a time."""
        if not (asked.isascii() and asked.isdigit()):
            return {"problem": f"{asked!r} is not the number of a finding"}
        if answer := self._answers.get(number := int(asked)):
            return answer
        meanwhile = self._meanwhile = []
        try:
            answer = await self._read(number)
        except DriftbusError as error:
            answer = {"problem": str(error)}
        finally:
            self._meanwhile = None
        self._answers = dict(list(self._answers.items())[-_KEPT:]) | {number: answer}
        self._drop_outdated(meanwhile)
        return answer

    async def _read(self, number: int) -> dict[str, Any]:
        fleet, store = self._fleet, self._store
        events: list[Event] = []
        while batch := store.events(events[-1]["id"] if events else 0, types=TYPES, first=_BATCH):
            events += batch
            await asyncio.sleep(0)
        records = [dict(fleet.records(table)) for table in TABLES]
        detail = await asyncio.to_thread(detail_among, events, records, number, fleet.now)
        wording = Wording.of(fleet.spec.data)
        condition = Condition.of(cast(FindingEvent, detail))
        mute = longest_mute(fleet.records(MUTES).values(), condition, fleet.now)
        return detail | {
            "mute_note": mute and mute["note"],
            "peers_text": peers_text(detail.get("peers")),
            "events": [
                {"time": e["time"], "text": _event_text(e, wording)} for e in detail["events"]
            ],
            "verdict_words": VERDICTS,
            "commands": _commands(detail),
        }


def _event_text(event: Event, wording: Wording) -> str:
    step = event["state"] if event["type"] == "finding" else event["type"]
    return _STEPS.get(step, "") + wording.event(event)


def _commands(detail: dict[str, Any]) -> list[tuple[str, str]]:
    """Those that fit its kind and its state, each with its effect."""
    number, symptom = detail["finding"], finding_of(detail).symptom
    commands = []
    if given := detail["verdict"] and detail["verdict"]["verdict"]:
        commands.append((f"driftbus verdict {number} --undo", "Take the verdict back"))
    if detail["state"] == "open":
        commands += [
            (f"driftbus verdict {number} {word} --note TEXT", effect)
            for word, effect in _EFFECTS.items()
            if word != given and not unfit(word, symptom)
        ]
        acknowledge, mute = f"driftbus acknowledge {number}", f"driftbus mute {number}"
        if detail["acknowledged"]:
            commands.append((f"{acknowledge} --undo", "It needs attention again"))
        else:
            commands.append((f"{acknowledge} --note TEXT", "Someone is dealing with it"))
        if not detail["muted_until"]:
            commands.append((f"{mute} --for 2h", "No alerts about it for that long"))
    if detail["device"]:
        commands += [
            (f"edge-agent findings {number}", "On the device: what it read and expected"),
            (f"driftbus findings {number} --readings", "The same from here, if it shares them"),
        ]
    return commands

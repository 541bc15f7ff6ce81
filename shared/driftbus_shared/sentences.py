"""Findings, moves and merges in plain sentences, for the page, the report, the log and alerts.

A sentence is plain text, and may quote a device. Whoever shows one escapes it for their medium.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from driftbus_shared.findings import Finding, Unjudged
from driftbus_shared.spec import DataSpec

OUTAGE = "The broker is lost, so nothing is known of the devices now"

ALONE = (
    "With no peers to compare with, a device is judged by its own past alone. It takes more for a "
    "fault that is only new to it, and misses a sensor that was wrong from the start."
)

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))
_LONGEST_FIGURES = 300
_NAMED = 6

_FAULTS = {
    "missing": ("{} gives no readings", "{} gives readings again"),
    "stuck": ("{} is stuck at one value", "{} moves again"),
    "out_of_range": ("{} gives readings outside its range", "{} is within its range again"),
    "deviates": ("{} is not as expected", "{} is as expected again"),
    "labels_stopped": ("labels for {} have stopped coming", "labels for {} are coming again"),
    "input_stopped": ("the input has stopped", "the input is running again"),
}
"""Each kind of finding while it lasts, and when it is over."""

_BRIEF_FAULTS = {
    "missing": "{} gave no readings for a while",
    "stuck": "{} stayed at one value for a while",
    "out_of_range": "{} gave a reading outside its range",
    "deviates": "{} was not as expected",
    "labels_stopped": "labels for {} paused",
    "input_stopped": "the input paused",
}
"""The same, as a note."""

UNJUDGED: dict[Unjudged, str] = {
    "young": "too few rows so far",
    "constant": "no change in value so far",
    "unread": "no reading so far",
}

VERDICTS = {
    "normal": "judged normal",
    "replaced": "put down to a replaced sensor",
    "fault": "judged a fault",
}

_CONDITIONS = {
    "broker_lost": ("the coordinator has lost the broker", ""),
    "offline": ("the device is offline", "are offline"),
    "rows_rejected": ("its rows arrive, but all are rejected", "reject all the rows that arrive"),
    "cloned": ("two agents run under this name", "each have two agents under one name"),
    "entered": ("the device has entered {}", "have entered {}"),
    "uncounted": ("its work no longer counts in rounds", "do work that no longer counts in rounds"),
    "needs_upgrade": (
        "it cannot report or share until {} is upgraded",
        "cannot report or share until {} is upgraded",
    ),
    "behind": ("its agent still runs an earlier spec", "still run an earlier spec"),
    "never_seen": (
        "it was enrolled, but has never connected",
        "were enrolled, but never connected",
    ),
    "revoked": ("it was revoked, and can no longer connect", "were revoked"),
    "quarantined": ("it is in quarantine, so its work is kept out of rounds", "are in quarantine"),
    "borrowing": ("it borrows the model of {}, for want of labels", "borrow the model of {}"),
    "failed": ("Driftbus recovered from an error of its own", "recovered from errors of Driftbus"),
    "undelivered": ("alerts are not getting through to {}", ""),
    "test": ("this is a test of the route, and nothing is wrong", ""),
}
"""What the coordinator sees for itself: said of one device or the fleet, and of several devices."""

_ENDINGS = {
    "broker_lost": "the coordinator reaches the broker again",
    "offline": "the device is online again",
    "rows_rejected": "its rows are accepted now",
    "cloned": "only one agent runs under this name now",
    "entered": "the device is no longer in a cluster that alerts",
    "uncounted": "its work counts again",
    "needs_upgrade": "it speaks the coordinator's version of the protocol",
    "behind": "its agent runs the fleet's spec",
    "never_seen": "it has connected",
    "gone": "the device is no longer part of the fleet",
    "dropped": "{} is no longer in the spec, and is not judged",
    "muted": "this alert was muted, and its cause may last",
    "untracked": "this alert is no longer open. If its cause lasts, a new one follows",
    "restored": "the store was restored, so all alerts that opened after its backup are closed",
}

_ADVICE = {
    "missing": "Check the {} sensor and its wiring.",
    "stuck": "Check the {} sensor: it may be jammed or disconnected.",
    "out_of_range": "Check the {} sensor and its unit, or correct data.ranges.",
    "deviates": "Check the {} sensor, then the machine and its load.",
    "labels_stopped": "Check whatever supplies {}. The device predicts, but no longer learns.",
    "input_stopped": "Check the agent's data source.",
    "rows_rejected": "The agent's log says why. Nothing is monitored meanwhile.",
    "offline": "Check the power and the network.",
    "cloned": "Enrol one of the two under a name of its own.",
    "broker_lost": "Check the broker. Devices go on working, but cannot report or share.",
    "entered": "Look at it as you did at the others in that cluster.",
    "uncounted": "Check its link. It predicts, but adds nothing to its cluster.",
    "needs_upgrade": "Upgrade {}. The device goes on working meanwhile.",
    "behind": "Give it the columns that fleet.toml names.",
    "never_seen": "Install its bundle, and run edge-agent doctor on it.",
    "borrowing": "Give it labels now and then, so that its predictions can be checked.",
    "failed": "Nothing was harmed. Please report the traceback in its log.",
    "undelivered": "They are kept, and sent again. Try the route with driftbus alerts test.",
}
_ADVICE_BY_CAUSE = {
    "wear": "Have the machine inspected or serviced. One faulty sensor would not explain this.",
    "unclear": "Compare the columns that it names with a reading of your own.",
    "cluster": "Look for what it shares with that cluster's devices, such as a load or a setting.",
}

_HAPPENINGS = {
    "drift": "{device} left {cluster}",
    "stable": "{device} has seen enough to choose a cluster",
    "joined": "{device} joined {cluster}",
    "founded": "{device} started {cluster}",
    "left": "{device} left {cluster}",
    "merged": "{cluster} became part of {into}",
    "pruned": "{cluster} was unused, and was removed to make room",
    "rolled_back": "{cluster} went back to the model of version {to}",
    "aggregation": "{cluster} has a new model, version {version}",
    "online": "{device} came online",
    "offline": "{device} went offline",
    "cloned": "two agents run under the name {device}",
    "forgotten": "{device} was silent for so long that its record was dropped",
    "rewound": "{device} went back to an older state, and its new samples count from {index} on",
    "clock_set": "the coordinator's clock has jumped by {seconds:+,.0f} s",
    "restored": "the store was restored from a backup",
    "broker_lost": "the coordinator lost the broker",
    "broker_back": "the coordinator reaches the broker again",
    "named": "{cluster} was given its name",
    "unnamed": "{cluster} no longer has a name",
    "quarantined": "{device} was put in quarantine, so its work no longer counts",
    "released": "{device} was let out of quarantine",
    "revoked": "{device} was revoked, and can no longer connect",
    "acknowledged": "{subject} was acknowledged",
    "unacknowledged": "{subject} is no longer acknowledged",
    "verdict": "finding {finding} {subject}",
    "verdict_forgotten": "the verdict {verdict} on finding {finding} was forgotten, to make room",
    "evidence_fetched": "{device} handed over the readings of finding {finding}",
    "muted": "alerts about {subject} were muted",
    "unmuted": "alerts about {subject} are no longer muted",
}
EVENT_TYPES = tuple(sorted({*_HAPPENINGS, "finding", "note", "explained"}))
_WITHOUT_CLUSTER = {"drift": "{device} began to look for a better cluster"}
_WITHOUT_DEVICE = {"founded": "{cluster} was started"}

_REASONS = {
    "loss rose": "its predictions got worse",
    "own model": "it predicts better alone than with the cluster's model",
    "known concept": "another cluster's model fits it better",
    "label range": "{target} went beyond anything seen before",
    "gain": "{target} swings by more or less than the model says",
    "errs as expected": "that model fits it best, and well enough to share",
    "probation over": "no other model did better for it",
    "flat target": "its target stays at one value, which no cluster predicts",
    "challenger won": "no known cluster predicts it well",
    "all ruled out": "no known cluster fits its range of {target}",
    "new inputs": "the young model has yet to learn inputs like its own",
    "inputs moved": "its inputs are new, but the model still holds",
    "inputs stood still": "it stood still, and showed nothing new",
    "first cluster": "the fleet had no cluster yet",
    "only cluster": "the whole fleet shares one model",
    "initial model": "the fleet starts from a given model",
    "resumed": "it was there before its restart",
    "afresh": "it started afresh, without its state",
    "looking": "it was looking for another when it was next heard",
    "cluster limit": "there is no room for another cluster, and this one fits best",
    "quarantine": "it may not start a cluster while in quarantine, and this one fits best",
    "cross loss": "one model serves the members of both",
    "stability": "its predictions have settled",
    "wait": "it has waited long enough",
}
_OTHER_REASONS = {
    "drift": "the {test} test found a change",
    "joined": "the {test} test chose it",
    "founded": "the {test} test found no cluster that fits",
}
_COMPARISONS = {
    "loss rose": ("loss", "expected", "{}, where {} was usual"),
    "challenger won": ("its loss", "own loss", "the best is {}, and its own model {}"),
    "errs as expected": ("its loss", "expected", "{}, where the other members have {}"),
}
"""Which two losses of a test are worth a place in the sentence."""


def finding_text(finding: Finding, *, fleet: bool = False, like: str | None = None) -> str:
    """One plain sentence, which stays true while the finding is open. The device may behave
    `like` a cluster, which is given in words."""
    kind, column, _ = finding.symptom
    where = " on many devices at once" if fleet else ""
    if kind != "deviates":
        return _FAULTS[kind][0].format(column) + where
    text = _deviation_text(finding, "has been", where, lasting=True)
    return f"{text}; the device behaves like {like}" if like else text + _rival_text(finding)


def resemblance_text(resembles: Mapping[str, Any]) -> str:
    text = f"like finding {resembles['finding']} on {resembles['device'] or 'the fleet'}"
    return f"{text}: {resembles['note']}" if resembles["note"] else f"{text}, which was a fault"


def peers_text(peers: Mapping[str, Any] | None) -> str:
    """What a finding's `peers` showed when it was reported."""
    if not peers or not peers["polled"]:
        return "no peer was asked"
    showing, asked = peers["showing"], count_text(peers["polled"], "peer")
    if not showing:
        return f"none of the {asked} asked showed the same"
    return f"{len(showing)} of the {asked} asked showed the same: {_some(showing)}"


def note_text(note: Finding) -> str:
    kind, column, trend = note.symptom
    if note.value:
        return f"{column} had the new value {note.value!r}"
    if trend == "new":
        return f"{column} {'moved for the first time' if note.value is None else 'had a new value'}"
    if kind != "deviates" or trend is None:
        return _BRIEF_FAULTS[kind].format(column)
    return _deviation_text(note, "was briefly" if note.closed else "was") + _rival_text(note)


def _deviation_text(finding: Finding, verb: str, where: str = "", *, lasting: bool = False) -> str:
    """The size is measured up to the confirmation, and one that is `lasting` may change later."""
    _, column, trend = finding.symptom
    if trend == "drifting":
        return (
            f"most columns have drifted together from their early values{where}, "
            f"{column} most of all, as they do with wear"
        )
    if trend == "noisier":
        return f"{column} {verb} more erratic than usual{where}"
    if trend not in ("higher", "lower"):
        return f"{column} {verb} other than expected{where}"
    by = ", at first by about" if lasting else ", by about"
    size = f"{by} {finding.size:g} times its usual variation" if finding.size else ""
    size = f"{by} {finding.percent:g}%" if finding.percent else size
    size = f"{by} {finding.degrees:g} degrees" if finding.degrees else size
    return f"{column} {verb} {trend} than expected{where}{size}"


def _rival_text(finding: Finding) -> str:
    if not finding.rival:
        return ""
    return f"; the cause cannot be told: it may be {finding.symptom.column} or {finding.rival}"


def unjudged_texts(by_device: Mapping[str, Mapping[str, Unjudged]]) -> list[str]:
    """A sentence for each reason why columns cannot be judged yet."""
    texts = []
    for reason, why in UNJUDGED.items():
        devices = [name for name, own in by_device.items() if reason in own.values()]
        sets = [[c for c, r in by_device[name].items() if r == reason] for name in devices]
        if columns := dict.fromkeys(column for own in sets for column in own):
            some = "" if all(len(own) == len(columns) for own in sets) else "some of "
            where = _some(devices) if len(devices) <= _NAMED else f"{len(devices):,} devices"
            texts.append(f"Not judged yet ({why}): {some}{_some(columns)} on {where}.")
    return texts


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(list(names)[:_NAMED]) + more


def condition_text(kind: str, subject: str | None = None) -> str:
    """Like `finding_text`, for what the coordinator sees for itself."""
    return _CONDITIONS[kind][0].format(subject)


def many_text(count: int, kind: str, subject: str | None = None, like: str | None = None) -> str:
    """The same finding or condition on several devices. A finding's `subject` is its column."""
    if kind in _FAULTS:
        text = f"{_FAULTS[kind][0].format(subject)} on {count:,} devices"
        return f"{text}, which behave like {like}" if like else text
    return f"{count:,} devices {_CONDITIONS[kind][1].format(subject)}"


def ending_text(kind: str, column: str | None = None) -> str:
    return (_FAULTS[kind][1] if kind in _FAULTS else _ENDINGS[kind]).format(column)


def alert_text(alert: Mapping[str, Any]) -> str:
    """The event of a finding or a note, or another alert, with whom it is about."""
    text = alert["text"]
    if alert.get("state") == "closed" and "verdict" in alert:
        other = f" with finding {alert['verdict_on']}" if "verdict_on" in alert else ""
        text = f"{VERDICTS[alert['verdict']]}{other} ({text})"
    elif alert.get("state") == "closed":
        text = alert.get("outcome") or ending_text(alert["kind"], alert.get("column"))
    return f"{alert['device'] or 'the fleet'}: {text}"


def scope_text(mute: Mapping[str, Any]) -> str:
    """What a mute covers. A device of None is any, and the empty one is the fleet as a whole."""
    what = ", ".join(filter(None, (mute["kind"], mute["column"]))) or "everything"
    where = "any device" if mute["device"] is None else mute["device"] or "the fleet"
    return f"{what} on {where}"


def concern_text(event: Mapping[str, Any]) -> str:
    """A finding by its number. What the coordinator sees for itself has none."""
    if event.get("finding"):
        return f"finding {event['finding']}"
    return f"{event['kind']} on {event['device'] or 'the fleet'}"


def verdict_text(needing: int, devices: int, fleet_wide: bool, unjudged: int) -> str:
    """The first line of an overview. `needing` of the `devices` have something open, and
    `unjudged` have a column that cannot be judged yet."""
    if needing:
        who = f"{needing:,} of {count_text(devices, 'device')} need{'s' * (needing == 1)} attention"
        return f"{who}, and so does the fleet as a whole" if fleet_wide else who
    if fleet_wide:
        return "The fleet as a whole needs attention"
    if unjudged:
        who = f"{unjudged:,} of {count_text(devices, 'device')}"
        return f"Nothing found so far, but {who} cannot be fully judged yet"
    return "Nothing needs attention" if devices else "No device has connected yet"


def advice(
    kind: str, column: str | None = None, *, fleet: bool = False, cause: str | None = None
) -> str:
    """What to do about a kind of finding or alert. Empty if there is nothing to do."""
    if fleet and kind in _FAULTS:
        return "Look for a common cause, such as the weather, an update or a shared data source."
    return _ADVICE_BY_CAUSE.get(cause or "") or _ADVICE.get(kind, "").format(column)


def cluster_text(id: int, name: str | None = None) -> str:
    return f"cluster {id} ({name})" if name else f"cluster {id}"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """A device's text on one line, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else "".join(repr(c)[1:-1] for c in text)


def length_text(seconds: float) -> str:
    size, unit = next(((s, u) for s, u in _UNITS if seconds >= 2 * s), (1, "s"))
    return f"{max(seconds, 0) // size:.0f} {unit}"


def time_text(time: float) -> str:
    """In this machine's time zone, which is named. A time beyond the calendar stays a number."""
    try:
        return f"{datetime.fromtimestamp(time, UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    except (OverflowError, ValueError):
        return f"Unix time {time:.0f}"


def figures_text(event: Mapping[str, Any]) -> str:
    """The test behind a move and all that it compared, for those who want them."""
    reason = event.get("reason") or {"test": "", "values": {}}
    figures = ", ".join(
        f"{name} {_number(value)}" for name, value in reason.get("values", {}).items()
    )
    text = ": ".join(filter(None, (reason["test"], figures)))
    return f"{text[:_LONGEST_FIGURES]}..." if len(text) > _LONGEST_FIGURES else text


@dataclass(frozen=True)
class Wording:
    """The sentences that depend on what a fleet predicts. `unit` is that of the `target`."""

    task: str | None
    target: str
    unit: str = ""

    @classmethod
    def of(cls, data: DataSpec) -> "Wording":
        return cls(data.task, data.target, data.target_unit)

    def error(self, loss: float) -> str:
        """A loss, such as `4.2%` or `1.8 g/s`."""
        if self.task == "regression":
            return f"{_number(loss)} {self.unit}".rstrip()
        return f"{100 * loss:.1f}%"

    def erring(self, loss: float) -> str:
        """What a model with this loss is, such as `off by 1.8 g/s`."""
        if self.task == "regression":
            return f"off by {self.error(loss)}"
        return f"wrong {self.error(loss)} of the time"

    def event(self, event: Mapping[str, Any]) -> str:
        """What happened and why, without the time or a full stop. It takes any type of event."""
        kind, device, cluster = event["type"], event.get("device"), event.get("cluster")
        if kind in ("finding", "note", "explained"):
            return alert_text(event)
        forms = _HAPPENINGS | ({} if device else _WITHOUT_DEVICE)
        form = (forms | (_WITHOUT_CLUSTER if cluster is None else {})).get(kind)
        if form is None:
            return ": ".join(filter(None, (device, kind.replace("_", " "))))
        named = {
            key: cluster_text(event[key], event.get(f"{key}_name"))
            for key in ("cluster", "into")
            if event.get(key) is not None
        }
        if kind in ("muted", "unmuted"):
            named["subject"] = scope_text(event)
        elif kind == "verdict":
            was = "is no longer" if event["undone"] else "was"
            named["subject"] = f"{was} {VERDICTS[event['verdict']]}"
        elif kind in ("acknowledged", "unacknowledged"):
            named["subject"] = concern_text(event)
        text = form.format_map({**event, **named})
        if why := self._why(kind, event.get("reason")):
            text += f", because {why}"
        return f"{text}: {event['note']}" if event.get("note") else text

    def _why(self, kind: str, reason: Mapping[str, Any] | None) -> str:
        if not reason:
            return ""
        test, values = reason["test"], reason.get("values", {})
        if test not in _REASONS:
            return _OTHER_REASONS.get(kind, "").format(test=test)
        why = _REASONS[test].format(target=self.target)
        first, second, form = _COMPARISONS.get(test, (None, None, ""))
        if first in values and second in values:
            why += f" ({form.format(self.erring(values[first]), self.error(values[second]))})"
        return why


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"

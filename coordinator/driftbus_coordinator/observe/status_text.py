"""`driftbus status` for people: the answer of `status.describe` as sentences and two tables."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
from rich.text import Text

from driftbus_coordinator.observe import attention, weeks
from driftbus_coordinator.observe.names import natural
from driftbus_coordinator.observe.status import SETTLED_ROWS
from driftbus_coordinator.observe.tables import table
from driftbus_shared.masked_sums import MIN_MEMBERS
from driftbus_shared.sentences import (
    ALONE,
    Wording,
    count_text,
    length_text,
    printable,
    scope_text,
    time_text,
    unjudged_texts,
)
from driftbus_shared.spec import MIN_SAMPLES

Json = dict[str, Any]

SHOWN = 50
_ATTENTION_LINES = 15
_NAMED = 6
_COLOURS = {
    "adapting": "yellow",
    "behind": "yellow",
    "needs_upgrade": "yellow",
    "withholding": "yellow",
    "offline": "red",
    "revoked": "red",
}
_HEADINGS = {"handled": "Being dealt with:", "note": "Worth knowing:"}


def lines(status: Json, everyone: bool) -> Iterator[str]:
    """Without `everyone`, a large fleet is cut to what most needs a look."""
    yield from _summary(status)
    yield ""
    yield from _attention(status, everyone)
    if status["target"]:
        yield ""
        yield from _clusters(status) if status["clusters"] else ["Clusters: none"]
        yield from _shared_models(status)
    devices = [*status["devices"], *status["unseen"]]
    needing = {item["device"] for item in status["attention"] if item["level"] == "open"}
    shown = devices if everyone else sorted(devices, key=lambda d: _urgency(d, needing))[:SHOWN]
    if shown:
        yield ""
        yield from _devices(status, sorted(shown, key=lambda d: natural(d["name"])))
    if len(shown) < len(devices):
        others = ", the adapting, and those with the highest loss" if status["target"] else " first"
        yield (
            f"{len(shown)} of {len(devices):,} devices: those that need attention{others}. "
            "--all lists every one."
        )


def _summary(status: Json) -> Iterator[str]:
    broker, unit = status["broker"], f" in {status['unit']}" if status["unit"] else ""
    loss = f"mean absolute error{unit}" if status["task"] == "regression" else "error rate"
    job = f"policy {status['policy']}; loss is the {printable(loss)}"
    yield f"Fleet:    {status['fleet']} ({job if status['target'] else 'monitoring only'})"
    if broker["connected"]:
        yield "Broker:   connected"
    else:
        yield "Broker:   " + click.style(f"UNREACHABLE: {broker['problem']}", fg="red")
    conditions = Counter(map(_condition, [*status["devices"], *status["unseen"]]))
    yield f"Devices:  {_counts(conditions) or 'none has connected yet'}"
    yield f"Findings: {status['open_findings']:,} open"
    wording = Wording(status["task"], status["target"] or "", status["unit"] or "")
    for at, sentence in enumerate(weeks.sentences(status["working"], wording)):
        yield printable(f"{'' if at else 'Working?':<10}{sentence}")
    for at, waiting in enumerate(status["waiting_sums"][:_NAMED]):
        yield f"{'' if at else 'Sums:':<10}{_waiting_sum(waiting)}"
    if alone := [str(one["cluster"]) for one in status["learning_alone"]]:
        yield (
            f"Weights:  not shared in cluster {_names(alone)}: masking them takes {MIN_MEMBERS} "
            "members at work. Until then, each learns alone"
        )
    if routes := status["routes"]:
        yield "Alerts:   " + ", ".join(map(_route, routes))
    for mute in status["mutes"]:
        note = f": {mute['note']}" if mute["note"] else ""
        yield printable(f"Muted:    {scope_text(mute)}, until {time_text(mute['until'])}{note}")
    if status["refused"]:
        yield f"Refused:  {_counts(Counter(status['refused']))}"
    if status["failed"]:
        yield f"Failed:   {count_text(status['failed'], 'step')} of the coordinator, taken back"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common())


def _waiting_sum(waiting: Json) -> str:
    cluster = f" of cluster {waiting['cluster']}" if waiting["cluster"] else ""
    reasons = {
        "members": f"an answer from {_names(waiting['devices'])}",
        "devices": f"{MIN_MEMBERS} devices with samples, and has {len(waiting['devices'])}",
        "samples": f"{MIN_SAMPLES} samples, and has {waiting['new']}",
    }
    words = {"model": "shared model", "noised": "shared model", "weights": "round"}
    kind = words.get(waiting["kind"], waiting["kind"])
    return f"the {kind}{cluster} waits for {reasons[waiting['for']]}"


def _route(route: Json) -> str:
    queue = _counts(+Counter({what: route[what] for what in ("waiting", "dropped")}))
    return f"{route['route']} ({queue})" if queue else str(route["route"])


def _attention(status: Json, everyone: bool) -> Iterator[str]:
    groups, level = attention.grouped(status["attention"]), "open"
    devices = sorted(status["devices"], key=lambda d: natural(d["name"]))
    unjudged = {d["name"]: d["unjudged"] for d in devices if d["unjudged"]}
    verdict = attention.verdict(status["attention"], len(devices), len(unjudged), status["mutes"])
    yield click.style(f"{verdict}.", bold=True)
    for text, items in groups if everyone else groups[:_ATTENTION_LINES]:
        if level != (first := items[0])["level"]:
            yield _HEADINGS[level := first["level"]]
        yield printable(f"  {_item(first) if len(items) == 1 else _several(text, items)}")
        if level == "open" and first["advice"]:
            yield printable(f"      {first['advice']}")
    if len(groups) > _ATTENTION_LINES and not everyone:
        yield f"  And {len(groups) - _ATTENTION_LINES:,} more. --all lists every one."
    yield from map(printable, unjudged_texts(unjudged))
    if len(devices) == 1:
        yield ALONE


def _item(item: Json) -> str:
    facts = (
        item["since"] and f"since {time_text(item['since'])}",
        item["finding"] and f"finding {item['finding']}",
        item["acknowledged"] and "acknowledged",
        item["verdict"] and "judged a fault",
        item["note"],
        item["muted_until"] and f"muted until {time_text(item['muted_until'])}",
        item["mute_note"],
    )
    aside = "; ".join(filter(None, facts))
    return f"{item['device'] or 'the fleet'}: {item['text']}" + (f" ({aside})" if aside else "")


def _several(text: str, items: list[Json]) -> str:
    return f"{text}: {_names([item['device'] for item in items])}"


def _names(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return " ".join(sorted(names, key=natural)[:_NAMED]) + more


def _condition(device: Json) -> str:
    return str(device["condition"].replace("_", " "))


def _urgency(device: Json, needing: set[str]) -> tuple[bool, bool, float]:
    loss = device["loss"] if device.get("rows", 0) >= SETTLED_ROWS else None
    return device["name"] not in needing, device["condition"] != "adapting", -(loss or 0)


def _clusters(status: Json) -> Iterator[str]:
    offline = {device["name"] for device in status["devices"] if device["state"] == "offline"}
    rows = [
        [
            str(cluster["id"]),
            str(cluster["version"]),
            _loss(cluster["loss"], status["task"]),
            f"{cluster['samples']:,}",
            f"{len(set(cluster['members']) - offline):,}/{len(cluster['members']):,}",
            (cluster["name"] or "-") + " (alerts)" * cluster["alert"],
            _names(cluster["members"]),
        ]
        for cluster in status["clusters"]
    ]
    headings = ["cluster", "version", "loss", "samples", "online", "name", "members"]
    return table(headings, ">>>>><<", rows)


def _shared_models(status: Json) -> Iterator[str]:
    if labels := status["shared_labels"]:
        yield f"Shared model: from {labels:,} labels of the whole fleet"
    elif solved := [cluster for cluster in status["clusters"] if cluster["shared_labels"]]:
        each = (f"cluster {one['id']} from {one['shared_labels']:,} labels" for one in solved)
        yield f"Shared model: {', '.join(each)}"


def _devices(status: Json, devices: list[Json]) -> Iterator[str]:
    learning = ["cluster", "loss", "week", "vs last label"] if status["target"] else []
    headings = ["device", "state", *learning, "rows", "rejected", "last contact"]
    rows = [
        [d["name"], Text(_condition(d), _COLOURS.get(d["condition"], "")), *_figures(status, d)]
        for d in devices
    ]
    return table([*headings, "release", "notes"], f"<<{'>' * len(learning)}>>><<", rows)


def _figures(status: Json, device: Json) -> list[str]:
    if "state" not in device:
        return ["-"] * (8 if status["target"] else 4)
    notes = (
        device["open_findings"] and count_text(device["open_findings"], "finding"),
        (false := device["working"]["findings"]["false"]) and f"{false:,} judged false",
        device["quarantined"] and "quarantined",
        device["uncounted_since"] and not device["quarantined"] and "work not counted",
        device["slow"] and "slow link",
        device["failed"] and count_text(device["failed"], "error"),
    )
    compared = (device["working"][key] for key in ("trend", "against_last_label"))
    words = ["-" if word == "too_early" else word for word in compared]
    cluster = str(device["cluster"] or device["borrowed"] or "-")
    return [
        *([cluster, _loss(device["loss"], status["task"]), *words] if status["target"] else []),
        f"{device['rows']:,}",
        f"{device['rejected']:,}",
        f"{length_text(status['time'] - device['last_contact'])} ago",
        device["release"] or "-",
        ", ".join(note for note in notes if note),
    ]


def _loss(value: float | None, task: str) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if task == "regression" else f"{value:.4f}"

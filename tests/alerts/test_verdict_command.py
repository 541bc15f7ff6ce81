"""`driftbus verdict` and `driftbus findings N`, and what verdicts do to alerts."""

import json

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.observe.finding_text import curve_lines
from driftbus_coordinator.operations import verdict
from driftbus_shared import messages as m
from driftbus_shared.findings import Curve
from tests.alerts.kit import Receiver, Watch
from tests.alerts.test_commands import site  # noqa: F401
from tests.health.test_verdicts import high
from tests.observe.kit import ESCAPES

# ruff: noqa: F811


async def test_each_mistake_has_its_own_message(site):
    closed, _ = [one["finding"] for one in await site.listed("findings")]
    site.script.shows("truck-2", ("input_stopped", None), ("out_of_range", "a"))
    *_, stopped, beyond = [one["finding"] for one in await site.listed("findings")]
    await site.run("verdict", beyond, "fault")
    for arguments, message in (
        ((999, "normal"), "there is no finding 999"),
        ((10**30, "--undo"), "there is no finding"),
        ((closed, "fault"), f"finding {closed} is closed"),
        ((stopped, "replaced"), "no sensor is at fault"),
        ((beyond, "normal"), "widen the range"),
        ((site.stuck, "--undo"), "has no verdict to undo"),
        ((beyond, "normal", "--undo"), "is fault, not normal"),
        ((site.stuck,), "give a verdict"),
    ):
        assert message in await site.run("verdict", *arguments, code=2)
    assert "there is no finding 999" in await site.run("findings", 999, code=2)
    assert len(await site.listed("events", "--type", "verdict")) == 1


async def test_a_fault_is_handled_and_its_note_stays_text(site):
    said = await site.run("verdict", site.stuck, "fault", "--note", f"{{0}} {ESCAPES}")
    (status,) = await site.listed("status")
    assert [item["level"] for item in status["attention"]] == ["handled"]
    site.script.shows("truck-2", ("stuck", "a"))
    later = (await site.listed("findings"))[-1]
    assert later["resembles"]["note"] == f"{{0}} {ESCAPES}"
    commands = ["status"], ["events"], ["findings"], ["findings", later["finding"]]
    for text in said, *[await site.run(*command) for command in commands]:
        assert "{0} \\x1b[2J\\nERROR forged" in text and "\x9b" not in text
    assert "is no longer judged a fault" in await site.run("verdict", site.stuck, "--undo")
    assert "is closed" in await site.run("verdict", site.stuck, "replaced")
    assert "closed, replaced" in await site.run("findings")


async def test_an_undone_verdict_is_no_longer_shown(site):
    await site.run("verdict", site.stuck, "normal")
    assert "closed, normal" in await site.run("findings")
    await site.run("verdict", site.stuck, "--undo")
    assert "normal" not in await site.run("findings") + await site.run("findings", site.stuck)


async def test_one_finding_is_shown_in_full(site):
    curve = Curve(first=850, last=1000, values=[0.1, -0.2, 0.6, 1.2, 3.0, 2.0])
    site.script.send("truck-2", m.Health, findings=[high(curve=curve)])
    first = (await site.listed("findings"))[-1]["finding"]
    await site.run("verdict", first, "fault", "--note", "loose plug")
    site.script.send("truck-1", m.Health, findings=[high(curve=curve)])
    later = (await site.listed("findings"))[-1]["finding"]
    text = await site.run("findings", later)
    for words in "limit", "^ onset", "no peer was asked", f"  {first} on truck-2", "loose plug":
        assert words in text
    detail = json.loads(await site.run("findings", first, "--json"))
    assert detail["handled"] and detail["curve"]["values"] == list(curve.values)
    assert [event["type"] for event in detail["events"]] == ["finding", "verdict"]


def test_the_curve_marks_what_is_beyond_the_limit():
    curve = {"first": 0, "last": 39, "values": [0.1, -0.6, -1.2, -2.0]}
    assert list(curve_lines(curve, 20)) == [
        "       0 |________",
        "    -0.5 |  ::####",
        "      -1 |----#### limit",
        "    -1.5 |      ##",
        "      -2 |      ##",
        "              ^ onset",
        "          row 0 39",
    ]


def test_alerts_tell_of_a_resemblance_and_of_the_verdict_that_closes_them():
    watch, text = Watch(webhook=Receiver().url), MessageText("plant", "http://127.0.0.1:1/")
    watch.script.hello("a", "b")
    for name in "ab":
        watch.script.send(name, m.Health, findings=[high()])
    first, second = (alert["finding"] for alert in watch.queued())
    verdict.run(watch.service, first, "fault", "worn injector", undo=False), watch.service.flush()
    verdict.run(watch.service, second, "normal", None, undo=False), watch.service.flush()
    update, closing = watch.queued()[2:]
    assert text.title([update]).endswith(f"like finding {first} on a: worn injector")
    assert text.body([update]).endswith(f"/#finding={second}")
    assert text.title([closing]).startswith("[plant] Resolved: b: judged normal (a ")

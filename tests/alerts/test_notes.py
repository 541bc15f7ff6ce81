"""Notes, and findings that a cluster comes to explain, on their way to receivers."""

from driftbus_coordinator.alerts import handling
from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_shared import messages as m
from tests.alerts.kit import Receiver, Watch
from tests.health.test_notes import odd
from tests.links import running, until

TEXT = MessageText("plant", None)


def test_a_note_is_no_alert_by_default_or_while_muted(receiver):
    usual, muted = Watch(webhook=receiver.url), Watch(webhook=receiver.url, kinds="note")
    handling.mute(muted.fleet, {"device": "d", "kind": "deviates", "column": "a"}, 60, None)
    for watch in usual, muted:
        watch.script.hello("d"), watch.script.send("d", m.Health, notes=[odd()])
        assert watch.queued() == []


async def test_a_wanted_note_is_one_message_that_leaves_nothing_open(receiver):
    watch = Watch(webhook=receiver.start().url, alertmanager=receiver.url, kinds="note")
    watch.script.hello("d"), watch.script.send("d", m.Health, notes=[odd()])
    async with running(watch.alerts, wait=False):
        await until(lambda: not watch.queued() and not watch.queued("alertmanager"))
        watch.wait(100, "d")
        assert not watch.queued() and not watch.queued("alertmanager")
    event, (firing,) = sorted(receiver.bodies, key=lambda body: isinstance(body, list))
    assert [event] == watch.service.coordinator.store.events(types=["note"])
    assert firing["labels"]["alertname"] == "DriftbusNote" and firing["endsAt"] > firing["startsAt"]
    assert TEXT.title([event]) == "[plant] Note: d: a was higher than expected"
    assert "Check" not in TEXT.body([event])


async def test_whoever_had_the_alert_hears_that_a_cluster_explains_it(receiver):
    watch = Watch(webhook=receiver.start().url, alertmanager=Receiver().url)
    script = watch.script
    script.hello("d", "full"), script.found("d"), script.found("full")
    script.send("d", m.Health, findings=[odd(since=120)])
    script.drift("d"), script.join("d", 2)
    watch.core.findings.flush(), watch.service.flush()
    before, after = watch.queued("alertmanager")
    assert "Check the a sensor" in TEXT.body([before]) and after["state"] == "open"
    for message in after, watch.queued()[1]:
        assert "behaves like cluster 2" in (body := TEXT.body([message])) and "sensor" not in body
    async with running(watch.alerts, wait=False):
        await until(lambda: not watch.queued())
        watch.wait(30, "d", "full")
        script.send("d", m.Health)
        await until(lambda: not watch.queued())
    assert [body.get("state", body["type"]) for body in receiver.bodies] == [
        "open",
        "explained",
        "closed",
    ]

"""A device learns its findings' numbers, and answers a fetch, on a bad link."""

import asyncio
import base64
from types import SimpleNamespace

import pytest

from driftbus_coordinator.cli._readings import _device_to_ask, _fetch
from driftbus_coordinator.observe.finding_detail import finding_detail
from driftbus_coordinator.operations import evidence
from driftbus_coordinator.runtime import control
from driftbus_shared import messages as m
from driftbus_shared.errors import DriftbusError, UserError
from driftbus_shared.evidence import Readings, pack
from driftbus_shared.findings import MAX_NUMBERS, Finding, Moment, Symptom
from tests.protocol.kit import Hub, Puppet, Wire, make_spec, read

STUCK = Symptom("stuck", "a")


def finding(index, closed=False):
    moment = Moment(index=index)
    return Finding(symptom=STUCK, since=moment, opened=moment, closed=moment if closed else None)


def listening(agent):
    heard = set()
    agent.evidence.on_numbers = lambda epoch, numbers: heard.update(numbers)
    return heard


def test_a_number_comes_after_the_poll_even_if_the_finding_is_over_and_the_message_lost():
    hub = Hub(make_spec(policy={"name": "local"}))
    wire = Wire(hub, "d1", "d2", "d3")
    wire.feed(10)
    agent = wire.agents["d1"]
    heard, journal = listening(agent), agent.monitor.journal
    journal.closed.append(finding(5, closed=True))
    journal.revision += 1
    wire.hold = lambda publication: publication.topic.endswith("/numbers")
    wire.feed(10)
    assert not journal.closed and not hub.events("finding")
    wire.feed(40)
    assert wire.held and not heard
    wire.held = []
    wire.release(), hub.restart(), wire.feed(250)
    assert heard == {(hub.events("finding")[0]["finding"], agent.stream, STUCK, 5)}
    sent = len(read(hub.published, m.NumberList))
    wire.feed(450)
    assert len(read(hub.published, m.NumberList)) == sent


def test_only_the_latest_numbers_are_stored_and_only_new_ones_sent():
    puppet = Puppet(Hub(), "d1")
    for first in range(0, 320, 64):
        out = puppet.send(m.Health, findings=[finding(first + n, True) for n in range(64)])
        assert [(len(one.numbers), one.after) for one in read(out, m.NumberList)] == [(64, first)]
    (again,) = read(puppet.send(m.Heartbeat), m.NumberList)
    assert (len(again.numbers), again.serial, again.numbers[-1].opened) == (MAX_NUMBERS, 320, 319)


def test_the_fleets_finding_needs_a_device_and_each_learns_its_number():
    hub = Hub()
    puppets = [Puppet(hub, f"d{n}") for n in range(4)]
    for findings in ([], [finding(5)]):
        for puppet in puppets:
            puppet.send(m.Health, findings=findings)
    lists = read(hub.wait(4), m.NumberList)
    (event,) = hub.events("finding")
    assert [one.numbers[0].number for one in lists] == [event["finding"]] * 4
    detail = finding_detail(hub.store, event["finding"], hub.now)
    with pytest.raises(UserError, match=r"fleet's\. Pick a device with --device: d0, d1, d2"):
        _device_to_ask(hub.store, detail, ())
    with pytest.raises(UserError, match="d9 has no part in it"):
        _device_to_ask(hub.store, detail, ("d9",))
    assert _device_to_ask(hub.store, detail, ("d2",)) == "d2"


async def test_a_fetch_outlasts_losses_and_repeats_and_is_logged_once(monkeypatch, caplog):
    hub = Hub(make_spec(rounds={"retry": 0.02}))
    wire, content = Wire(hub, "d1"), bytes(range(256)) * 200
    agent = wire.agents["d1"]
    agent.outbox.exit.shares_evidence = True
    agent.evidence.on_request = lambda request: agent.evidence.hand_over(request, content, 400)
    service = SimpleNamespace(coordinator=hub.coordinator, problem=None, flush=wire.carry)
    parts = b""
    while len(parts) < len(content):
        wire.hold = lambda publication: publication.topic.endswith("/evidence")
        asking = asyncio.create_task(evidence.run(service, "d1", 41, 5, len(parts)))
        while len(wire.held) < 3:
            await asyncio.sleep(0.01)
        del wire.held[0]
        wire.release()
        parts += base64.b64decode((await asking)["readings"])
    assert parts == content and not hub.core.refused.counts
    assert [event["rows"] for event in hub.events("evidence_fetched")] == [400]
    assert caplog.text.count("handed over") == 1

    monkeypatch.setattr(evidence, "_PATIENCE", 0.05)
    wire.offline.add("d1")
    with pytest.raises(DriftbusError, match="d1 did not answer"):
        await evidence.run(service, "d1", 41, 6, 0)


def test_evidence_that_grows_between_two_parts_is_fetched_again(monkeypatch):
    first, complete = (
        Readings(symptom=STUCK, since=0, opened=9, columns=("a",), cells=bytes(32 * rows))
        for rows in (1500, 3000)
    )
    versions = [pack(complete), pack(first)]

    def call(state_dir, operation, *, start, **question):
        packed = versions.pop() if len(versions) > 1 else versions[0]
        part = packed[start : start + m.EVIDENCE_PART]
        return {"readings": base64.b64encode(part), "size": len(packed)}

    monkeypatch.setattr(control, "call", call)
    assert _fetch(None, "d1", 41) == complete
    versions[0] = versions[0][:-1]
    with pytest.raises(DriftbusError, match="are damaged"):
        _fetch(None, "d1", 41)


def test_the_exit_withholds_readings_whoever_gives_them():
    outbox = Wire(Hub(), "d1").agents["d1"].outbox
    part = outbox.make(m.EvidencePart, fetch=1, start=0, readings=b"exact", size=5, rows=1)
    assert (part.readings, part.withheld) == (None, "not_shared")

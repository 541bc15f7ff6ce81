"""The operator's commands, through the control socket of a coordinator in the test's loop."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_coordinator.observe import enrolments
from driftbus_coordinator.operations import serve_operations
from driftbus_coordinator.runtime.control import SOCKET_NAME
from driftbus_coordinator.storage.store import FILE_NAME, Store
from driftbus_shared import messages as m
from tests.deploy.servers import driftbus
from tests.health.test_notes import odd
from tests.links import until
from tests.observe.kit import ESCAPES, FLEET, Script, new_service
from tests.processes import write_toml


@pytest.fixture
async def site(tmp_path):
    """truck-1 and truck-2 are in cluster 1. truck-1 has a stuck sensor, and had a missing one."""
    config, state = write_toml(tmp_path / "fleet.toml", FLEET), tmp_path / "state"
    state.mkdir()
    service = new_service(store=Store(state / FILE_NAME), state_dir=state)
    script = Script(service)
    script.hello("truck-1", "truck-2"), script.found("truck-1"), script.join("truck-2", 1)
    script.shows("truck-2"), script.shows("truck-1", ("missing", "b"))
    script.shows("truck-1", ("stuck", "a"))
    (number,) = map(int, service.coordinator.core.fleet.records(OPEN_FINDINGS))

    async def run(*arguments, code=0):
        return (await asyncio.to_thread(driftbus, *arguments, "--config", config, code=code)).output

    async def listed(*arguments):
        return list(map(json.loads, (await run(*arguments, "--json")).splitlines()))

    serving = asyncio.create_task(serve_operations(service, state))
    await until((state / SOCKET_NAME).exists)
    yield SimpleNamespace(run=run, listed=listed, script=script, stuck=number, state=state)
    serving.cancel()
    await asyncio.wait([serving])
    service.coordinator.store.close()


async def test_findings_are_listed_and_filtered(site):
    _, first, second = (await site.run("findings")).splitlines()
    assert first.split()[:2] == [str(site.stuck), "open"] and "a is stuck at one value" in first
    assert "closed" in second and "b gives no readings" in second
    missing, stuck = await site.listed("findings")
    assert (stuck["state"], stuck["closed"]) == ("open", None)
    assert missing["closed"]["time"] >= missing["time"] > missing["since"]
    for options, kinds in (
        ("--state open", ["stuck"]),
        ("--kind missing", ["missing"]),
        ("--column a", ["stuck"]),
        ("--device truck-*", ["missing", "stuck"]),
        ("--device truck-2", []),
        ("--since 2999-01-01", ["stuck"]),
        ("--until 1h", []),
    ):
        assert [f["kind"] for f in await site.listed("findings", *options.split())] == kinds


async def test_notes_are_listed_apart_and_status_says_what_cannot_be_judged(site):
    site.script.shows("truck-1")
    site.script.send("truck-2", m.Health, notes=[odd()], unjudged={"a": "young", "b": "unread"})
    assert "a was higher than expected" in await site.run("findings", "--notes")
    assert "higher" not in await site.run("findings")
    assert [n["type"] for n in await site.listed("findings", "--notes", "--since", "1h")] == [
        "note"
    ]
    assert await site.listed("findings", "--notes", "--column", "b") == []
    text = await site.run("status")
    assert "Nothing found so far, but 1 of 2 devices cannot be fully judged yet." in text
    assert "Not judged yet (no reading so far): b on truck-2." in text and "higher" not in text


async def test_status_says_that_a_device_behaves_like_its_new_cluster(site):
    site.script.hello("full"), site.script.found("full"), site.script.join("truck-2", 2)
    await site.run("name", "2", "loaded")
    site.script.shows("truck-2", ("deviates", "y", "higher"))
    site.script.service.coordinator.core.findings.flush(), site.script.service.flush()
    text = await site.run("status")
    assert "behaves like cluster 2 (loaded)" in text and "Check the y sensor" not in text


async def test_events_are_listed_in_sentences_and_filtered(site):
    site.script.drift("truck-2", ESCAPES, ago=7200)
    text = await site.run("events")
    assert "truck-1 started cluster 1, because the fleet had no cluster yet" in text
    assert "reported 2 h late" in text and "\x1b" not in text and "new model" not in text
    assert "new model" in await site.run("events", "--all")
    for options, types in (
        ("--device truck-2", ["online", "joined", "drift"]),
        ("--cluster 1 --type joined --type founded", ["founded", "joined"]),
        ("--last 1 --since 1h", ["drift"]),
        ("--until 2001-01-01T12:00", []),
    ):
        assert [e["type"] for e in await site.listed("events", *options.split())] == types
    site.script.hello(*(f"d{n}" for n in range(600)))
    assert len((await site.run("events")).splitlines()) == 51
    assert len(await site.listed("events", "--type", "online")) == 602


async def test_acknowledging_and_muting_take_a_finding_off_the_list(site):
    assert "1 of 2 devices needs attention." in await site.run("status")
    await site.run("acknowledge", site.stuck, "--note", "workshop on Monday")
    text = await site.run("status")
    assert "Nothing needs attention." in text and "acknowledged; workshop on Monday" in text
    assert "Findings: 1 open" in text and "open, acknowledged" in await site.run("findings")
    await site.run("acknowledge", site.stuck, "--undo")
    assert f"finding {site.stuck} is ack" in await site.run("acknowledge", "--device", "truck-1")
    assert "nothing like that is open" in await site.run("acknowledge", "--kind", "entered", code=2)
    await site.run("acknowledge", "--kind", "stuck", "--undo")
    assert "needs attention" in await site.run("status")

    assert "stuck, a on truck-1" in await site.run("mute", site.stuck, "--for", "2h")
    (status,) = await site.listed("status")
    (item,) = status["attention"]
    assert item["level"] == "handled"
    assert item["muted_until"] == pytest.approx(status["time"] + 7200, abs=60)
    await site.run("mute", "--device", "truck-1", "--undo")
    assert (await site.listed("status"))[0]["attention"][0]["level"] == "open"
    assert "alerts about stuck, a on truck-1 were muted" in await site.run("events")


async def test_a_name_reaches_status_events_and_the_catalog(site):
    fleet = site.script.service.coordinator.core.fleet
    serial = fleet.state.serial
    await site.run("name", 1, "worn bearing", "--alert")
    assert fleet.catalog().names == ((1, "worn bearing"),) and fleet.state.serial > serial
    assert "worn bearing (alerts)" in await site.run("status")
    site.script.drift("truck-2")
    assert "truck-2 left cluster 1 (worn bearing)" in await site.run("events")
    await site.run("name", 1, "--undo")
    assert fleet.catalog().names == ()


async def test_a_quarantined_device_stays_a_member_and_its_work_does_not_count(site):
    async def contributors():
        site.script.round(1, loss=0.1)
        (event,) = await site.listed("events", "--type", "aggregation", "--last", "1")
        return [part["device"] for part in event["contributions"]]

    assert "now in quarantine" in await site.run("quarantine", "truck-2")
    assert "already" in await site.run("quarantine", "truck-2")
    assert await contributors() == ["truck-1"]
    device = (await site.listed("status"))[0]["devices"][1]
    assert (device["state"], device["quarantined"]) == ("member", True)
    await site.run("quarantine", "truck-2", "--undo")
    site.script.send("truck-2", m.Heartbeat, cluster=1, version=1)
    assert await contributors() == ["truck-1", "truck-2"]


async def test_revoked_and_never_seen_devices_show_as_such(site):
    enrolments.note(site.state, ["truck-1", "truck-2", "truck-3"], "enrolled")
    enrolments.note(site.state, ["truck-1"], "revoked")
    text = await site.run("status")
    rows = [" ".join(line.split()[:3]) for line in text.splitlines() if line.startswith("truck")]
    assert rows == ["truck-1 revoked 1", "truck-2 member 1", "truck-3 never seen"]
    assert "Nothing needs attention." in text and "Findings: 0 open" in text
    (status,) = await site.listed("status")
    assert status["states"] == {"member": 1, "adapting": 0, "alone": 0, "offline": 1}


async def test_a_revoked_devices_findings_are_listed_as_closed(site):
    enrolments.note(site.state, ["truck-1"], "revoked")
    await site.run("status")
    service = site.script.service
    service.coordinator.core.tick(service.clock() + FLEET["rounds"]["heartbeat"]), service.flush()
    assert await site.listed("findings", "--state", "open") == []
    assert "no longer part of the fleet" in await site.run("findings", site.stuck)


async def test_findings_suggests_a_misspelt_column(site):
    assert "Did you mean 'a'" in await site.run("findings", "--column", "aa", code=2)
    assert "No stored finding matches" in await site.run("findings", "--column", "y")


async def test_mistakes_are_explained_and_change_nothing(site):
    before = await site.listed("events")
    for command, words in (
        (f"acknowledge {site.stuck} 999", "no finding 999 is open"),
        (f"mute {site.stuck}", "--for 2h"),
        ("mute --for 2h", "give a FINDING"),
        ("mute --all --for 2", "expected a duration"),
        ("mute --kind ofline --for 2h", "Did you mean 'offline'"),
        ("mute --column c --for 2h", "unknown column 'c'"),
        ("mute --all --undo", "no such mute"),
        ("quarantine truck1", "Did you mean 'truck-1'"),
        ("name 7 winter", "no cluster 7. Live clusters: 1"),
        (f"name 1 {'x' * 65}", "1 to 64 printable"),
        ("name 1", "give either a NAME"),
        ("events --type drfit", "Did you mean 'drift'"),
        ("findings --since yesterday", "expected an age"),
    ):
        assert words in await site.run(*command.split(), code=2), command
    assert await site.listed("events") == before

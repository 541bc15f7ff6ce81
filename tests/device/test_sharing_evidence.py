"""Fetching a finding's readings, and a record of all traffic that shows none without consent."""

import asyncio
import csv
import struct

import numpy as np

from driftbus_coordinator.observe.decoded_message import decode_message
from driftbus_shared.topics import Publication
from tests.device.kit import agent_toml
from tests.device.test_evidence import findings
from tests.faults.live import LiveFleet
from tests.health.kit import COLUMNS, DATA, pump
from tests.links import Peer, running, until
from tests.processes import wait_until
from tests.protocol.kit import TOPICS

OWNERS = {"private": {}, "sharing": {"share": True}, "none": {"keep": False, "share": True}}


def spellings(value):
    """A reading as a double or a single, in either byte order, and as text."""
    forms = [struct.pack(form, value) for form in ("<d", ">d", "<f", ">f")]
    return [*forms, repr(value)[:9].encode()]


def readings_in(traffic, table):
    """Those that can be found. One in thousands may match as a single by chance, so such a match
    counts only beside another from its row or its column."""
    found = np.zeros(table.shape, bool), np.zeros(table.shape, bool)
    pieces = {traffic[at : at + n] for n in (4, 8, 9) for at in range(len(traffic))}
    for place, value in np.ndenumerate(table):
        for form in spellings(float(value)):
            found[len(form) == 4][place] |= form in pieces
    exact, single = found
    paired = single.sum(1, keepdims=True) > 1
    paired = paired | np.roll(single, 1, 0) | np.roll(single, -1, 0)
    return exact | (single & paired)


async def catch_up(peer):
    peer.publish(Publication("mark", mark := b"mark %d" % len(peer.heard)))
    await until(lambda: mark in peer.payloads)


async def test_readings_leave_only_a_device_that_shares_them_and_only_when_asked(
    tmp_path, broker, processes
):
    fleet = LiveFleet(tmp_path, broker, processes, data=DATA)
    tables, configs, recorder = {}, {}, Peer(broker.url, "recorder", ["#"])

    def number_of(device):
        own = [e for e in fleet.events("finding") if e["device"] == device]
        return own[0]["finding"] if own else None

    def start():
        fleet.serve()
        for seed, (device, evidence) in enumerate(OWNERS.items()):
            tables[device] = table = pump(seed, 1700)
            table[1200:, seed] += (400, 8, 40)[seed]
            lines = [",".join(COLUMNS), *(",".join(map(repr, row)) for row in table.tolist())]
            (tmp_path / f"{device}.csv").write_text("\n".join(lines) + "\n")
            source = {"kind": "follow", "path": f"{device}.csv"}
            options = {"device": device, "broker": broker.url, "spec": None, "evidence": evidence}
            configs[device] = agent_toml(tmp_path, source, **options)
            fleet.agents[device] = processes.agent(configs[device])
        return {name: wait_until(lambda n=name: number_of(n), "a finding") for name in OWNERS}

    def command(*arguments, code=0):
        return asyncio.to_thread(fleet.command, "findings", *arguments, code=code)

    async def seen(device):
        await catch_up(recorder)
        return readings_in(b"".join(recorder.payloads), tables[device])

    async with running(recorder):
        numbers = await asyncio.to_thread(start)
        for device, words in (("private", "shares no evidence"), ("none", "keeps no evidence")):
            assert f"{device} {words}" in await command(numbers[device], "--readings", code=2)
        kinds = {publication.topic.rpartition("/")[2] for publication in recorder.heard}
        assert kinds >= {"health", "finding", "normal", "model", "get_evidence", "evidence"}
        assert not any([(await seen(device)).any() for device in OWNERS])
        assert not fleet.events("evidence_fetched")

        number, out = numbers["sharing"], tmp_path / "out.csv"
        await command(number, "--readings", "--csv", out)
        rows = list(csv.DictReader(out.read_text().splitlines()))
        samples = [int(row["sample"]) for row in rows]
        fetched = [[float(row[f"{name} (read)"]) for name in COLUMNS] for row in rows]
        assert np.array_equal(fetched, tables["sharing"][samples]) and 1200 in samples
        assert np.flatnonzero((await seen("sharing")).any(1)).tolist() == samples  # The control.
        assert not (await seen("private")).any()

    (event,) = fleet.events("evidence_fetched")
    assert (event["finding"], event["device"], event["rows"]) == (number, "sharing", len(rows))
    assert fleet.agents["sharing"].log.count(f"handed over the readings of finding {number}") == 1
    assert "not shared" in fleet.agents["private"].log
    assert "read minus expected" in await command(number, "--readings")
    for publication in recorder.heard:
        if publication.topic.endswith("up/sharing/evidence"):
            assert len(decode_message(TOPICS, publication, 0).as_json()) < 500
    async with running(late := Peer(broker.url, "late", ["#"])):
        await catch_up(late)
    assert not [p for p in late.heard if p.topic.endswith("/evidence")]

    assert "there is no finding 9999" in await command(9999, "--readings", code=2)
    wrong = await command(number, "--readings", "--device", "private", code=2)
    assert "is about sharing, not private" in wrong
    for path in (tmp_path / "sharing.state/evidence").glob("*.rows"):
        path.unlink()
    assert "has no readings of finding" in await command(number, "--readings", code=2)
    assert fleet.agents["private"].stop() == 0
    wait_until(lambda: fleet.events("offline"))
    assert "private is offline" in await command(numbers["private"], "--readings", code=1)
    assert fleet.coordinator.stop() == 0
    assert "speed: # read" in findings(configs["private"], numbers["private"])
    stored = b"".join(p.read_bytes() for p in (tmp_path / "state").iterdir() if p.is_file())
    assert not any(spellings(row[0])[0] in stored for row in fetched)

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from driftbus_coordinator.deploy.enrolment import Enrolment
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.topics import Publication
from tests.deploy.servers import driftbus
from tests.links import Peer, running, until

SPEC = "driftbus/example/spec"


def holder(server, bundle, username=None):
    """A client with the login in a bundle."""
    values = json.loads(bundle)
    login = BrokerSettings(
        url=values["url"],
        username=username or values["username"],
        password=values["password"],
        ca_file=server.site.ca_file,
    )
    return Peer(login, "pi", [SPEC])


async def test_enrolling_again_gives_the_same_bundle_and_disturbs_no_one(server):
    out = server.folder / "pi.json"
    first = server.run("enroll", "pi", "--out", out)
    bundle = out.read_bytes()
    device = holder(server, bundle)
    async with running(device):
        second = server.run("enroll", "pi", "--out", out)
        device.subscribe([SPEC, "driftbus/example/catalog"])
        await until(lambda: device.idle)
    assert (out.read_bytes(), device.connects, out.stat().st_mode & 0o777) == (bundle, 1, 0o600)
    assert "already enrolled" in second.output
    assert json.loads(bundle)["spec"]["data"]["features"] == ["x1", "x2"]
    assert json.loads(bundle)["password"] not in first.output + second.output + server.broker.log


async def test_revoking_cuts_off_at_once_and_for_good(server):
    old = server.enroll("pi")
    device, probe = holder(server, old), holder(server, old, "example.probe.pi")
    neighbour = holder(server, server.enroll("neighbour"))
    async with running(device, probe, neighbour):
        server.run("revoke", "pi")
        await until(lambda: "this device was revoked" in (device.problem or ""))
        await until(lambda: "may not subscribe" in (probe.problem or ""))
        assert (neighbour.connected, neighbour.connects) == (True, 1)
    assert "already revoked" in server.run("revoke", "pi").output

    server.broker.kill()
    server.start()
    assert (await holder(server, old).attempt()).stage == "revoked"

    new = server.enroll("pi")
    async with running(holder(server, new), holder(server, new, "example.probe.pi")):
        assert "wrong password" in str(await holder(server, old).attempt())


async def test_a_revoked_devices_probe_publishes_nothing(server):
    probe = holder(server, server.enroll("pi"), "example.probe.pi")
    probe.subscribe([])
    server.run("revoke", "pi")
    coordinator = Peer(server.login("example.coordinator"), "c", ["driftbus/example/#"])
    async with running(coordinator, probe):
        probe.publish(Publication("driftbus/example/up/pi/update", b"stolen"))
        await until(lambda: probe.idle)
        coordinator.publish(Publication(SPEC, b"end"))
        await until(lambda: coordinator.heard)
    assert coordinator.payloads == [b"end"]


async def test_an_observers_line_follows_the_events(server):
    if not shutil.which("mosquitto_sub"):
        pytest.skip("mosquitto_sub is not installed (apt install mosquitto-clients)")
    line = server.run("enroll", "eve", "--observer", "--out", server.folder / "e ve").stdout.strip()
    assert server.site.password("example.observer.eve") not in line
    coordinator = Peer(server.login("example.coordinator"), "c")
    async with running(coordinator):
        coordinator.publish(Publication("driftbus/example/events/drift", b"{}", retain=True))
        await until(lambda: coordinator.idle)

    def follow():
        options = {"capture_output": True, "text": True, "env": {"PATH": os.environ["PATH"]}}
        return subprocess.run(f"{line} -C 1 -W 30", shell=True, **options)

    assert follow().stdout == "driftbus/example/events/drift {}\n"
    server.run("revoke", "eve", "--observer")
    assert "not authorised" in follow().stderr


def test_simultaneous_enrolments_all_succeed(server):
    enrolments = [Enrolment(server.config, f"pi{i % 4}", False) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(Enrolment.enroll, enrolments)) == 4


async def test_lost_accounts_come_back_with_their_old_passwords(server):
    bundle = server.enroll("pi")
    server.broker.stop()
    shutil.rmtree(server.site.folder / "mosquitto")
    server.run("init")
    server.start()
    assert server.enroll("pi") == bundle
    async with running(device := holder(server, bundle)):
        assert device.connected


async def test_a_fleet_renamed_while_the_broker_is_down_gets_its_accounts(server):
    server.broker.stop()
    server.config.write_text(server.config.read_text().replace('"example"', '"trucks"'))
    server.run("init")
    server.start()
    assert "example.coordinator" not in server.config.read_text()
    async with running(
        peer := Peer(server.login("trucks.coordinator"), "c", ["driftbus/trucks/#"])
    ):
        assert peer.connected


def test_mistakes_are_named(server):
    server.enroll("truck-1")
    assert "Did you mean 'truck-1'" in server.run("revoke", "truck1", code=2).output
    for name in ("a/b", "a.b", "+", "", "a\n", "x" * 65):
        assert "letters, digits" in server.run("enroll", name, code=2).output
    before = server.config.read_bytes()
    assert "another --out" in server.run("enroll", "a", "--out", server.config, code=2).output
    assert server.config.read_bytes() == before
    elsewhere = driftbus("enroll", "a", "--config", server.folder / "fleet.toml", code=2)
    assert "run `driftbus init` first" in elsewhere.output
    server.site.password_file("example.device.truck-1").unlink()
    assert "revoke it" in server.run("enroll", "truck-1", "--out", "-", code=2).output
    server.broker.stop()
    assert "is the broker running" in server.run("enroll", "a", "--out", "-", code=1).output
    assert not server.site.password_file("example.device.a").exists()

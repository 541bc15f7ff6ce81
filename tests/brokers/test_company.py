"""Client certificates, WebSockets, a prefix and chosen client ids, on real Mosquitto."""

import asyncio
import os
import select
import socket
import sys

import pytest
from click.testing import CliRunner

from driftbus_lab.cli import main as lab
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt import link, session
from driftbus_shared.mqtt.link import Link
from driftbus_shared.topics import Publication
from tests import small_scenario
from tests.brokers.company import Authority, CompanyFleet, rules_file, start_mosquitto
from tests.deploy.test_doctor import doctor, failures
from tests.links import Peer, running, until
from tests.processes import wait_until, write_toml

pytestmark = pytest.mark.usefixtures("mosquitto_program")


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "pki")


def watch(fleet):
    command = (sys.executable, "-m", "driftbus_coordinator", "watch", "--config", fleet.config)
    return fleet.processes.start("watch", *command)


def test_a_round_over_mutual_tls_under_the_printed_rules(tmp_path, processes, authority):
    rules = rules_file(tmp_path, "acme", "a", "b")
    lines = (*authority.listener, "use_username_as_clientid true", rules)
    url = f"mqtts://127.0.0.1:{start_mosquitto(processes, tmp_path, *lines, anonymous=False)}"
    fleet = CompanyFleet(
        tmp_path,
        processes,
        lambda name: authority.issue(name) | {"url": url, "topic_prefix": "acme"},
    )
    assert "FAIL" not in fleet.command("check-broker")
    coordinator, watcher = fleet.serve(), watch(fleet)
    agents = [fleet.start(name) for name in "ab"]
    fleet.await_round("a", "b")
    wait_until(lambda: any("update" in line for line in watcher.lines), "watch to see an update")
    assert doctor(tmp_path / "a.toml")["login"][0] == "skip"
    assert not any("WARNING" in each.log for each in (coordinator, *agents))

    agents[0].stop()
    assert {verdict for verdict, _ in doctor(tmp_path / "a.toml").values()} == {"ok"}
    anothers = fleet.configure("a", **authority.issue("plant.device.b"))
    agents[1].stop()  # The broker knows a client by its certificate, and would push one off.
    assert "drops what is sent" in failures(anothers)["topic rights"]


async def test_a_round_over_websockets_with_a_prefix_and_chosen_ids(tmp_path, processes):
    port = start_mosquitto(processes, tmp_path, "protocol websockets", "clientid_prefixes acme-")
    url = f"ws://127.0.0.1:{port}/mqtt"

    def login(name):
        return {"url": url, "topic_prefix": "acme/plant 7", "client_id": f"acme-{name[-9:]}"}

    fleet = CompanyFleet(tmp_path, processes, login)
    coordinator, watcher = fleet.serve(), watch(fleet)
    fleet.start("a")
    fleet.start("b")
    await asyncio.to_thread(fleet.await_round, "a", "b")
    async with running(outsider := Peer(url, "acme-outsider", ["#"])):
        await until(lambda: any(each.topic.endswith("/update") for each in outsider.heard))
    assert all(each.topic.startswith("acme/plant 7/driftbus/plant/") for each in outsider.heard)
    await until(lambda: any("update" in line for line in watcher.lines))
    assert "WARNING" not in coordinator.log

    verdict, text = doctor(fleet.configure("c", topic_prefix="acme"), 2)["spec"]
    assert verdict == "FAIL" and "acme/driftbus/plant/spec" in text and "topic_prefix" in text
    assert "client id 'c'" in failures(fleet.configure("c", client_id="c"))["login"]


async def test_a_large_message_passes_a_secure_websocket(
    tmp_path, processes, authority, monkeypatch
):
    """Mosquitto 2.0 takes only 40 kB a second there, so a small buffer cuts the frames instead."""
    mend = session._keep_half_sent_frames

    def narrowed(websocket):
        with socket.fromfd(websocket.fileno(), socket.AF_INET, socket.SOCK_STREAM) as twin:
            twin.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        mend(websocket)

    monkeypatch.setattr(session, "_keep_half_sent_frames", narrowed)
    port = start_mosquitto(processes, tmp_path, "protocol websockets", *authority.listener)
    peer = Peer(BrokerSettings(url=f"wss://127.0.0.1:{port}", **authority.issue("a")), "a", ["t"])
    sent = [os.urandom(200_000), b"next"]
    async with running(peer):
        for payload in sent:
            peer.publish(Publication("t", payload))
        await until(lambda: len(peer.heard) == 2)
    assert peer.payloads == sent


def test_each_wrong_certificate_has_its_own_message(tmp_path, processes, authority):
    url = f"mqtts://127.0.0.1:{start_mosquitto(processes, tmp_path, *authority.listener)}"
    fleet = CompanyFleet(tmp_path, processes, lambda _: {"url": url})
    good, other = authority.issue("a"), Authority(tmp_path / "other").issue("a")
    for changes, words in [
        ({"ca_file": good["ca_file"]}, "wants a client certificate"),
        (other | {"ca_file": good["ca_file"]}, "wrong client certificate"),
        (good | {"ca_file": other["ca_file"]}, "wrong CA"),
        (good | {"key_file": other["key_file"]}, "is not the key of cert_file"),
        (good | {"cert_file": good["key_file"]}, "is not a PEM certificate"),
        (good | {"cert_file": "absent.crt"}, "cannot read cert_file"),
        ({"ca_file": good["ca_file"], "cert_file": good["cert_file"]}, "set key_file"),
    ]:
        assert words in " ".join(failures(fleet.configure("a", **changes)).values())
        assert words in str(asyncio.run(_attempt(BrokerSettings(url=url, **changes))))


async def test_the_tls_alert_is_read_even_if_the_login_cannot_be_written(
    tmp_path, processes, authority, monkeypatch
):
    url = f"mqtts://127.0.0.1:{start_mosquitto(processes, tmp_path, *authority.listener)}"
    other = Authority(tmp_path / "other").issue("a") | {"ca_file": authority.issue("a")["ca_file"]}
    read = session.Session._read

    def miss_the_alert(connection):
        monkeypatch.setattr(session.Session, "_read", read)
        hung_up = select.poll()
        hung_up.register(connection._socket, select.POLLRDHUP)
        assert hung_up.poll(30_000)

    monkeypatch.setattr(session.Session, "_read", miss_the_alert)
    assert "wrong client certificate" in str(await _attempt(BrokerSettings(url=url, **other)))


async def _attempt(broker):
    return await Peer(broker, "a").attempt()


async def test_silence_under_a_wrong_prefix_is_reported(mosquitto, monkeypatch, caplog):
    monkeypatch.setattr(link, "SILENCE", 1.0)
    broker = BrokerSettings(url=mosquitto.url, topic_prefix="acne")
    device = Link(broker, "a", on_message=print, on_connect=lambda: None, warn_of_silence=True)
    device.subscribe(["spec"])
    async with running(device):
        await until(lambda: "nothing has come on acne/spec" in caplog.text)
    assert "broker.topic_prefix ('acne')" in caplog.text


def test_the_lab_takes_its_broker_from_a_file(tmp_path, processes, authority):
    lines = (*authority.listener, "clientid_prefixes lab")
    url = f"mqtts://127.0.0.1:{start_mosquitto(processes, tmp_path, *lines)}"
    table = authority.issue("lab") | {"url": url, "client_id": "lab", "topic_prefix": "acme"}
    file = write_toml(tmp_path / "company.toml", {"broker": table | {"ca_file": "pki/ca.crt"}})
    scenario = write_toml(tmp_path / "small.toml", small_scenario.SMALL)
    arguments = ["run", scenario, "--broker", file, "--learner", "numpy", "--out", tmp_path / "run"]
    result = CliRunner().invoke(lab, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert '"aggregation"' in (tmp_path / "run/events.jsonl").read_text()

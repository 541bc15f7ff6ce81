import asyncio
from contextlib import suppress

import pytest

from driftbus_coordinator.deploy import broker_check
from tests.brokers.company import start_mosquitto, write_fleet
from tests.deploy.conftest import folder, plugin, server  # noqa: F401
from tests.deploy.servers import driftbus
from tests.links import Peer, running
from tests.processes import free_port

pytestmark = pytest.mark.usefixtures("mosquitto_program")


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(broker_check, "PATIENCE", 2.0)


def lacking(config, code=2):
    lines = driftbus("check-broker", "--config", config, code=code).stdout.splitlines()
    return {line[6:21].strip(): line[23:] for line in lines if line.startswith("FAIL")}


@pytest.mark.parametrize(
    ("line", "check", "words"),
    [
        ("retain_available false", "retained", "would never get the spec"),
        ("max_packet_size 10000", "message size", "raise the broker's limit"),
        ("message_size_limit 10000", "message size", "raise the broker's limit"),
        ("acl_file /dev/null", "topic rights", "drops what is sent"),
        ("allow_anonymous false", "login", "admits no anonymous clients"),
    ],
)
def test_it_names_what_a_broker_lacks(tmp_path, processes, line, check, words):
    url = f"mqtt://127.0.0.1:{start_mosquitto(processes, tmp_path, line)}"
    found = lacking(write_fleet(tmp_path, {"url": url}))
    assert found.keys() == {check} and words in found[check]


def test_a_limit_is_judged_by_the_fleets_model(tmp_path, processes):
    url = f"mqtt://127.0.0.1:{start_mosquitto(processes, tmp_path, 'max_packet_size 131072')}"
    output = driftbus("check-broker", "--config", write_fleet(tmp_path, {"url": url})).stdout
    assert "the limit lies between" in output
    assert "message size" in lacking(
        write_fleet(tmp_path, {"url": url}, model={"hidden": [256] * 2})
    )


def test_a_stock_mosquitto_queues_too_little_for_a_large_fleet(tmp_path, processes):
    broker = {"url": f"mqtt://127.0.0.1:{start_mosquitto(processes, tmp_path, stock=True)}"}
    found = lacking(write_fleet(tmp_path, broker, coordinator={"max_devices": 1500}))
    assert found.keys() == {"queue"}
    assert "only 1,020 of 2,000" in found["queue"] and "max_queued_messages" in found["queue"]
    assert not lacking(write_fleet(tmp_path, broker, coordinator={"max_devices": 500}), code=0)


def test_a_queue_that_holds_a_small_burst_is_tried_with_the_whole(tmp_path, processes):
    port = start_mosquitto(processes, tmp_path, "max_queued_messages 2200", stock=True)
    config = write_fleet(
        tmp_path, {"url": f"mqtt://127.0.0.1:{port}"}, coordinator={"max_devices": 1200}
    )
    assert "only 2,220 of 2,400" in lacking(config)["queue"]


def test_nodes_that_share_nothing_and_one_that_is_down(tmp_path, processes):
    ports = [
        start_mosquitto(processes, tmp_path),
        start_mosquitto(processes, tmp_path),
        free_port(),
    ]
    found = lacking(write_fleet(tmp_path, {"url": [f"mqtt://127.0.0.1:{port}" for port in ports]}))
    assert found.keys() == {"login", "retained"}
    assert str(ports[1]) in found["retained"] and str(ports[2]) in found["login"]


async def test_a_broker_without_wills_or_long_client_ids(tmp_path, mosquitto):
    async def copy(reader, writer, last=b""):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.write(last)
        writer.close()

    async def narrow(reader, writer):
        login = await reader.read(2**16)
        if b"plant.device." in login:
            writer.write(bytes([0x20, 2, 0, 2]))  # the client id is rejected
            writer.close()
            return
        back, onward = await asyncio.open_connection(mosquitto.host, mosquitto.port)
        onward.write(login)
        await asyncio.gather(copy(back, writer), copy(reader, onward, last=b"\xe0\0"))  # goodbye

    async with await asyncio.start_server(narrow, "127.0.0.1", 0) as front:
        url = f"mqtt://127.0.0.1:{front.sockets[0].getsockname()[1]}"
        found = await asyncio.to_thread(lacking, write_fleet(tmp_path, {"url": url}))
    assert found.keys() == {"wills", "client ids"}


async def test_driftbuss_own_broker_passes_and_is_left_as_it_was(server):  # noqa: F811
    assert not lacking(server.config, code=0)
    async with running(peer := Peer(server.login("example.watch"), "w", ["driftbus/example/#"])):
        peer.subscribe([])
        await asyncio.sleep(0.2)
    assert not peer.heard

    coordinator = server.processes.serve(server.config)
    coordinator.wait_for("example.coordinator: connected to")
    assert "Stop it first" in server.run("check-broker", code=2).output
    assert "lost the connection" not in coordinator.log


def test_the_rules_name_each_account_and_carry_the_prefix(tmp_path):
    config = write_fleet(tmp_path, {"username": "svc-7", "topic_prefix": "acme"})
    text = driftbus("check-broker", "--config", config, "--rules").stdout
    assert "svc-7\n  publish   acme/driftbus/plant/#\n" in text
    assert "plant.device.NAME\n  publish   acme/driftbus/plant/up/NAME/+\n" in text
    result = driftbus("check-broker", "--config", config, "--rules", "--device", "a/#", code=2)
    assert "letters, digits" in result.output

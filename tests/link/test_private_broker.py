import signal
import socket
import subprocess
import sys

import pytest

from driftbus_lab import broker as lab_broker
from driftbus_shared.topics import Publication
from tests.links import Peer, running, until


def listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


async def test_amqtt_stands_in_for_a_missing_mosquitto(monkeypatch):
    monkeypatch.setattr(lab_broker, "find_mosquitto", lambda: None)
    with lab_broker.private_broker() as broker:
        assert broker.product == "amqtt"
        reader = Peer(broker.url, "a", ["t/+"])
        sender = Peer(broker.url, "b", will=Publication("t/will", b"gone"))
        sent = [b"%d" % i for i in range(300)]
        async with running(reader):
            async with running(sender):
                for payload in sent:
                    sender.publish(Publication("t/x", payload))
                await until(lambda: sender.idle)
            await until(lambda: len(reader.heard) > len(sent))
        assert reader.payloads == [*sent, b"gone"]
    assert not listens(broker.port)


async def test_persistence_keeps_retained_messages(mosquitto_program):
    with lab_broker.private_broker(persistence=True) as broker:
        peer = Peer(broker.url, "a", ["t/+"])
        async with running(peer):
            peer.publish(Publication("t/x", b"kept", retain=True))
            await until(lambda: peer.heard)
            broker.stop()
            broker.start()
            await until(lambda: Publication("t/x", b"kept", True) in peer.heard)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_the_broker_ends_with_its_owner(number, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "import time; from driftbus_lab.broker import private_broker\n"
        "with private_broker() as broker: print(broker.port, flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as owner:
        port = int(owner.stdout.readline())
        assert listens(port)
        owner.send_signal(number)
    await until(lambda: not listens(port) and not any(tmp_path.iterdir()))

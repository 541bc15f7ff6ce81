import asyncio
import os
import signal
from pathlib import Path

import pytest

from driftbus_lab.broker import free_port
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt import link as link_module
from driftbus_shared.mqtt.link import Link
from driftbus_shared.topics import MAX_PAYLOAD, Publication
from tests.links import Peer, running, until

WILL = Publication("t/will", b"gone")


async def test_a_burst_arrives_whole_and_in_order(mosquitto):
    sender, reader = Peer(mosquitto.url, "a"), Peer(mosquitto.url, "b", ["t/+"])
    sent = [b"%1300d" % i for i in range(10_000)]
    async with running(sender, reader):
        for payload in sent:
            sender.publish(Publication("t/x", payload))
        assert not sender.idle
        await until(lambda: len(reader.heard) == len(sent) and sender.idle)
    assert reader.payloads == sent
    assert sender.dropped == 0


async def test_retained_messages_are_marked_and_follow_on_connect(mosquitto):
    sender, order = Peer(mosquitto.url, "a"), []
    late = Link(sender.broker, "b", on_message=order.append, on_connect=lambda: order.append("up"))
    late.subscribe(["t/+"])
    async with running(sender):
        sender.publish(Publication("t/x", b"old", retain=True))
        await until(lambda: sender.idle)
        async with running(late):
            sender.publish(Publication("t/x", b"new", retain=True))
            await until(lambda: len(order) == 3)
    assert order == ["up", Publication("t/x", b"old", True), Publication("t/x", b"new", False)]


async def test_a_publication_waits_for_the_subscriptions_set_before_it(mosquitto):
    peer = Peer(mosquitto.url, "a", ["t/old"])
    async with running(peer):
        peer.subscribe(["t/new"])
        assert not peer.idle
        peer.publish(Publication("t/old", b"1"))
        peer.publish(Publication("t/new", b"2"))
        await until(lambda: peer.heard and peer.idle)
    assert peer.payloads == [b"2"]


async def test_it_resubscribes_after_the_broker_is_killed(mosquitto):
    peer = Peer(mosquitto.url, "a", ["t/+"])
    async with running(peer):
        mosquitto.kill()
        await until(lambda: "nothing listens" in (peer.problem or ""))
        peer.publish(Publication("t/x", b"lost"))
        mosquitto.start()
        await until(lambda: peer.connected)
        peer.publish(Publication("t/x", b"back"))
        await until(lambda: peer.heard)
    assert (peer.payloads, peer.dropped, peer.connects, peer.problem) == ([b"back"], 1, 2, None)


async def test_stopping_sends_what_waits_and_then_the_will_once(mosquitto):
    reader, leaver = Peer(mosquitto.url, "a", ["t/+"]), Peer(mosquitto.url, "b", will=WILL)
    async with running(reader):
        async with running(leaver):
            for _ in range(300):
                leaver.publish(Publication("t/x", b"work"))
        reader.publish(Publication("t/x", b"end"))
        await until(lambda: b"end" in reader.payloads)
    assert reader.payloads == [b"work"] * 300 + [b"gone", b"end"]


@pytest.mark.parametrize("callback", ["on_message", "on_connect"])
async def test_an_exception_in_a_callback_ends_the_run(mosquitto, callback):
    callbacks = {"on_message": lambda _: None, "on_connect": lambda: None}
    callbacks[callback] = lambda *_: 1 / 0
    reader = Peer(mosquitto.url, "a", ["t/will"])
    link = Link(reader.broker, "b", will=WILL, **callbacks)
    link.subscribe(["t/x"])
    async with running(reader):
        reader.publish(Publication("t/x", b"1", retain=True))
        with pytest.raises(ZeroDivisionError):
            await asyncio.wait_for(link.run(), 30)
        await until(lambda: reader.payloads == [b"gone"])


async def test_the_largest_payload_passes_and_a_larger_one_is_dropped(mosquitto, caplog):
    peer = Peer(mosquitto.url, "a", ["t/+"])
    async with running(peer):
        peer.publish(Publication("t/x", bytes(MAX_PAYLOAD + 1)))
        peer.publish(Publication("t/x", bytes(MAX_PAYLOAD)))
        await until(lambda: peer.heard)
    assert (len(peer.payloads[0]), peer.dropped, peer.connects) == (MAX_PAYLOAD, 1, 1)
    assert "not sent" in caplog.text


async def test_a_stalled_broker_fills_a_bounded_queue(mosquitto, monkeypatch):
    monkeypatch.setattr(link_module, "MAX_WAITING", 50)
    peer = Peer(mosquitto.url, "a")
    async with running(peer):
        os.kill(mosquitto.pid, signal.SIGSTOP)
        for _ in range(1000):
            peer.publish(Publication("t/x", b"1"))
        assert 800 < peer.dropped < 1000
        mosquitto.kill()
        await until(lambda: not peer.connected)
    assert peer.dropped == 1000


async def test_a_clone_is_named_in_the_log(mosquitto, caplog):
    async with running(Peer(mosquitto.url, "pi"), Peer(mosquitto.url, "pi"), wait=False):
        await until(lambda: "another client probably uses the name 'pi'" in caplog.text)


async def test_a_server_that_hangs_up_is_reported_at_once():
    async with await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0) as server:
        peer = Peer(f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}", "a")
        problem = await asyncio.wait_for(peer.attempt(), 10)
    assert "before the login" in str(problem)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
async def test_cancelled_connects_leak_no_sockets(mosquitto):
    def sockets():
        return len(list(Path("/proc/self/fd").iterdir()))

    os.kill(mosquitto.pid, signal.SIGSTOP)  # the kernel still accepts, but no one answers
    before, peers = sockets(), [Peer(mosquitto.url, f"p{i}") for i in range(20)]
    for i, peer in enumerate(peers):
        async with running(peer, wait=False):
            await asyncio.sleep(i * 0.0003)
    await until(lambda: sockets() <= before)
    mosquitto.kill()


async def test_a_missing_password_file_is_a_problem_and_not_a_crash(tmp_path):
    url = f"mqtt://127.0.0.1:{free_port()}"
    peer = Peer(BrokerSettings(url=url, username="u", password_file=tmp_path / "none"), "a")
    async with running(peer, wait=False):
        assert "cannot read password_file" in await until(lambda: peer.problem)

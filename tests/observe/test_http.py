import asyncio
import re
import socket
import threading
import urllib.request
from collections import Counter

import pytest

from driftbus_coordinator.config import WebSettings
from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_coordinator.observe import web
from driftbus_coordinator.observe.web import finding_view
from driftbus_lab.fleet import run_fleet
from driftbus_lab.plan import Observer
from driftbus_lab.scenarios import build
from driftbus_shared.errors import UserError
from tests.links import until
from tests.observe.kit import Script, new_service, on_air, site
from tests.small_scenario import small


async def test_health_follows_the_broker(mosquitto):
    service = new_service(mosquitto.url)
    async with site(service) as page:
        assert (await page.get("healthz")).status == 503
        async with on_air(service):
            assert (await page.get("healthz")).status == 200
            mosquitto.kill()
            await until(lambda: service.problem)
            answer = await page.get("healthz")
            assert answer.status == 503 and str(mosquitto.port) in answer.text
            mosquitto.start()
            await until(lambda: service.link.connected)
            assert (await page.get("healthz")).status == 200


async def test_only_known_host_names_are_answered():
    allowed = ["localhost:9", "127.0.0.1", "[::1]:8750", "coordinator:8750", "FLEET.example:443"]
    refused = ["other.example", "127.0.0.1.other.example", "localhost.other.example:80", "a b"]
    async with site(new_service(), names=["fleet.example"]) as page:
        for host in allowed + refused:
            for path in ("", "metrics", "page/view"):
                answer = await page.get(path, headers={"Host": host})
                assert answer.status == (200 if host in allowed else 421), host
    assert "web.names" in answer.text


async def test_the_server_only_reads_and_only_its_own_files():
    async with site(new_service()) as page:
        answer = await page.get("")
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|http", policy)
        for path in re.findall(r'(?:src|href)="([^"]+)"', answer.text):
            assert (await page.get(path)).status == 200
        assert (await page.get("", method="POST")).status == 405
        assert (await page.get("page/..%2Froutes.py")).status == 404
        for query in ("page=-1", "window=nan", "order=x", "cluster=one"):
            answer = await page.get(f"page/view?{query}")
            assert answer.status == 400 and query.split("=")[0] in answer.text


async def test_the_loop_goes_on_while_a_finding_is_looked_up_among_many(monkeypatch):
    script = Script(service := new_service())
    core = service.coordinator.core
    script.hello("pump")
    script.shows("pump", ("missing", "a"))
    core.findings.flush()
    ((number, event),) = core.fleet.records(OPEN_FINDINGS).items()
    fields = {key: value for key, value in event.items() if key not in ("id", "type", "time")}
    for other in range(1000):
        core.fleet.event("finding", **fields | {"finding": int(number) + 1 + other})
    service.flush()
    store, loop, read_in_turn = service.coordinator.store, asyncio.get_running_loop(), Counter()
    read, compare = store.events, finding_view.detail_among

    def counted_read(*arguments, **keys):
        events = read(*arguments, **keys)
        read_in_turn[turn] += len(events)
        return events

    def compare_once_the_loop_has_answered(*arguments):
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        assert answered.wait(30), "the comparison holds up the loop"
        return compare(*arguments)

    monkeypatch.setattr(store, "events", counted_read)
    monkeypatch.setattr(finding_view, "detail_among", compare_once_the_loop_has_answered)
    views, turn = finding_view.FindingViews(service.coordinator), 0
    lookup = asyncio.create_task(views.describe(str(int(number) + 1000)))
    while not lookup.done():
        turn += 1
        await asyncio.sleep(0)
    assert len(lookup.result()["alike"]) == 8
    assert read_in_turn.total() > 1000 and max(read_in_turn.values()) <= 250


async def test_a_taken_port_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UserError, match=rf"port {port}: address already in use.*web\.port"):
            async with web.serving(new_service(), WebSettings(port=port)):
                pass
        async with web.serving(new_service(), WebSettings(port=port, enabled=False)) as url:
            assert url is None


async def test_stalled_and_vanished_browsers_hold_nothing_up(caplog):
    service = new_service()
    script = Script(service)
    async with asyncio.timeout(60), site(service) as page:
        script.hello(*(f"{n:064}" for n in range(500)), "a")
        script.found("a")
        address = "127.0.0.1", int(page.url.split(":")[2].strip("/"))
        request = b"GET /page/view HTTP/1.1\r\nHost: localhost\r\n\r\n"
        with socket.create_connection(address) as deaf, socket.create_connection(address) as mute:
            deaf.sendall(request * 100)  # Far more answers than the socket's buffers hold.
            mute.sendall(request[:20])
            for _ in range(3):
                with socket.create_connection(address) as gone:
                    gone.sendall(request)
                    await asyncio.sleep(0.001)
            reader, writer = await asyncio.open_connection(*address)
            writer.write(b"GET / HTTP/1.1\r\nno header\r\n\r\n")
            assert b" 400 " in await reader.readline()
            writer.close()
            for version in range(1, 6):
                script.round(1, loss=0.1)
                assert (await page.view())["clusters"][0]["version"] == version
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_the_lab_serves_the_page_while_it_runs():
    class Visitor(Observer):
        wants_page, pace, seen = True, 100_000, None

        def on_page(self, url):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            visit = lambda: opener.open(f"{url}page/view").read().decode()  # noqa: E731
            self.seen = asyncio.get_running_loop().run_in_executor(None, visit)

    plan, _ = build(small(), 0, policy="retrain", learner="numpy")
    run_fleet(plan, observer=(visitor := Visitor()))
    assert f'"rate":{plan.rate}' in visitor.seen.result()

"""From the outbox to receivers on loopback."""

import asyncio
import email
import email.policy
import logging
import threading

import pytest

from driftbus_coordinator.alerts import routes, sender, service
from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.observe import status
from driftbus_coordinator.operations import name
from driftbus_shared import messages as m
from tests.alerts.kit import SECRET, Receiver, Watch
from tests.deploy.servers import driftbus
from tests.links import running, until
from tests.observe.kit import ESCAPES, FLEET, MARKUP
from tests.processes import write_toml

STUCK, MISSING = ("stuck", "a"), ("missing", "b")


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(sender, "BACKOFF", (0.01, 0.08))
    monkeypatch.setattr(sender, "_POLL", 0.01)
    monkeypatch.setattr(service, "INTERVAL", 0.02)


def apprise_url(receiver, options=""):
    return receiver.url.replace("http", "json") + options


def an_alert(text):
    return {"kind": "stuck", "state": "open", "device": "d1", "text": text, "since": 0}


async def test_a_receiver_that_is_down_or_failing_gets_everything_in_order(receiver, caplog):
    caplog.set_level(logging.DEBUG)
    watch = Watch(webhook=receiver.url, apprise=apprise_url(receiver), group_wait="0s")
    watch.script.hello("d1")
    watch.script.shows("d1", STUCK), watch.script.shows("d1")
    problems = lambda: [r["problem"] for r in status.describe(watch.service)["routes"]]  # noqa: E731
    async with running(watch.alerts, wait=False):
        await until(lambda: all(problems()))
        assert problems()[1] == "cannot connect: connection refused"
        assert SECRET not in str(status.describe(watch.service))
        receiver.answer = lambda body: 503
        receiver.start()
        await until(lambda: "503" in problems()[1])
        receiver.answer = lambda body: 200
        await until(lambda: not any(problems()))
        await until(lambda: not watch.queued() and not watch.queued("apprise"))
    assert [body["state"] for body in receiver.bodies if "state" in body] == ["open", "closed"]
    (message,) = [body for body in receiver.bodies if "title" in body]
    assert message["message"] == "d1: a is stuck at one value\nd1: a moves again"
    assert "alerts reach webhook again" in caplog.text and SECRET not in caplog.text


async def test_the_pause_between_attempts_doubles_up_to_a_limit(receiver, monkeypatch):
    pauses, sleep = [], asyncio.sleep

    async def note(seconds):
        pauses.append(seconds)
        await sleep(seconds)

    monkeypatch.setattr(service, "INTERVAL", 1000)
    watch = Watch(webhook=receiver.url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    monkeypatch.setattr(sender.asyncio, "sleep", note)
    async with running(watch.alerts, wait=False), asyncio.timeout(30):
        while len(pauses) < 6:
            await sleep(0.01)
    assert [pause for pause in pauses if pause != 1000][:5] == [0.01, 0.02, 0.04, 0.08, 0.08]


async def test_receivers_that_hang_delay_no_round_no_other_route_and_no_stop(receiver):
    let_go, other = threading.Event(), Receiver().start()
    receiver.answer = lambda body: let_go.wait() and 500
    receiver.start()
    watch = Watch(webhook=[receiver.url, other.url], apprise=apprise_url(receiver), group_wait="0s")
    watch.script.hello("d1"), watch.script.found("d1"), watch.script.shows("d1", STUCK)
    try:
        async with running(watch.alerts, wait=False):
            await until(lambda: receiver.attempts == 2)
            watch.script.round(1, loss=0.1)
            watch.script.shows("d1")
            await until(lambda: len(other.bodies) == 2)
        assert watch.fleet.state.clusters[1].version == 1
        assert len(watch.queued()) == len(watch.queued("apprise")) == 2
    finally:
        let_go.set()
        other.stop()


async def test_a_message_that_is_refused_holds_up_no_other_and_is_kept(receiver):
    receiver.answer = lambda body: 400 if body["kind"] == "stuck" else 200
    watch = Watch(webhook=receiver.start().url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK, MISSING)
    async with running(watch.alerts, wait=False):
        await until(lambda: watch.told() == [("open", "stuck", "d1")])
        receiver.answer = lambda body: 200
        watch.wait(310, "d1")
        await until(lambda: not watch.queued())
    assert [body["kind"] for body in receiver.bodies] == ["missing", "stuck"]


async def test_a_storm_is_one_message(receiver):
    watch = Watch(webhook=receiver.start().url, apprise=apprise_url(receiver))
    names = [f"d{n}" for n in range(40)]
    watch.script.hello(*names)
    watch.wait(10, *names[:20])  # They are last heard at different times.
    async with running(watch.alerts, wait=False):
        watch.wait(620)
        await until(lambda: len(receiver.bodies) >= 2 and not watch.queued("apprise"))
        await until(lambda: not watch.queued())
    storm, message = sorted(receiver.bodies, key=lambda body: "title" in body)
    assert storm["type"] == "storm" and [a["device"] for a in storm["alerts"]] == names
    assert message["title"] == storm["text"] == "[plant] 40 alerts: 40 offline"
    assert message["message"].endswith("And 25 more: see driftbus status.")


async def test_a_text_message_says_what_to_do_where_the_device_is_and_that_it_is_over(receiver):
    page = "http://127.0.0.1:1/fleet/"
    watch = Watch(apprise=apprise_url(receiver.start()), group_wait="0s", page_url=page)
    watch.script.hello("d1"), watch.script.found("d1")
    name.run(watch.service, 1, "winter", alert=False)
    async with running(watch.alerts, wait=False):
        watch.script.shows("d1", STUCK)
        await until(lambda: receiver.bodies)
        watch.script.shows("d1")
        await until(lambda: len(receiver.bodies) == 2)
    opened, closed = receiver.bodies
    assert opened["title"] == "[plant] d1: a is stuck at one value"
    for words in ("in cluster 1 (winter)", "Check the a sensor", f"{page}#finding="):
        assert words in opened["message"]
    assert (closed["title"], closed["type"]) == ("[plant] Resolved: d1: a moves again", "success")


async def test_alertmanager_is_reminded_of_what_is_open(receiver):
    watch = Watch(alertmanager=receiver.start().url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK, MISSING)
    watch.script.send(
        "d1", m.Health, findings=watch.core.findings.open_on(watch.fleet.state.devices["d1"])[:1]
    )
    async with running(watch.alerts, wait=False):
        await until(lambda: len(receiver.bodies) == 2)
        watch.wait(70, "d1")
        await until(lambda: len(receiver.bodies) == 3)
    assert [alert["labels"]["alertname"] for alert in receiver.bodies[2]] == ["DriftbusStuck"]


async def test_text_stays_text_in_html_markdown_and_mail(receiver):
    text, mails = f"{MARKUP} [link](x) {ESCAPES}", []

    async def smtp(reader, writer):
        writer.write(b"220 ready\r\n")
        while line := await reader.readline():
            if line.upper().startswith(b"DATA"):
                writer.write(b"354 go on\r\n")
                mails.append(await reader.readuntil(b"\r\n.\r\n"))
            writer.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")
        writer.close()

    async with await asyncio.start_server(smtp, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        urls = [
            apprise_url(receiver.start(), "?format=html"),
            apprise_url(receiver, "?format=markdown"),
        ]
        urls.append(f"mailto://127.0.0.1:{port}?from=a@plant.invalid&to=b@plant.invalid")
        for route in routes.routes_of(AlertSettings(apprise=urls), MessageText("plant", None)):
            await route.send([an_alert(text)])
    html, markdown = (body["message"] for body in receiver.bodies)
    mail = email.message_from_bytes(mails[0], policy=email.policy.default)
    assert "&lt;img" in html and "<img" not in html and "\x1b" not in html + markdown
    assert "[link](x)" not in markdown and "<img" not in markdown.replace("\\<", "")
    assert [part.get_content_type() for part in mail.walk()] == ["text/plain"]
    assert mail["Subject"].isprintable() and "ERROR forged" in mail["Subject"]


def test_alerts_test_tries_each_route(tmp_path, receiver):
    def run(code, **alerts):
        config = write_toml(tmp_path / "fleet.toml", FLEET | {"alerts": alerts})
        output = driftbus("alerts", "test", "--config", config, code=code).output
        assert SECRET not in output
        return output

    assert "has no route" in run(2)
    assert "route apprise" in run(2, apprise=f"nonsense://{SECRET}")
    output = run(1, webhook=[receiver.start().url, Receiver().url], apprise=apprise_url(receiver))
    assert output.splitlines() == [
        "webhook: delivered",
        "webhook-2: FAILED: cannot connect: connection refused",
        "apprise: delivered",
        "error: 1 of 3 routes failed",
    ]
    assert sorted(body.get("kind", "") for body in receiver.bodies) == ["", "test"]

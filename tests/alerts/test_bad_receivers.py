"""A receiver that fails, refuses or is removed harms no other, and loses nothing of its own."""

import email.utils
import socket
import time

import aiohttp
import pytest

from driftbus_coordinator.core.records import OPEN_ALERTS, OPEN_FINDINGS, OUTBOX, ROUTES
from driftbus_coordinator.observe import status
from driftbus_coordinator.storage.store import Store
from tests.alerts.kit import SECRET, Receiver, Watch
from tests.links import running, until

STUCK, MISSING = ("stuck", "a"), ("missing", "b")


@pytest.fixture
def other():
    other = Receiver()
    yield other
    other.stop()


def routes(watch):
    return {route["route"]: route for route in status.describe(watch.service)["routes"]}


def drained(watch):
    return lambda: not any(route["waiting"] for route in routes(watch).values())


def states(receiver):
    return [(body["state"], body["kind"]) for body in receiver.bodies]


def with_backlog(**alerts):
    """A store in which a finding's opening and closing wait for each route."""
    watch = Watch(**alerts)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK), watch.script.shows("d1")
    return watch.service.coordinator.store


@pytest.mark.parametrize("form", ["{0}/good/bad{1}", "{0}/bad{1} {0}/good{1}"])
async def test_one_target_of_an_apprise_url_fails_alone_and_catches_up(receiver, form):
    receiver.answer = lambda body: 403 if body["topic"] == "bad" else 200
    url = form.format(f"ntfy://127.0.0.1:{receiver.start().port}", "?mode=private&image=no")
    watch = Watch(apprise=url, group_wait="0s")

    def got(topic):
        return [
            body["message"].splitlines()[0] for body in receiver.bodies if body["topic"] == topic
        ]

    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    async with running(watch.alerts, wait=False):
        await until(lambda: receiver.attempts >= 3)
        watch.script.shows("d1")
        await until(lambda: len(got("good")) >= 2)
        assert got("good") == ["d1: a is stuck at one value.", "d1: a moves again."]
        assert sorted(bool(route["problem"]) for route in routes(watch).values()) == [False, True]
        receiver.answer = lambda body: 200
        await until(drained(watch))
    assert len(got("good")) == 2 and got("bad") == ["d1: a is stuck at one value"]


@pytest.mark.parametrize(
    ("route", "most"), [("webhook", 100), ("webhook", 1), ("alertmanager", 100)]
)
async def test_a_storm_that_is_too_large_arrives_in_parts(receiver, route, most):
    def alerts_in(body):
        return body if isinstance(body, list) else body.get("alerts", [body])

    receiver.answer = lambda body: 413 if len(alerts_in(body)) > most else 200
    watch = Watch(**{route: receiver.start().url}, group_wait="0s", offline_after="80s")
    names = [f"d{n}" for n in range(600 if most > 1 else 12)]
    watch.script.hello(*names)
    watch.wait(100)
    async with running(watch.alerts, wait=False):
        await until(lambda: receiver.attempts > 3)
        await until(drained(watch))
    got = [a.get("labels", a)["device"] for body in receiver.bodies for a in alerts_in(body)]
    assert got[: len(names)] == names and (route == "alertmanager" or len(got) == len(names))
    assert routes(watch)[route]["problem"] is None


async def test_one_bad_alert_in_a_storm_holds_back_only_itself(receiver):
    receiver.answer = lambda body: 400 if "'d7'" in str(body) else 200
    watch = Watch(webhook=receiver.start().url, group_wait="0s", offline_after="80s")
    watch.script.hello(*(f"d{n}" for n in range(20)))
    watch.wait(100)
    async with running(watch.alerts, wait=False):
        await until(lambda: watch.told() == [("open", "offline", "d7")])
    assert sum(len(body.get("alerts", [body])) for body in receiver.bodies) == 19
    assert "400" in routes(watch)["webhook"]["problem"]


@pytest.mark.parametrize(("code", "as_date"), [(429, False), (503, True)])
async def test_retry_after_is_obeyed(receiver, code, as_date):
    times = []

    def answer(body):
        times.append(time.monotonic())
        date = email.utils.formatdate(time.time() + 3, usegmt=True)
        receiver.headers = {"Retry-After": date if as_date else "2"}
        return code if len(times) == 1 else 200

    receiver.answer = answer
    watch = Watch(webhook=receiver.start().url)
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    async with running(watch.alerts, wait=False):
        await until(lambda: receiver.bodies)
    assert times[1] - times[0] >= 2


async def test_a_removed_webhook_takes_its_backlog_along(receiver, other):
    watch = Watch(webhook=[receiver.url, other.start().url])
    watch.script.hello("d1"), watch.script.shows("d1", STUCK), watch.script.shows("d1")
    async with running(watch.alerts, wait=False):
        await until(lambda: routes(watch)["webhook-2"]["waiting"] == 0)
    watch = Watch(watch.service.coordinator.store, webhook=other.url)
    assert list(routes(watch)) == ["webhook"] and routes(watch)["webhook"]["waiting"] == 0
    assert states(other) == [("open", "stuck"), ("closed", "stuck")]


async def test_a_backlog_follows_its_webhook_to_another_place_in_the_list(receiver, other):
    store = with_backlog(webhook=receiver.url)
    watch = Watch(store, webhook=[other.start().url, receiver.start().url, receiver.url])
    async with running(watch.alerts, wait=False):
        await until(drained(watch))
    assert states(receiver) == [("open", "stuck"), ("closed", "stuck")] and not other.bodies
    assert SECRET not in str(list(store.db.execute("SELECT * FROM records")))


async def test_a_new_token_keeps_the_backlog_and_another_server_does_not_get_it(receiver, other):
    store = with_backlog(webhook=[Receiver().url, f"{receiver.url}-expired"])
    watch = Watch(store, webhook=[receiver.start().url, other.start().url])
    async with running(watch.alerts, wait=False):
        await until(drained(watch))
    assert states(receiver) == [("open", "stuck"), ("closed", "stuck")] and not other.bodies


async def test_the_backlogs_of_release_0_2_0_are_delivered_once(receiver, other):
    old = Watch(Store(None))
    old.script.hello("d1"), old.script.shows("d1", STUCK)
    ((key, alert),) = old.fleet.records(OPEN_FINDINGS).items()
    old.fleet.put(OPEN_ALERTS, key, {"alert": alert, "muted": False})
    for name in ("webhook", "webhook-2", "apprise"):
        old.fleet.put(ROUTES, name, {"problem": None, "dropped": 3})
    for name in ("webhook-2", "apprise"):
        old.fleet.put(OUTBOX.of_route(name), f"{1:016}", {"about": key, "time": 0, "alert": alert})
    old.service.flush()
    topics = f"ntfy://127.0.0.1:{other.start().port}/x/y?mode=private&image=no"
    urls = {"webhook": [receiver.start().url, other.url], "apprise": topics}
    watch = Watch(old.service.coordinator.store, **urls)
    watch.wait(10, "d1")
    async with running(watch.alerts, wait=False):
        await until(drained(watch))
    watch.wait(10, "d1")
    assert drained(watch)() and receiver.bodies == []
    assert sorted(body.get("topic", "") for body in other.bodies) == ["", "x", "y"]
    assert alert in other.bodies and routes(watch)["webhook-2"]["dropped"] == 3


async def test_failures_to_connect_are_retried_with_the_oldest_aiohttp(receiver, monkeypatch):
    def no_such_host(*args, **options):
        raise socket.gaierror(socket.EAI_NONAME, "not known")

    monkeypatch.delattr(aiohttp, "ClientConnectorDNSError", raising=False)  # New in 3.10.10.
    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    watch = Watch(webhook=[receiver.url, receiver.url.replace("127.0.0.1", "localhost")])
    watch.script.hello("d1"), watch.script.shows("d1", STUCK)
    async with running(watch.alerts, wait=False):
        await until(lambda: all(route["problem"] for route in routes(watch).values()))
        assert [route["problem"] for route in routes(watch).values()] == [
            "cannot connect: connection refused",
            "its host name is not known",
        ]
        receiver.start()
        await until(lambda: receiver.bodies)


async def test_an_unforeseen_error_in_one_route_stops_no_other(receiver, other, monkeypatch):
    request = aiohttp.ClientSession._request

    def failing(session, method, url, **options):
        if url.port == receiver.port:
            raise RuntimeError(str(url))
        return request(session, method, url, **options)

    monkeypatch.setattr(aiohttp.ClientSession, "_request", failing)
    watch = Watch(webhook=[receiver.url, other.start().url])
    watch.script.hello("d1"), watch.script.shows("d1", STUCK), watch.script.shows("d1")
    async with running(watch.alerts, wait=False):
        await until(lambda: len(other.bodies) == 2)
    assert routes(watch)["webhook"]["problem"] == "sending failed (RuntimeError)"

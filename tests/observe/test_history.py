"""What the page is told about the past, and what that costs."""

import asyncio
import gc
import json
import time

import pytest

from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.observe.metrics import Metrics
from driftbus_coordinator.observe.web import history, timelines
from driftbus_coordinator.observe.web.view import PAGE, Query, View
from driftbus_shared import messages as m
from driftbus_shared.sentences import Wording
from tests.observe.kit import Clock, Script, new_service, site


@pytest.fixture
def clock():
    return Clock()


def by_name(view):
    return {device["name"]: device for device in view["devices"]}


def act(script, clock):
    for step in (
        lambda: script.hello("a", "b"),
        lambda: script.found("a"),
        lambda: script.join("b", 1),
        lambda: script.round(1, loss=0.3),
        lambda: script.round(1, loss=0.1),
        lambda: script.drift("b", "loss rose", {"loss": 0.5}),
        lambda: script.found("b", "challenger won"),
        lambda: script.send("a", m.Offline),
    ):
        step()
        clock.now += 10


async def test_a_restart_keeps_the_past(clock):
    service = new_service(clock=clock)
    async with site(service) as web:
        act(Script(service), clock)
        before = await web.view(order="name")
        moves = (await web.view(device="b"))["moves"]
        recent = by_name(await web.view(window=25))["b"]
    a, b = before["devices"]
    assert b["stays"] == [[1000, None], [1020, 1], [1050, None], [1060, 2]]
    assert (b["alarms"], a["absences"]) == ([1050], [[1070, None]])
    assert (recent["stays"], recent["alarms"]) == ([[1050, None], [1060, 2]], [])
    assert [(move["text"], move["figures"]) for move in moves] == [
        ("b started cluster 2, because no known cluster predicts it well", "challenger won"),
        ("b left cluster 1, because its predictions got worse", "loss rose: loss 0.5"),
        ("b joined cluster 1, because the selection test chose it", "selection"),
    ]
    assert before["curves"] == [{"cluster": 1, "points": [[1030, 0.3], [1040, 0.1]]}]

    async with site(new_service(store=service.coordinator.store, clock=clock)) as web:
        after = await web.view(order="name")
    for key in ("start", "moves", "curves"):
        assert after[key] == before[key]
    for key in ("stays", "alarms", "absences"):
        assert [d[key] for d in after["devices"]] == [d[key] for d in before["devices"]]


async def test_a_device_whose_events_have_expired_is_shown_where_it_is(clock):
    service = new_service(clock=clock, keep_events=4)
    act(Script(service), clock)
    async with site(new_service(store=service.coordinator.store, clock=clock)) as web:
        a, b = (await web.view(order="name"))["devices"]
    assert a["stays"] == [[1050, 1]]
    assert b["stays"][-2:] == [[1050, None], [1060, 2]]


async def test_an_unreadable_event_does_not_stop_the_coordinator(clock, caplog):
    service = new_service(clock=clock)
    act(Script(service), clock)
    with service.coordinator.store.writing() as db:
        db.execute("UPDATE events SET event = '{' WHERE type = 'drift'")
    async with site(new_service(store=service.coordinator.store, clock=clock)) as web:
        assert by_name(await web.view())["b"]["stays"][-1][1] == 2
    assert "without some of the stored history" in caplog.text


async def test_moves_that_a_device_did_not_make(clock):
    service = new_service(clock=clock)
    script, fleet = Script(service), service.coordinator.core.fleet
    async with site(service) as web:
        act(script, clock)
        service.tick()
        fleet.remove_cluster(fleet.state.clusters[1], fleet.state.clusters[2])
        fleet.event("merged", cluster=1, into=2, members=["a"], reason=None)
        script.hello("b", boot=2, stream=2)
        view = await web.view(order="name")
    a, b = view["devices"]
    assert (a["stays"][-1], b["stays"][-1]) == ([1080, 2], [1080, None])
    moves = {move["kind"]: move for move in view["moves"]}
    assert (moves["merged"]["cluster"], moves["merged"]["place"]) == (1, 2)
    assert moves["left"]["text"] == "b left cluster 2, because it started afresh, without its state"
    assert [curve["cluster"] for curve in view["curves"]] == [1]


@pytest.mark.parametrize(
    ("move", "place", "text"),
    [
        (lambda s: s.hello("b", boot=2, stream=2), None, "b left cluster 1, because it started af"),
        (lambda s: s.hello("b", boot=2), None, "b left cluster 1, because it was looking"),
        (lambda s: s.join("b", 99), None, "b left cluster 1, because it was looking"),
        (lambda s: s.hello("b", boot=2, cluster=2), 2, "b joined cluster 2"),
        (lambda s: (s.drift("b", ago=80), s.join("b", 2, ago=50)), 2, "b joined cluster 2"),
    ],
)
async def test_a_move_while_the_coordinator_is_down_shows_and_stays(clock, move, place, text):
    script = Script(new_service(clock=clock))
    script.hello("a", "b", "c"), script.found("a"), script.join("b", 1), script.found("c")
    clock.now += 100
    views = []
    for step in (move, lambda _: None):
        script.follow(service := new_service(store=script.service.coordinator.store, clock=clock))
        async with site(service) as web:
            step(script)
            views.append(await web.view())
        clock.now += 100
    for view in views:
        assert view["moves"][0]["text"].startswith(text) and view["moves"][0]["time"] <= 1100
        assert by_name(view)["b"]["stays"][-1] == [view["moves"][0]["time"], place]


async def test_after_a_crash_the_curves_and_the_downtime_are_as_of_its_last_minute(
    clock, monkeypatch
):
    monkeypatch.setattr(history, "FIGURES_INTERVAL", 0.01)
    script = Script(service := new_service(clock=clock))
    async with site(service):
        script.hello("a")
        for clock.now, loss in ((2000, 0.3), (3000, 0.2)):
            script.send("a", m.Heartbeat, loss=loss, rows=900)
        clock.now = 3500
        await asyncio.sleep(0.05)
        service.flush()
        clock.now = 3550
    clock.now = 9000
    async with site(new_service(store=service.coordinator.store, clock=clock)) as web:
        view = await web.view(device="a")
    assert view["downtimes"] == [[3500, 9000]]
    assert view["chosen"]["errors"] == [[2000, 0.3], [3000, 0.2]]


def test_memory_is_bounded_and_a_restless_device_costs_others_nothing(monkeypatch):
    monkeypatch.setattr(timelines, "BUDGET", 2000)
    lines = timelines.Timelines(Wording("binary", "y"))

    def join(name, time):
        lines.follow({"type": "joined", "device": name, "cluster": 1 + time % 3, "time": time})
        lines.follow({"type": ("online", "offline")[time % 2], "device": name, "time": time})

    join("calm", 0)
    for now in range(1, 200):
        for number in range(100):
            join(f"d{number}", now)
    assert sum(len(t.moves) + len(t.absences) for t in lines.devices.values()) <= 2100
    assert len(lines.devices["calm"].moves) == 1
    busy = lines.devices["d0"]
    assert (busy.since, busy.first) == (busy.moves[0].time - 1, 1 + busy.since % 3)
    lines.follow({"type": "forgotten", "device": "d0", "time": 200})
    assert "d0" not in lines.devices


def test_a_long_curve_keeps_its_shape_and_its_recent_detail(clock):
    past = history.History(new_service(clock=clock).coordinator, clock)
    for second in range(20_000):
        clock.now = second
        past.note(Effects(losses=[(1, second, second / 20_000)]))
    points = past.losses[1]
    assert len(points) <= history.POINTS
    assert all(loss == pytest.approx(time / 20_000) for time, loss in points)
    assert points[0][0] < 2000 and points[-20][0] > 19_960

    past.note(Effects(losses=[(id, 0, 0.1) for id in range(2, 100)]))
    past.note(Effects(events=[{"type": "pruned", "cluster": n, "time": 0} for n in range(2, 100)]))
    assert len(past.losses) == 1 + history.DEAD_KEPT


async def test_a_poll_of_ten_thousand_devices_leaves_the_loop_to_the_rounds():
    service = new_service()
    past = history.History(service.coordinator, service.clock)
    service.coordinator.listeners.append(past.note)
    Script(service).hello(*(f"meter-{n}" for n in range(10_000)))
    view, pauses = View(service, past, Metrics(service), None), []
    gc.collect()
    gc.freeze()
    try:
        poll = asyncio.create_task(view.render(Query(page=1)))
        while not poll.done():
            began = time.thread_time()
            await asyncio.sleep(0)
            pauses.append(time.thread_time() - began)
    finally:
        gc.unfreeze()
    answer = json.loads(poll.result())
    assert (answer["matched"], len(answer["devices"])) == (10_000, PAGE)
    assert answer["devices"][0]["name"] == f"meter-{PAGE}"
    assert max(pauses) < sum(pauses) / 3

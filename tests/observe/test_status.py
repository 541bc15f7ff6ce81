import json
import logging
import re
import urllib.request

import click

from driftbus_coordinator.observe import log_lines, status, status_text
from driftbus_shared import messages as m
from driftbus_shared.sentences import Wording, time_text
from driftbus_shared.spec import FleetSpec
from tests.deploy.servers import driftbus
from tests.guarded.shared_kit import SharingFleet
from tests.observe.kit import ESCAPES, FLEET, Devices, Script, new_service
from tests.processes import Processes, write_toml


def table(service, everyone=False):
    lines = status_text.lines(json.loads(json.dumps(status.describe(service))), everyone)
    return [" ".join(click.unstyle(line).split()) for line in lines]


async def test_status_of_a_running_coordinator_and_of_none(tmp_path, broker):
    config = write_toml(tmp_path / "fleet.toml", FLEET | {"broker": {"url": broker.url}})
    assert "no coordinator is running" in driftbus("status", "--config", config, code=1).output
    devices = Devices(broker.url, "a")
    member = devices.connections["a"].agent.membership
    with Processes(tmp_path) as processes:
        serve = processes.serve(config)
        url = serve.wait_for(r"the live page is at (\S+)")[1]
        async with devices.running():
            await devices.learn_until(lambda: member.base and member.base.version >= 5)
            answer = json.loads(driftbus("status", "--json", "--config", config).output)
            text = driftbus("status", "--config", config).output
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"{url}healthz").read() == b"ok\n"
        assert serve.stop() == 0
    assert "no coordinator is running" in driftbus("status", "--config", config, code=1).output

    assert answer.keys() >= {
        *[
            "format",
            "fleet",
            "task",
            "policy",
            "time",
            "broker",
            "states",
            "refused",
            "clusters",
            "devices",
        ]
    }
    assert answer["broker"] == {"connected": True, "problem": None}
    (cluster,), (device,) = answer["clusters"], answer["devices"]
    assert " ".join(cluster).startswith("id version loss samples") and "members" in cluster
    assert " ".join(device).startswith("name state cluster loss rows rejected last_contact")
    assert cluster["members"] == ["a"] and cluster["version"] >= 5 and cluster["loss"] < 0.5
    assert re.search(r"^a +member +1 ", text, re.MULTILINE)
    assert serve.log.count("aggregation") == 1 and "founded device=a cluster=1" in serve.log
    assert int(re.search(r"rounds count=(\d+)", serve.log)[1]) >= 5


def test_the_table():
    service = new_service(clock=lambda: 1000.0)
    script = Script(service)
    assert "Devices: none has connected yet" in table(service)
    script.hello("d10", "d2", "d3")
    script.found("d10")
    script.join("d2", 1)
    script.round(1, loss=0.125)
    script.send("d2", m.Heartbeat, cluster=1, version=1, rows=12_000, rejected=7, loss=0.25)
    script.send("d10", m.Offline)
    script.send("nobody", m.Heartbeat)
    service.clock = lambda: 1200.0
    assert table(service)[1:] == [
        "Broker: UNREACHABLE: not connected to the broker yet",
        "Devices: 1 offline, 1 member, 1 adapting",
        "Findings: 0 open",
        "Working? It is too early to compare this week with the last.",
        "No finding has a verdict yet.",
        "Refused: 1 stranger",
        "",
        "1 of 3 devices needs attention.",
        f"d10: the device is offline (since {time_text(1000)})",
        "Check the power and the network.",
        "Not judged yet (too few rows so far): a, b, y on d2, d3, d10.",
        "",
        "cluster version loss samples online name members",
        "1 1 0.1250 300 1/2 - d2 d10",
        "",
        "device state cluster loss week vs last label rows rejected last contact release notes",
        "d2 member 1 0.2500 - - 12,000 7 3 min ago 0.3.0",
        "d3 adapting - - - - 0 0 3 min ago 0.3.0",
        "d10 offline 1 - - - 0 0 3 min ago 0.3.0",
    ]


def test_a_shared_model_is_named_with_its_labels():
    service, sharing = new_service(), SharingFleet(cluster=0)
    sharing.give(10)
    service.coordinator.core.fleet.set_shared(0, sharing.solved(0))
    assert "Shared model: from 40 labels of the whole fleet" in table(service)
    script = Script(service)
    script.hello("d1")
    script.found("d1")
    assert "Shared model: cluster 1 from 40 labels" in table(service)


def test_a_large_fleet_is_cut_to_those_that_need_a_look():
    service = new_service(spec=FleetSpec(**FLEET | {"policy": {"name": "local"}}))
    script = Script(service)
    script.hello(*(f"d{n}" for n in range(200)))
    script.send("d98", m.Heartbeat, loss=0.9, rows=900)
    script.send("d99", m.Offline)
    *lines, note = table(service)
    assert [line.split()[:2] for line in lines if re.match(r"d9\d ", line)] == [
        ["d98", "alone"],
        ["d99", "offline"],
    ]
    assert note.startswith("50 of 200 devices") and "--all" in note
    assert sum(bool(re.match(r"d\d+ ", line)) for line in table(service, everyone=True)) == 200


def test_the_log_has_a_line_for_each_event_that_matters(caplog):
    caplog.set_level(logging.INFO, log_lines.__name__)
    service, lines = new_service(clock=lambda: 0.0), log_lines.LogLines(Wording("binary", "y"))
    service.coordinator.listeners.append(lines.note)
    script = Script(service)
    script.hello(*(f"d{n}" for n in range(150)))
    script.found("d0")
    for _ in range(30):
        script.round(1, loss=0.1)
    script.drift("d0", ESCAPES, {"own loss": 0.5, ESCAPES: 1})
    lines.summarise()
    lines.summarise()
    escaped = r'"\u001b[2J\nERROR forged\u009b\u202e"'
    lines = caplog.messages[log_lines.PRESENCE_LINES - 1 :]
    assert lines[1].startswith("d0 started cluster 1, because the fleet had no cluster yet [")
    assert all(line.isprintable() for line in lines)
    assert [line.removesuffix("]").rpartition(" [")[2] for line in lines] == [
        "online device=d99",
        'founded device=d0 cluster=1 index=99 test="first cluster"',
        "aggregation cluster=1 version=1",
        f'drift device=d0 cluster=1 index=150 test={escaped} "own loss"=0.5 {escaped}=1',
        "rounds count=30 clusters=1 slowest=0.000s",
        "presence online=50 offline=0, beyond the 100 logged",
    ]

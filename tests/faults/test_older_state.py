"""A device whose state is set back, by a crash or by an old image of its disk."""

import logging
import math
import shutil
import time

import numpy as np
import pytest

from driftbus_lab.broker import private_broker
from driftbus_shared import messages as m
from tests.device.kit import HEADER, agent_toml, append, rows
from tests.faults.live import LiveFleet
from tests.processes import Processes, wait_until
from tests.protocol.kit import Hub, Wire, make_spec, read


class Device:
    """One agent on a hub, which gets ten samples a second through its monitor."""

    def __init__(self):
        self.wire = Wire(Hub(make_spec(policy={"name": "global"})))
        self.rng = np.random.default_rng(0)
        self.start()

    def start(self, checkpoint=None):
        self.agent = self.wire.start("a", checkpoint)

    def feed(self, count, blank=False):
        for _ in range(count):
            a, b = self.rng.normal(size=2).tolist()
            self.agent.learn(self.agent.observe([a, math.nan if blank else b]), float(a > 0))
            self.wire.feed(1, "nobody")

    def counted(self):
        return sum(last + 1 - first for first, last in self.wire.contributions("a"))

    def findings(self):
        events = self.wire.hub.events("finding")
        return [event["state"] for event in events if event["kind"] == "missing"]


def test_new_work_counts_on_an_image_taken_4000_rows_earlier(caplog):
    device = Device()
    device.feed(300)
    image = device.agent.checkpoint()
    device.feed(4000)
    before = device.counted()
    with caplog.at_level(logging.WARNING):
        device.start(image)
        device.feed(500)
    assert 400 <= device.counted() - before <= 500
    assert "older than the coordinator's record" in caplog.text
    (event,) = device.wire.hub.events("rewound")
    assert event["index"] == pytest.approx(300, abs=2) and event["reached"] > 4100
    assert len(device.wire.hub.events("joined", "founded")) == 1


def test_samples_that_are_read_again_do_not_count_and_those_after_them_do():
    device = Device()
    device.feed(300)
    image = device.agent.checkpoint()
    device.feed(900)
    before = len(device.wire.contributions("a"))
    device.start(image)
    device.agent.rewinder.rereading = True
    device.feed(300)
    assert len(device.wire.contributions("a")) == before
    device.agent.rewinder.catch_up(device.agent.rows)
    device.feed(250)
    new = device.wire.contributions("a")[before:]
    assert len(new) == 2 and new[0][0] >= 600


def test_a_crash_after_a_rewind_lets_nothing_count_twice():
    device = Device()
    device.feed(300)
    image = device.agent.checkpoint()
    device.feed(900)
    device.start(image)
    device.feed(350)
    before = device.counted()
    device.start(image)
    device.agent.rewinder.rereading = True
    device.feed(350)
    assert device.counted() == before


def test_a_restart_from_the_newest_state_is_no_rewind():
    device = Device()
    device.feed(500)
    device.start(device.agent.checkpoint())
    device.feed(300)
    assert not device.wire.hub.events("rewound")


@pytest.mark.parametrize("open_in_image", [False, True])
def test_its_findings_are_heard_though_one_like_them_has_closed(open_in_image):
    device = Device()
    device.feed(400)
    device.feed(100 * open_in_image, blank=True)
    image = device.agent.checkpoint()
    device.feed(100, blank=True)
    device.feed(600)
    assert device.findings() == ["open", "closed"]
    device.start(image)
    device.feed(100, blank=True)
    assert device.findings() == ["open", "closed", "open"]


def test_its_finding_is_heard_though_the_coordinator_has_an_older_count_too():
    device = Device()
    device.feed(400)
    device.feed(100, blank=True)
    image = device.agent.checkpoint()
    device.feed(100)
    assert device.findings() == ["open", "closed"]
    record = device.wire.hub.state.devices["a"]
    record.rows = record.spent = 400
    device.start(image)
    device.feed(100, blank=True)
    assert device.findings() == ["open", "closed", "open"]


def test_a_finding_that_the_image_had_yet_to_report_is_not_told_again():
    device = Device()
    device.feed(400)
    device.wire.offline.add("a")
    device.feed(100, blank=True)
    device.feed(100)
    image = device.agent.checkpoint()
    device.wire.connect("a")
    device.feed(600)
    device.wire.hold = lambda publication: publication.topic.endswith("/health")
    device.start(image)
    device.feed(50)
    device.wire.release()
    device.feed(200)
    assert device.findings() == ["open", "closed"] and device.wire.hub.events("rewound")


def test_a_repeated_or_outdated_rewind_lets_nothing_count_twice():
    hub = Hub()
    (a,) = hub.cluster_of("a")
    a.hello(rewind=m.Rewind(index=0, spent=100))
    rewind, a.index = a.last, 0
    hub.play_round({a: 1.0})
    assert read(hub.receive(rewind), m.Assignment)[0].spent == 100
    assert read(a.hello(rewind=m.Rewind(index=0, spent=50)), m.Assignment)[0].spent == 100


def test_a_waiting_update_from_before_the_restore_does_not_undo_the_rewind():
    hub = Hub()
    a, b = hub.cluster_of("a", "b")
    a.request(), a.update(1.0)
    a.boot, a.seq = 2, 0
    a.hello(cluster=1), a.hello(cluster=1, rewind=m.Rewind(index=20, spent=100))
    b.update(1.0), hub.wait(10)
    assert hub.state.devices["a"].spent == 20


def test_a_restored_disk_with_a_followed_file_counts_its_new_rows_and_no_others(tmp_path):
    disk, image = tmp_path / "disk", tmp_path / "image"
    disk.mkdir()
    with private_broker() as broker, Processes(tmp_path) as processes:
        fleet = LiveFleet(tmp_path, broker, processes)
        fleet.serve()
        follow, output = {"kind": "follow", "path": "d1.csv"}, {"answers": "-"}
        config = agent_toml(disk, follow, broker=broker.url, spec=None, output=output)
        (disk / "d1.csv").write_text(HEADER)

        def counted():
            return [part for e in fleet.events("aggregation") for part in e["contributions"]]

        def write_until_counted(agent, index, known=0):
            def done():
                time.sleep(0.1)
                append(disk / "d1.csv", rows(25, seed=len(agent.lines)))
                return any(part["last"] >= index for part in counted()[known:])

            wait_until(done, f"sample {index} to count")

        agent = processes.agent(config)
        write_until_counted(agent, 100)
        agent.stop()
        append(disk / "d1.csv", rows(300))
        backlog = len((disk / "d1.csv").read_text().splitlines()) - 1
        shutil.copytree(disk, image)
        append(disk / "d1.csv", rows(1500))
        write_until_counted(agent := processes.agent(config), 2000)
        agent.stop()
        shutil.rmtree(disk)
        shutil.copytree(image, disk)
        agent = processes.agent(config)
        wait_until(lambda: len(agent.lines) >= 300, "the rows that had waited")
        known = len(counted())
        write_until_counted(agent, 0, known)
        assert backlog <= counted()[known]["first"] < 1800
        agent.wait_for("older than the coordinator's record")
        fleet.coordinator.wait_for("d1 went back to an older state")

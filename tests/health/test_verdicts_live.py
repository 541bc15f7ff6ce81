"""Verdicts from the command line, through a real coordinator and broker, to real agents."""

import json

import numpy as np
import pytest

from tests.deploy.servers import driftbus
from tests.device.kit import SPEC, agent_toml, append
from tests.health.kit import COLUMNS, START, pump
from tests.processes import Processes, wait_until, write_toml

FLOW, POWER = 58.0, 29.0
"""Two standard deviations of each."""


class Site:
    """Each device has had 1,500 healthy rows. They are a minute apart, so no pause of the test
    is a stopped input."""

    def __init__(self, folder, broker, processes, *names):
        fleet = {"fleet": "plant", "data": {"features": COLUMNS, "time": "time"}}
        fleet |= {"rounds": SPEC["rounds"]}
        fleet |= {"broker": {"url": broker.url}, "web": {"enabled": False}}
        self._folder, self._processes = folder, processes
        self._config = write_toml(folder / "fleet.toml", fleet)
        self._tables = {name: pump(seed, 8000) for seed, name in enumerate(names)}
        self._rows, self.agents = dict.fromkeys(names, 0), {}
        self.serve()
        for name in names:
            (folder / f"{name}.csv").write_text(",".join(["time", *COLUMNS]) + "\n")
            source = {"kind": "follow", "path": f"{name}.csv"}
            agent_toml(folder, source, device=name, broker=broker.url, spec=None, output={})
            self.start(name)
        for name in names:
            self.feed(name, 1500)

    def serve(self):
        self.server = self._processes.serve(self._config)
        wait_until(lambda: self.server.log and (self._folder / "state/control.sock").exists())

    def start(self, name):
        self.agents[name] = self._processes.agent(self._folder / f"{name}.toml")

    def run(self, *arguments):
        return driftbus(*arguments, "--config", self._config).output

    def feed(self, name, count, flow=0.0, power=0.0):
        """Returns when the device has said that it has read them."""
        rows = self._tables[name][self._rows[name] :][:count] + np.array([0, 0, flow, power])
        times = START + 60 * (self._rows[name] + np.arange(count))
        rows = np.column_stack([times, rows])
        lines = (",".join(map(str, row)) + "\n" for row in rows.round(3).tolist())
        append(self._folder / f"{name}.csv", "".join(lines))
        self._rows[name] += count
        wait_until(lambda: self._read(name) == self._rows[name], f"{name} to read its rows")

    def _read(self, name):
        devices = json.loads(self.run("status", "--json"))["devices"]
        return next((one["rows"] for one in devices if one["name"] == name), None)

    def findings(self, count):
        """All that there are, once there are so many."""

        def listed():
            found = list(map(json.loads, self.run("findings", "--json").splitlines()))
            return len(found) >= count and found

        return wait_until(listed, f"{count} findings")

    def summary(self, count):
        return [(f["state"], f["device"], f["column"], f["trend"]) for f in self.findings(count)]


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes


def test_after_replaced_a_lasting_offset_is_quiet_and_a_later_fault_is_found(
    tmp_path, broker, processes
):
    site = Site(tmp_path, broker, processes, "a")
    site.feed("a", 400, flow=FLOW)
    (finding,) = site.findings(1)
    assert site.agents["a"].stop() == 0
    site.run("verdict", finding["finding"], "replaced")
    assert site.summary(1) == [("closed", "a", "flow", "higher")]
    assert site.server.stop() == 0
    site.serve(), site.start("a")
    site.agents["a"].wait_for("finding over")
    site.feed("a", 3000, flow=FLOW)
    site.feed("a", 400, flow=3 * FLOW)
    assert site.summary(2) == [("closed", "a", "flow", "higher"), ("open", "a", "flow", "higher")]
    assert site.findings(2)[1]["since_index"] >= 4850


def test_after_normal_the_same_on_another_device_is_no_finding_and_a_different_fault_is(
    tmp_path, broker, processes
):
    site = Site(tmp_path, broker, processes, "a", "b")
    site.feed("a", 400, flow=FLOW)
    site.run("verdict", site.findings(1)[0]["finding"], "normal")
    site.feed("b", 1000, flow=FLOW), site.feed("b", 600)
    site.feed("b", 400, power=POWER)
    assert site.summary(2) == [("closed", "a", "flow", "higher"), ("open", "b", "power", "higher")]
    notes = map(json.loads, site.run("findings", "--notes", "--json").splitlines())
    assert ("b", "flow") in [(note["device"], note["column"]) for note in notes]

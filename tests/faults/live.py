"""A coordinator as a process, with agents as processes or inside the test."""

import json
import time

from click.testing import CliRunner

from driftbus_coordinator.cli import main
from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.storage.store import open_store
from tests.device.kit import HEADER, agent_toml, fleet_toml, rows
from tests.processes import wait_until


class LiveFleet:
    """Each device reads a long file at 200 samples a second, and asks for a round after 100."""

    def __init__(self, folder, broker, processes, **tables):
        self.folder, self.broker, self.processes = folder, broker, processes
        self.config = fleet_toml(folder, broker.url, **{"policy": {"name": "global"}} | tables)
        self.agents = {}

    def serve(self, **options):
        self.coordinator = self.processes.serve(self.config, **options)
        self.coordinator.wait_for("serving fleet")
        return self.coordinator

    def start(self, device):
        if not (samples := self.folder / f"{device}.csv").exists():
            samples.write_text(HEADER + rows(60_000, seed=len(self.agents)))
        config = agent_toml(
            self.folder,
            {"kind": "file", "path": samples.name, "rate": 200},
            device=device,
            broker=self.broker.url,
            spec=None,
            output={"answers": "-"},
            checkpoint={"interval": 0.5, "daily_mib": 1e9},
        )
        self.agents[device] = self.processes.agent(config)
        return self.agents[device]

    def command(self, *arguments, code=0):
        arguments = [*map(str, arguments), "--config", str(self.config)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    def store(self):
        return open_store(CoordinatorSettings(state_dir=self.folder / "state"))

    def events(self, kind):
        with self.store() as store:
            return [event for event in store.events() if event["type"] == kind]

    def answer(self, device):
        """The device's latest."""
        return json.loads(wait_until(lambda: self.agents[device].lines, "an answer")[-1])

    def await_round(self, *devices):
        """Wait for a new version with work from all of these, and return the seconds it took."""
        start, known = time.monotonic(), len(self.events("aggregation"))

        def made():
            time.sleep(0.05)
            for event in self.events("aggregation")[known:]:
                if {part["device"] for part in event["contributions"]} >= set(devices):
                    return True
            return False

        wait_until(made, f"a round with {devices}")
        return time.monotonic() - start

    def keep_predicting(self, *devices):
        for agent in (self.agents[device] for device in devices):
            wanted = len(agent.lines) + 100
            wait_until(lambda a=agent, n=wanted: len(a.lines) >= n, f"{agent.name} to predict")

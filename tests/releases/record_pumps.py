"""The part of a release's record that needs a regression fleet: findings, history, late labels."""

import json

import numpy as np

from driftbus_agent import Device
from driftbus_coordinator.alerts import handling
from driftbus_coordinator.core.records import NAMES, OPEN_FINDINGS
from driftbus_coordinator.storage.backup import keep_copy
from driftbus_lab.fleet.memory import MemoryFleet
from driftbus_lab.plan import Plan
from driftbus_shared.bundle import Bundle
from tests.health.kit import COLUMNS, pump, spec, stream
from tests.processes import write_toml

LABELLED, WAITING = 700, 40


class RecordingFleet(MemoryFleet):
    def __init__(self, plan):
        self.published, self.has_lost_one = [], False
        super().__init__(plan)

    def publish(self, sender, publication):
        """The first invitation is lost, so that a reminder and its answer are recorded too."""
        lost = publication.topic.endswith("/invitation") and not self.has_lost_one
        self.published.append(publication)
        self.has_lost_one |= lost
        if not lost:
            super().publish(sender, publication)


def readings(row):
    return dict(zip(COLUMNS[:3], row[:3].tolist(), strict=True))


def play(pumps):
    """One pump's sensor dies, another pump starts late, and the operator has had their say."""
    tables = [pump(seed, 1500) for seed in range(5)]
    tables[0][1300:, 2] = np.nan
    streams = {f"d{n}": stream(table)._replace(time=None) for n, table in enumerate(tables)}
    run = RecordingFleet(Plan(pumps, streams, rate=1.0, learner="numpy"))
    run.stopped.add("d4")
    for step in range(1500):
        if step == 1000:
            run.stopped.clear()
        run.step()
    fleet = run.simulation.coordinator.core.fleet
    (number,) = fleet.records(OPEN_FINDINGS)
    finding = handling.open_finding(fleet, int(number))
    handling.acknowledge(fleet, finding, "a new sensor is ordered", undo=False)
    handling.mute(fleet, handling.scope_of(finding), 10**10, None)
    run.simulation.coordinator.core.findings.judge(int(number), "fault", "a broken cable")
    fleet.put(NAMES, "1", {"name": "clean water", "alert": False})
    run.flush_coordinator()
    return run


def record_device(folder):
    """It stops with labels still to come, most of whose samples are on disk."""
    values = {"format": 1, "fleet": "plant", "device": "d9", "state_dir": "device"}
    values |= {"spec": "fleet.toml", "learner": {"name": "numpy"}, "labels": {"pending": 8}}
    with Device(write_toml(folder / "agent.toml", values)) as device:
        for index, row in enumerate(pump(9, LABELLED + WAITING)):
            device.answer(readings(row), index)
            if index < LABELLED:
                device.label(index, row[3])


def record_pumps(folder):
    """Gives all that was published."""
    (folder / "server").mkdir(parents=True)
    pumps = spec("guarded", history={})
    settings = {"format": 1, "coordinator": {"state_dir": "server"}}
    write_toml(folder / "fleet.toml", pumps.model_dump(mode="json", exclude_none=True) | settings)
    run = play(pumps)
    store = run.simulation.store
    keep_copy(store.db, folder / "server", "copy").rename(folder / "server/driftbus.sqlite")
    records = run.simulation.coordinator.core.fleet.state.records
    counts = {kind: len(found) for kind, found in sorted(records.items()) if found}
    (folder / "records.json").write_text(json.dumps(counts, indent=2) + "\n")
    store.close()
    record_device(folder)
    account = {"username": "plant.d9", "password": "of no broker", "ca": ""}
    bundle = Bundle(format=1, device="d9", url="mqtts://localhost", spec=pumps, **account)
    (folder / "bundle.json").write_bytes(bundle.to_bytes())
    return run.published

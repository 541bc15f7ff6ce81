"""Write down what this release stores and sends: `python -m tests.releases.record FOLDER`.

Every later release must read the result, so a folder is never changed once it is released.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from driftbus_agent.storage.checkpoint_file import Saved, pack
from driftbus_agent.storage.spec_file import spec_bytes
from driftbus_coordinator.export.model_file import write_model
from driftbus_lab.trial import Trial
from driftbus_shared import codec
from driftbus_shared import messages as m
from tests.processes import write_toml
from tests.protocol.kit import TOPICS, Hub, Puppet, Wire, make_spec
from tests.releases.record_meters import REBUILT, record_meters
from tests.releases.record_pumps import record_pumps
from tests.small_scenario import small, write_small


class RecordingHub(Hub):
    """Keeps what devices say, too."""

    def receive(self, publication):
        self.heard = [*getattr(self, "heard", []), publication]
        return super().receive(publication)


def play(hub):
    """Two devices, one of which drifts, and a puppet for the rarer messages."""
    wire = Wire(hub, "d1", "d2")
    wire.feed(600)
    wire.feed(700, "d2", rule=lambda x: x[0] < x[1])
    puppet = Puppet(hub, "d3")
    puppet.join(1)
    puppet.abstain()
    puppet.update(0.0, base=0)
    puppet.send(m.Heartbeat, cluster=1, version=0, catalog=0, offered=1)
    puppet.update(float("nan"))
    puppet.send(m.Offline)
    hub.core.evidence.ask("d1", finding=1, fetch=1, start=0)
    wire.carry()
    return wire.agents["d2"]


def write_messages(folder, publications):
    folder.mkdir()
    topics = {}
    for topic, payload, *_ in publications:
        if payload and "/events/" not in topic:
            name = f"{codec.kind_on(TOPICS, topic).kind}.msgpack"
            if len(payload) > len(topics.get(name, ("", b""))[1]):  # The longest has most fields.
                topics[name] = topic, payload
    for name, (_, payload) in topics.items():
        (folder / name).write_bytes(payload)
    return {name: topic for name, (topic, _) in sorted(topics.items())}


def record(folder):
    for part in ("server", "device"):
        (folder / part).mkdir(parents=True)
    spec = make_spec(policy={"name": "guarded"}, model={"hidden": [4]})
    hub = RecordingHub(spec, folder / "server/driftbus.sqlite", keep_versions=4)
    agent = play(hub)

    settings = {"format": 1, "coordinator": {"state_dir": "server"}}
    write_toml(folder / "fleet.toml", spec.model_dump(mode="json", exclude_none=True) | settings)
    device = {"format": 1, "fleet": "plant", "device": "d2", "state_dir": "device"}
    write_toml(folder / "agent.toml", device | {"broker": {}, "input": {"kind": "stdin"}})
    saved = Saved(fleet="plant", device="d2", core=agent.checkpoint())
    (folder / "device/checkpoint").write_bytes(pack(saved))
    (folder / "device/spec.json").write_bytes(spec_bytes(spec))
    write_model(folder / "model.safetensors", spec, hub.state.clusters[2].model)

    published = [*hub.heard, *hub.published, *record_pumps(folder / "pumps")]
    expected = {
        "topics": write_messages(folder / "messages", published),
        "epoch": hub.state.epoch,
        "versions": {id: cluster.version for id, cluster in hub.state.clusters.items()},
        "members": {name: device.cluster for name, device in hub.state.devices.items()},
        "events": len(hub.store.events()),
        "history": len(hub.store.history()),
        "rows": agent.rows,
    }
    hub.store.close()
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")

    changes = {"samples": 600, "schedule": {"devices": {"d1": [[0, "A"], [200, "B"]]}}}
    write_small(folder, "scenario", **changes)
    with tempfile.TemporaryDirectory() as scratch:
        Trial(small(**changes)).run().write(Path(scratch))
        shutil.copytree(scratch, folder / "run", ignore=REBUILT)
    record_meters(folder / "meters")


if __name__ == "__main__":
    record(Path(sys.argv[1]))

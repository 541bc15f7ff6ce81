"""Thirty devices with eight labels each, in real processes over Mosquitto."""

import json
import subprocess
import sys
import time

import numpy as np

from driftbus_lab.compare import alone
from driftbus_lab.plan import Plan, Stream
from driftbus_shared.spec import FleetSpec
from tests.device.kit import agent_toml, fleet_toml
from tests.processes import wait_until

DATA = {"features": ["a", "b"], "target": "y", "task": "regression"}
LABELS, ASKED = 8, 20

DEVICES = """
import json, sys
from driftbus_agent import Device

rows = json.load(open(sys.argv[1]))
devices = {path: Device(path) for path in rows}
for path, device in devices.items():
    for a, b, y in rows[path]["labelled"]:
        device.label(device.answer({"a": a, "b": b}).id, y)
while sys.stdin.readline():
    asked = {d: [{"a": a, "b": b} for a, b in rows[path]["asked"]] for path, d in devices.items()}
    answers = [list(map(device.predict_one, xs)) for device, xs in asked.items()]
    print(json.dumps(answers), flush=True)
"""


def curve(device):
    rng = np.random.default_rng(device)
    x = rng.uniform([0, 100], [10, 300], (LABELS + ASKED, 2))
    y = 5 * np.sin(x[:, 0] / 2) + ((x[:, 1] - 200) / 40) ** 2 + rng.normal(0, 0.1, len(x))
    return x, y


def test_the_fleet_errs_under_half_as_much_as_each_device_alone(tmp_path, mosquitto, processes):
    curves = [curve(device) for device in range(30)]
    truth = np.array([y[LABELS:] for _, y in curves])
    known = np.arange(LABELS + ASKED) < LABELS
    streams = {f"d{n}": Stream(x, np.where(known, y, np.nan)) for n, (x, y) in enumerate(curves)}
    traces = alone(Plan(FleetSpec(fleet="plant", data=DATA), streams, learner="numpy"))
    error_alone = abs([trace.prediction[LABELS:] for trace in traces.values()] - truth).mean()

    processes.serve(fleet_toml(tmp_path, mosquitto.url, data=DATA, policy={}, rounds={}))
    hosts = []
    for host in range(3):
        rows = {
            str(agent_toml(tmp_path, device=f"d{n}", broker=mosquitto.url, spec=None)): {
                "labelled": np.column_stack(curves[n])[:LABELS].tolist(),
                "asked": curves[n][0][LABELS:].tolist(),
            }
            for n in range(10 * host, 10 * host + 10)
        }
        (path := tmp_path / f"host{host}.json").write_text(json.dumps(rows))
        command = sys.executable, "-c", DEVICES, path
        hosts.append(processes.start(f"host{host}", *command, stdin=subprocess.PIPE))

    def error():
        time.sleep(0.5)
        count = len(hosts[0].lines)
        for host in hosts:
            host.popen.stdin.write(b"\n")
            host.popen.stdin.flush()
        wait_until(lambda: all(len(host.lines) > count for host in hosts), "the devices' answers")
        return abs(np.vstack([json.loads(host.lines[-1]) for host in hosts]) - truth).mean()

    wait_until(lambda: error() < error_alone / 2, f"an error under half of {error_alone:.3g}")
    print(error(), error_alone)

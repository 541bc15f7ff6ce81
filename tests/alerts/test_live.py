"""A stuck sensor, from a real agent through a real coordinator to a webhook and Alertmanager."""

from tests.alerts.kit import Alertmanager
from tests.deploy.servers import driftbus
from tests.device.kit import HEADER, agent_toml, append, fleet_toml, rows, samples
from tests.processes import Processes, wait_until


def test_a_stuck_sensor_arrives_and_resolves_despite_an_outage_and_a_kill(
    tmp_path, broker, receiver
):
    manager = Alertmanager(tmp_path, receiver.url)
    alerts = {"webhook": receiver.url, "alertmanager": manager.url, "kinds": ["stuck"]}
    config = fleet_toml(tmp_path, broker.url, alerts=alerts)
    readings = tmp_path / "d1.csv"
    readings.write_text(HEADER + rows(600))
    source = {"kind": "follow", "path": readings.name}

    def events():
        return [body for body in receiver.bodies if body.get("type") == "finding"]

    def passed_on(status):
        return [
            a for body in receiver.bodies for a in body.get("alerts", ()) if a["status"] == status
        ]

    with Processes(tmp_path) as processes:
        first = processes.serve(config)
        processes.agent(agent_toml(tmp_path, source, broker=broker.url))
        append(readings, "".join(f"123.4,{b},{label}\n" for _, b, label in samples(300, seed=1)))
        first.wait_for("alerts for webhook wait"), first.wait_for("alerts for alertmanager wait")
        first.kill()

        receiver.start()
        processes.start("alertmanager", *manager.command)
        second = processes.serve(config)
        (opened,) = wait_until(events, "the webhook")
        assert [opened[key] for key in ("state", "device", "kind", "column")] == [
            "open",
            "d1",
            "stuck",
            "a",
        ]
        (alert,) = wait_until(lambda: passed_on("firing"), "Alertmanager")
        assert alert["labels"].items() >= {"device": "d1", "column": "a", "fleet": "plant"}.items()
        assert alert["annotations"]["summary"] == "d1: a is stuck at one value"
        assert len(manager.firing()) == 1

        append(readings, rows(300, seed=2))
        wait_until(lambda: len(events()) == 2 and passed_on("resolved"), "the closing messages")
        assert (events()[1]["finding"], events()[1]["state"]) == (opened["finding"], "closed")
        assert manager.firing() == []
        assert driftbus("alerts", "test", "--config", config).output.count("delivered") == 2
        assert manager.firing()[0]["labels"]["alertname"] == "DriftbusTest"
        assert second.stop() == 0
    assert receiver.url not in first.log + second.log

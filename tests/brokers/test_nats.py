import contextlib
import time

from tests.brokers.company import CompanyFleet
from tests.brokers.nats import NatsCluster
from tests.deploy.test_doctor import doctor
from tests.processes import wait_until


def test_rounds_resume_after_a_node_is_killed(tmp_path, processes):
    cluster = NatsCluster(tmp_path, processes)
    first = {"plant.coordinator": 0, "plant.device.a": 0, "plant.device.b": 1, "plant.device.c": 2}
    fleet = CompanyFleet(
        tmp_path, processes, lambda name: {"url": cluster.urls_from(first.get(name, 0))}
    )

    def passes():  # A new cluster drops connections while it elects its leaders.
        with contextlib.suppress(AssertionError):
            return "FAIL" not in fleet.command("check-broker")

    wait_until(passes, "check-broker to pass")
    fleet.serve()
    for name in "abc":
        fleet.start(name)
    fleet.await_round(*"abc")

    cluster.nodes[0].kill()  # the coordinator's, and a's
    killed = time.monotonic()
    fleet.coordinator.wait_for("(?s)lost the connection.*connected to ")
    fleet.await_round(*"abc")
    print(f"rounds resumed after {(seconds := time.monotonic() - killed):.1f} s")
    assert seconds < 20

    versions = [event["version"] for event in fleet.events("aggregation")]
    assert versions == list(range(versions[0], versions[0] + len(versions)))
    assert all(agent.running for agent in fleet.agents.values())
    report = doctor(fleet.configure("d"))
    assert report["other addresses"][0] == "warn" and "FAIL" not in str(report)

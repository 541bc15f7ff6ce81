"""What the coordinator stores after it has taken back a step that failed."""

from driftbus_coordinator.core.records import OPEN_FINDINGS
from driftbus_shared import messages as m
from tests.protocol.kit import Hub, read


def fail(*arguments, **fields):
    raise RuntimeError("unforeseen")


def test_a_record_that_came_and_went_before_the_failure_is_no_error(monkeypatch):
    hub = Hub()
    hub.may_fail = True
    fleet = hub.core.fleet

    def open_and_close():
        fleet.put(OPEN_FINDINGS, "1", {})
        fleet.drop(OPEN_FINDINGS, "1")

    monkeypatch.setattr(hub.core.findings, "tick", open_and_close)
    monkeypatch.setattr(hub.core._publisher, "refresh", fail)
    hub.wait(0.25)
    assert hub.core.failed.counts and not fleet.records(OPEN_FINDINGS)


def test_no_round_gets_the_id_of_an_earlier_one_after_a_failure_and_a_crash(monkeypatch):
    hub = Hub()
    hub.may_fail = True
    a, _ = hub.cluster_of("a", "b")
    hub.play_round({a: 1.0})
    with monkeypatch.context() as patch:
        patch.setattr(hub.core.fleet, "event", fail)
        hub.wait(hub.spec.rounds.deadline + 1)
    assert hub.core.failed.counts
    a.request()
    hub.wait(0.25)
    before = max(call.round for call in read(hub.published, m.Collect))
    assert hub.state.clusters[1].round
    hub.restart()
    assert hub.state.clusters[1].rounds >= before

"""What the coordinator does with a verdict, and what it sends the devices."""

import pytest

from driftbus_coordinator.core import verdicts
from driftbus_coordinator.core.records import OPEN_FINDINGS, VERDICTS
from driftbus_coordinator.observe.finding_detail import finding_detail
from driftbus_coordinator.storage import backup
from driftbus_coordinator.storage.store import FILE_NAME
from driftbus_shared import messages as m
from driftbus_shared.errors import UserError
from driftbus_shared.findings import Moment
from tests.health.test_notes import move, odd, trucks  # noqa: F401
from tests.health.test_reports import missing, play, told, with_features
from tests.protocol.kit import Hub, Puppet, Wire, read

END = {"closed": Moment(index=5000, time=9.0)}


def high(since=900, **fields):
    return odd(since=since, **{"size": 2.0, "pattern": {"a": (3, 0), "b": (-1, 0)}} | fields)


def low():
    return odd("lower", size=2.0, pattern={"a": (-3, 0), "b": (1, 0)})


def opened(hub):
    return sorted(map(int, hub.core.fleet.records(OPEN_FINDINGS)))


def shows(puppet, *findings, **fields):
    """The number of the finding that this opens."""
    before = opened(puppet.hub)
    puppet.send(m.Health, findings=findings, **fields)
    (number,) = set(opened(puppet.hub)) - set(before)
    return number


def judge(hub, number, word, note=None):
    hub.core.findings.judge(number, word, note)
    return hub.flush()


def listed(puppet):
    puppet.hello()
    (message,) = read(puppet.send(m.Heartbeat, verdicts=1), m.VerdictList)
    return [(one.word, one.own, one.undone) for one in message.verdicts]


@pytest.mark.parametrize("word", ["normal", "replaced"])
def test_it_closes_at_once_and_no_late_report_opens_it_again(word):
    device = Puppet(hub := Hub(), "d")
    number = shows(device, high())
    device.send(m.Offline)
    assert not read(judge(hub, number, word), m.VerdictList)
    assert hub.events("finding")[-1].items() >= {"state": "closed", "verdict": word}.items()
    hub.restart()
    device.hello()
    (message,) = read(device.send(m.Health, findings=[high()]), m.VerdictList)
    device.send(m.Health, findings=[high(**END)], verdicts=message.serial)
    assert len(hub.events("finding", "note")) == 2
    assert shows(device, low(), verdicts=message.serial) > number


def test_what_a_device_finds_although_it_holds_replaced_is_not_kept_quiet():
    device = Puppet(hub := Hub(), "d")
    (message,) = read(judge(hub, shows(device, high()), "replaced"), m.VerdictList)
    number = shows(device, high(), verdicts=message.serial)
    hub.restart(), hub.wait(1)
    assert opened(hub) == [number]


@pytest.mark.parametrize("diagnosed", [False, True])
def test_normal_closes_a_like_finding_elsewhere_unless_that_is_a_fault(diagnosed):
    first, second = Puppet(hub := Hub(), "a"), Puppet(hub, "b")
    number, other = shows(first, high()), shows(second, high(300))
    if diagnosed:
        judge(hub, other, "fault")
    judge(hub, number, "normal")
    assert opened(hub) == [other] * diagnosed
    assert hub.events("finding")[-1].get("verdict_on") == (None if diagnosed else number)


def test_what_a_peer_found_while_it_was_away_is_a_note():
    first, second = Puppet(hub := Hub(), "a"), Puppet(hub, "b")
    judge(hub, shows(first, high()), "normal")
    second.send(m.Health, findings=[high(300)])
    second.send(m.Health, findings=[high(300, **END)])
    assert [note["device"] for note in hub.events("note")] == ["b"] and len(told(hub)) == 2


def test_each_device_has_every_normal_and_its_own_verdicts_also_when_changed_or_undone():
    own, peer = Puppet(hub := Hub(), "a"), Puppet(hub, "b")
    number = shows(own, high())
    for word, for_own, for_peer in (
        ("fault", [("fault", True, False)], []),
        ("normal", [("fault", True, True), ("normal", True, False)], [("normal", False, False)]),
        (None, [("fault", True, True), ("normal", True, True)], []),
    ):
        judge(hub, number, word)
        hub.restart()
        assert (listed(own), listed(peer)) == (for_own, for_peer)


def test_a_list_is_sent_again_only_once_the_first_copy_must_have_arrived():
    device = Puppet(hub := Hub(), "d")
    (message,) = read(judge(hub, shows(device, high()), "fault"), m.VerdictList)
    beats = [{"congested": True}] * 3 + [{}] + [{"verdicts": message.serial}] * 3
    copies = [len(read(device.send(m.Heartbeat, **beat), m.VerdictList)) for beat in beats]
    assert copies == [0, 0, 0, 1, 0, 0, 0]


def test_a_verdict_on_the_fleets_finding_holds_for_each_of_its_devices():
    *early, late, healthy = puppets = (hub := Hub()).cluster_of(*"abcde")
    for puppet in puppets:
        puppet.send(m.Health)
    for puppet in early:
        puppet.send(m.Health, findings=[missing("a")])
    hub.wait(10, *puppets)
    (event,) = hub.events("finding")
    assert event["peers"] == {"polled": 5, "showing": list("abc")}
    judge(hub, event["finding"], "fault")
    late.send(m.Health, findings=[missing("a")])
    assert listed(late) == [("fault", True, False)]
    judge(hub, event["finding"], "replaced")
    assert all(("replaced", True, False) in listed(one) for one in [*early, late])
    assert not listed(healthy) and [one[:2] for one in told(hub)[1:]] == [("closed", None)]


def test_a_real_device_that_was_away_follows_normal_and_its_undoing():
    wire = Wire(hub := Hub(with_features("a", "b", "c")), "d")
    journal = wire.agents["d"].monitor.journal
    play(wire, 100), play(wire, 60, dead="c")
    wire.offline.add("d")
    judge(hub, (number := opened(hub)[0]), "normal")
    play(wire, 20, dead="c")
    assert journal.open and not opened(hub)
    wire.connect("d")
    play(wire, 20, dead="c")
    assert not journal.open and len(told(hub)) == 2
    judge(hub, number, None)
    play(wire, 100, dead="c")
    assert told(hub)[2:] == [("open", "d", "missing", "c")]


def test_findings_like_a_fault_name_it_until_that_is_undone():
    first, second = Puppet(hub := Hub(), "truck-2"), Puppet(hub, "truck-3")
    number, earlier = shows(first, high()), shows(second, high(300))
    plain = hub.events("finding")[-1]["text"]
    judge(hub, number, "fault", "worn injector")
    (update,) = hub.events("explained")
    assert update["finding"] == earlier
    assert update["text"] == f"{plain}; like finding {number} on truck-2: worn injector"
    first.send(m.Health), hub.restart()
    shows(first, low()), shows(first, low(), high(2000, size=9.0))
    unlike, like = hub.events("finding")[-2:]
    assert like["resembles"] == {"finding": number, "device": "truck-2", "note": "worn injector"}
    assert "resembles" not in unlike
    alike = finding_detail(hub.store, like["finding"], hub.now)["alike"]
    assert [one["finding"] for one in alike] == [number, earlier]
    judge(hub, number, None)
    detail = finding_detail(hub.store, earlier, hub.now)
    assert detail["text"] == plain and "resembles" not in detail


@pytest.mark.parametrize("moved_first", [True, False])
def test_normal_on_a_move_holds_for_later_moves_there(trucks, moved_first):  # noqa: F811
    hub, truck = trucks
    move(truck, 2, 880)
    judge(hub, shows(truck, high()), "normal")
    (other := Puppet(hub, "other")).join(1)
    if moved_first:
        move(other, 2, 880)
    other.send(m.Health, findings=[low()])
    if not moved_first:
        move(other, 2, 1400)
    for _ in range(2):
        hub.restart(), hub.wait(hub.spec.rounds.heartbeat + 1)
        other.send(m.Health, findings=[low()])
    closings = [event.get("verdict") for event in hub.events("finding")[2:]]
    assert closings == ([] if moved_first else [None, "normal"])
    assert len(hub.events("note")) == moved_first
    move(other, 1, 1600)
    hub.wait(hub.spec.rounds.heartbeat + 1)
    assert len(opened(hub)) == 1, "the cluster no longer explains it"


def test_at_the_bounds_normal_is_refused_and_the_oldest_other_verdict_is_forgotten():
    columns = [f"s{n}" for n in range(verdicts.MOST_NORMAL + 2)]
    device = Puppet(hub := Hub(with_features("a", *columns), messages_per_second=1000), "d")
    first = shows(device, missing("s0"))
    judge(hub, first, "fault")
    for column in columns[1:-1]:
        judge(hub, shows(device, missing(column)), "normal")
    for since in range(verdicts.MOST_PER_DEVICE):
        assert not hub.events("verdict_forgotten")
        judge(hub, shows(device, high(since)), "replaced")
    assert [event["finding"] for event in hub.events("verdict_forgotten")] == [first]
    assert len(listed(device)) == 256
    with pytest.raises(UserError, match="128 findings have been judged normal"):
        judge(hub, shows(device, missing(columns[-1])), "normal")


def test_verdicts_on_other_devices_push_out_none():
    device = Puppet(hub := Hub(), "d")
    judge(hub, first := shows(device, high()), "fault")
    fleet = hub.core.fleet
    record = fleet.records(VERDICTS)[str(first)]
    for n in range(10_000, 11_100):
        other = {"id": n, "order": n, "event": record["event"] | {"finding": n}}
        fleet.put(VERDICTS, str(n), record | other | {"findings": {f"d{n}": high()}})
    judge(hub, shows(device, high(), missing("b")), "fault")
    assert len(listed(device)) == 2 and not hub.events("verdict_forgotten")


def test_a_judged_finding_outlasts_its_events():
    device = Puppet(hub := Hub(keep_events=100), "d")
    judge(hub, number := shows(device, high()), "replaced", "new probe")
    for _ in range(200):
        hub.core.fleet.event("online", device="d")
    hub.flush()
    detail = finding_detail(hub.store, number, hub.now)
    assert (detail["state"], detail["verdict"]["note"], detail["events"]) == (
        "closed",
        "new probe",
        [],
    )


@pytest.mark.parametrize("replaced", ["newer", "started afresh"])
def test_a_restore_keeps_the_verdicts_of_the_backup_and_of_the_replaced_store(tmp_path, replaced):
    hub = Hub(path=tmp_path / FILE_NAME, state_dir=tmp_path)
    device, findings = Puppet(hub, "d"), [missing("a"), missing("b"), high()]
    kept, undone, later = (shows(device, *findings[: n + 1]) for n in range(3))
    judge(hub, kept, "fault", "cut cable"), judge(hub, undone, "fault")
    backup.back_up(hub.settings, copy := tmp_path / "copy.sqlite")
    judge(hub, undone, None), judge(hub, later, "replaced")
    if replaced == "started afresh":
        hub.store.close(), hub.path.unlink()
        hub = Hub(path=hub.path, state_dir=tmp_path)
        judge(hub, shows(Puppet(hub, "other"), low()), "replaced")
    hub.store.close()
    backup.restore(copy, hub.settings, hub.spec)
    hub.restart(), hub.wait(1)
    words = {int(key): one["verdict"] for key, one in hub.core.fleet.records(VERDICTS).items()}
    if replaced == "newer":
        assert words == {kept: "fault", later: "replaced"} and opened(hub) == [kept, undone]
    else:
        assert words == {kept: "fault", undone: "fault"} and opened(hub) == [kept, undone, later]

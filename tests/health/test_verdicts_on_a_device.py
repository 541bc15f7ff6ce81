"""What a device does with the operator's verdicts, and what evidence it keeps."""

import numpy as np
import pytest

from driftbus_agent.monitor.monitor import Monitor
from driftbus_shared import messages as m
from driftbus_shared.spec import FleetSpec
from driftbus_shared.verdicts import ALIKE, Verdict, likeness
from tests.health.kit import COLUMNS, pump

SPEC = FleetSpec(fleet="plant", data={"features": COLUMNS})
FLOW, POWER = 29.0, 14.5
"""Their standard deviations."""


class Pump:
    def __init__(self, seed=0):
        self.monitor, self.rows, self._table = Monitor(SPEC), 0, pump(seed, 12_000)
        self.run(1500)

    def run(self, count, change=lambda rows: None):
        rows = self._table[self.rows : self.rows + count].copy()
        change(rows)
        for row in rows.tolist():
            self.monitor.observe(self.rows, row, float(self.rows))
            self.rows += 1
        self.monitor.signs()
        return list(self.monitor.journal.open.values())

    def told(self, *verdicts):
        self.monitor.take_verdicts(m.VerdictList(epoch=1, serial=1, verdicts=verdicts))
        self.monitor = Monitor(SPEC, self.monitor.state(), self.rows)
        self.monitor.journal.closed.clear()

    @property
    def quiet(self):
        return not self.monitor.journal.findings


def changed(column, offset=0.0, gain=1.0, noise=0.0):
    def change(rows):
        extra = np.random.default_rng(len(rows)).normal(0, noise, len(rows))
        rows[:, column] = gain * rows[:, column] + offset + extra

    return change


@pytest.mark.parametrize(
    "change",
    [{"offset": 2 * FLOW}, {"gain": 1.6}, {"noise": 1.5 * FLOW}],
    ids=lambda change: next(iter(change)),
)
def test_a_replaced_sensor_is_learned_afresh_and_its_next_fault_is_found(change):
    device = Pump()
    (finding,) = device.run(400, changed(2, **change))
    device.told(Verdict(id=1, word="replaced", finding=finding, own=True))
    device.run(3000, changed(2, **change))
    assert device.quiet
    (later,) = device.run(400, changed(2, **change | {"offset": -4 * FLOW}))
    assert later.symptom == ("deviates", "flow", "lower")


def test_undoing_replaced_brings_the_finding_back():
    device, high = Pump(), changed(2, 2 * FLOW)
    verdict = Verdict(id=1, word="replaced", finding=device.run(400, high)[0], own=True)
    device.told(verdict)
    assert not device.run(1000, high)
    device.told(verdict.model_copy(update={"undone": True}))
    assert [one.symptom for one in device.run(400, high)] == [verdict.finding.symptom]


def test_a_list_that_comes_late_is_ignored():
    device = Pump()
    verdict = Verdict(id=1, word="normal", finding=device.run(400, changed(2, 2 * FLOW))[0])
    device.monitor.take_verdicts(m.VerdictList(epoch=1, serial=7, order=9, verdicts=[verdict]))
    device.monitor.take_verdicts(m.VerdictList(epoch=1, serial=8, order=5, verdicts=[]))
    assert device.monitor.verdicts == 7 and not device.run(400, changed(2, 2 * FLOW))


def test_a_late_replaced_does_not_make_a_later_fault_normal():
    device = Pump()
    (finding,) = device.run(400, changed(2, 2 * FLOW))
    assert not device.run(600)
    (later,) = device.run(400, changed(2, -2 * FLOW))
    device.told(Verdict(id=1, word="replaced", finding=finding, own=True))
    assert device.run(600, changed(2, -2 * FLOW)) == [later]


@pytest.mark.parametrize(
    ("other", "column"),
    [
        (changed(3, 2 * POWER), "power"),
        (changed(2, -2 * FLOW), "flow"),
        (changed(2, 9 * FLOW), "flow"),
    ],
    ids=["another column", "the other way", "far larger"],
)
def test_what_is_normal_on_a_peer_is_a_note_and_a_different_fault_is_not(other, column):
    high = changed(2, 2 * FLOW)
    (finding,) = Pump().run(400, high)
    device = Pump(1)
    device.told(Verdict(id=1, word="normal", finding=finding))
    for change in high, changed(2), high:
        device.run(1000, change)
    assert device.quiet and device.monitor.journal.notes
    assert [one.symptom.column for one in device.run(600, other)] == [column]


def test_normal_closes_a_finding_and_undoing_it_opens_one():
    device, high = Pump(), changed(2, 2 * FLOW)
    verdict = Verdict(id=1, word="normal", finding=device.run(400, high)[0], own=True)
    device.told(verdict)
    assert not device.run(600, high) and device.quiet
    device.told(verdict.model_copy(update={"undone": True}))
    assert [one.symptom for one in device.run(400, high)] == [verdict.finding.symptom]


@pytest.mark.parametrize("fault", [True, False])
def test_a_fault_is_never_learned_as_normal(fault):
    def slowly(rows):
        rows[:, 2] += 2 * FLOW * np.sin(np.arange(len(rows)) / len(rows) * np.pi) ** 0.25

    device = Pump()
    rows = device._table[device.rows : device.rows + 2000]
    slowly(rows)
    (finding,) = device.run(1000)
    verdicts = [Verdict(id=1, word="fault", finding=finding, own=True)] * fault
    device.monitor.take_verdicts(m.VerdictList(epoch=1, serial=1, verdicts=verdicts))
    assert not device.run(1500)
    (learned,) = device.monitor.state().learned
    assert (learned.own.relations.mean[2] < 73) == fault


def test_like_faults_have_like_patterns_and_others_do_not():
    kinds = [{"offset": 2 * FLOW}, {"offset": -2 * FLOW}, {"noise": 1.5 * FLOW}]
    changes = [*(changed(2, **kind) for kind in kinds), changed(3, 2 * POWER)]
    first, second = ([Pump(seed).run(400, one)[0] for one in changes] for seed in range(2))
    alike = [[likeness(one, other) >= ALIKE for other in second] for one in first]
    assert alike == np.eye(4, dtype=bool).tolist()


def test_evidence_has_the_rows_around_the_onset_and_the_curve_crosses_its_limit():
    device = Pump()
    (finding,) = device.run(400, changed(2, 2 * FLOW))
    *_, evidence = device.monitor.take_evidence()
    rows, errors = evidence.rows, (evidence.rows.read - evidence.rows.expected)[:, 2]
    assert evidence.complete and evidence.columns == COLUMNS
    assert rows.number[0] == finding.since.index - 128 and set(np.diff(rows.number)) == {1}
    assert rows.number[-1] >= finding.opened.index + 128
    assert abs(errors[:120].mean()) < 2 and errors[136:].mean() == pytest.approx(2 * FLOW, abs=3)
    assert abs(finding.curve.values[0]) < 0.3 and finding.curve.values[-1] > 3
